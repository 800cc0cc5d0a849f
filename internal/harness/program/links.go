package program

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/settings"
)

const maxLinks = 40 // as in the kernel

// follow resolves the absolute path as the kernel does. It also returns each
// name by which the kernel comes to know the file, and every link on the way,
// as far as it got.
func follow(path string) (resolved string, names, links []string, err error) {
	resolved, names = "/", []string{filepath.Clean(path)}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(resolved, rest[0])
		if rest = rest[1:]; next == resolved {
			continue
		}
		info, err := os.Lstat(next)
		if err != nil {
			return "", append(names, filepath.Join(next, filepath.Join(rest...))), links, err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			return "", names, links, err
		}
		if links = append(links, next); len(links) > maxLinks {
			return "", names, links, fmt.Errorf("%s leads through more than %d links", path, maxLinks)
		}
		if filepath.IsAbs(target) {
			resolved = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
		names = append(names, filepath.Join(resolved, filepath.Join(rest...)))
	}
	return resolved, append(names, resolved), links, nil
}

// Route is every place that decides what the absolute path leads to: its
// names, and the links on the way. The path need not exist.
func Route(path string) []string {
	_, names, links, _ := follow(path)
	return append(names, links...)
}

// Resolve is the absolute path with links resolved, as far as it exists.
func Resolve(path string) string {
	_, names, _, _ := follow(path)
	return names[len(names)-1]
}

// outermost is paths in order, without those that lie in another.
func outermost(paths []string) (kept []string) {
	slices.Sort(paths)
	for _, path := range paths {
		if !slices.ContainsFunc(kept, func(dir string) bool { return settings.Within(path, dir) }) {
			kept = append(kept, path)
		}
	}
	return kept
}
