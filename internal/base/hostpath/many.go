package hostpath

import (
	"io/fs"
	"os"
)

// Resolver resolves the paths of one check, and looks once at each directory or
// link that they share. It sees no later change, so the next check needs a new
// one. Its zero value is ready.
type Resolver struct{ seen map[string]step }

// step is what lies at a path with no link among its directories.
type step struct {
	info   fs.FileInfo
	target string // of a link
	err    error
}

func (r *Resolver) look(path string) step {
	s, seen := r.seen[path]
	if seen {
		return s
	}
	s.info, s.err = os.Lstat(path)
	if s.err == nil && s.info.Mode()&fs.ModeSymlink != 0 {
		s.target, s.err = os.Readlink(path)
	}
	if r.seen == nil {
		r.seen = map[string]step{}
	}
	r.seen[path] = s
	return s
}

// RealAll is Real of each path.
func (r *Resolver) RealAll(paths []string) []string {
	all := make([]string, len(paths))
	for i, path := range paths {
		resolved, _ := r.Resolve(path)
		all[i] = resolved.Real
	}
	return all
}
