package hostpath

import (
	"io/fs"
	"os"
	"path/filepath"
)

// RealAll is Real of each path. It looks once at a directory that several of them share.
func RealAll(paths []string) []string {
	known := map[string]string{"/": "/"}
	var resolve func(path string) string
	resolve = func(path string) string {
		if resolved, ok := known[path]; ok {
			return resolved
		}
		if !filepath.IsAbs(path) || path != filepath.Clean(path) { // .. after a link is not the link's directory
			return Real(path)
		}
		resolved := filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
		if info, err := os.Lstat(resolved); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			resolved = Real(resolved)
		}
		known[path] = resolved
		return resolved
	}
	all := make([]string, len(paths))
	for i, path := range paths {
		all[i] = resolve(path)
	}
	return all
}
