// Package hostpath finds every way in which the host's file system leads to a
// file: through symbolic links, and through bind mounts.
package hostpath

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own bound.
const maxLinks = 40

// Link is a symbolic link. No directory of its Path is itself a link.
type Link struct{ Path, Target string }

// Resolved is where a path leads, and through which links.
type Resolved struct {
	Real  string      // the path with no link in it
	Links []Link      // followed on the way, in order
	Info  fs.FileInfo // of Real; nil if the walk failed
}

// Resolve walks an absolute path as the kernel would. With an error, Real is
// where the file would be once the missing part was made.
func Resolve(path string) (Resolved, error) { return new(Resolver).Resolve(path) }

// Resolve is the package's Resolve, with what r has seen.
func (r *Resolver) Resolve(path string) (Resolved, error) {
	resolved := Resolved{Real: "/"}
	for rest := path; ; {
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := filepath.Join(resolved.Real, name)
		found := r.look(next)
		err := found.err
		if err == nil && found.info.Mode()&fs.ModeSymlink != 0 {
			err = resolved.follow(Link{next, found.target})
			if err == nil {
				rest = found.target + "/" + rest
				continue
			}
		}
		if err != nil {
			resolved.Real = filepath.Join(next, rest)
			return resolved, err
		}
		resolved.Real = next
		if rest == "" {
			resolved.Info = found.info
			return resolved, nil
		}
	}
}

// Real is the absolute path with links resolved, as far as it exists.
func Real(path string) string {
	resolved, _ := Resolve(path)
	return resolved.Real
}

// Paths lists all that decides where the path leads: Real, and each link on the way.
func (r *Resolved) Paths() []string {
	paths := []string{r.Real}
	for _, link := range r.Links {
		paths = append(paths, link.Path)
	}
	return paths
}

func (r *Resolved) follow(link Link) error {
	if len(r.Links) == maxLinks {
		return &fs.PathError{Op: "resolve", Path: link.Path, Err: syscall.ELOOP}
	}
	r.Links = append(r.Links, link)
	if filepath.IsAbs(link.Target) {
		r.Real = "/"
	}
	return nil
}

// Within reports whether the clean absolute path is dir or lies beneath it.
func Within(path, dir string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return path == dir || found && strings.HasPrefix(rest, "/")
}

// Enclosing returns the first of dirs that path is Within, or "" if there is none.
func Enclosing(path string, dirs []string) string {
	for _, dir := range dirs {
		if Within(path, dir) {
			return dir
		}
	}
	return ""
}

// Parents lists the directories above each clean absolute path, nearest first and without the root.
func Parents(paths ...string) (dirs []string) {
	for _, path := range paths {
		for dir := filepath.Dir(path); dir != "/"; dir = filepath.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Rebase moves path from beneath one directory to beneath another. It reports
// false if path is not Within from.
func Rebase(path, from, to string) (string, bool) {
	if !Within(path, from) {
		return "", false
	}
	return filepath.Join(to, path[len(from):]), true
}

// Outermost drops repeats, and each path that lies beneath another.
func Outermost(paths []string) []string {
	var kept []string
	for _, path := range paths {
		if Enclosing(path, kept) == "" {
			kept = slices.DeleteFunc(kept, func(other string) bool { return Within(other, path) })
			kept = append(kept, path)
		}
	}
	return kept
}
