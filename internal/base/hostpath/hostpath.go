// Package hostpath finds every way in which the host's file system leads to a
// file: through symbolic links, and through bind mounts.
package hostpath

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's own bound.
const maxLinks = 40

// Link is a symbolic link. No directory of its Path is itself a link.
type Link struct{ Path, Target string }

// Route is where a path leads, and how.
type Route struct {
	Real  string      // the path with no link in it
	Links []Link      // followed on the way, in order
	Info  fs.FileInfo // of Real; nil if the walk failed
}

// Resolve walks an absolute path as the kernel would. With an error, Real is
// where the file would be once the missing part was made.
func Resolve(path string) (Route, error) {
	route := Route{Real: "/"}
	for rest := path; ; {
		var name string
		name, rest, _ = strings.Cut(strings.TrimLeft(rest, "/"), "/")
		next := filepath.Join(route.Real, name)
		info, err := os.Lstat(next)
		if err == nil && info.Mode()&fs.ModeSymlink != 0 {
			var target string
			if target, err = route.follow(next); err == nil {
				rest = target + "/" + rest
				continue
			}
		}
		if err != nil {
			route.Real = filepath.Join(next, rest)
			return route, err
		}
		route.Real = next
		if rest == "" {
			route.Info = info
			return route, nil
		}
	}
}

// Real is the absolute path with links resolved, as far as it exists.
func Real(path string) string {
	route, _ := Resolve(path)
	return route.Real
}

// Places is all that decides what the absolute path leads to: the file, which
// need not exist, and the links on the way.
func Places(path string) []string {
	route, _ := Resolve(path)
	places := []string{route.Real}
	for _, link := range route.Links {
		places = append(places, link.Path)
	}
	return places
}

func (r *Route) follow(link string) (string, error) {
	if len(r.Links) == maxLinks {
		return "", &fs.PathError{Op: "resolve", Path: link, Err: syscall.ELOOP}
	}
	target, err := os.Readlink(link)
	if err != nil {
		return "", err
	}
	r.Links = append(r.Links, Link{link, target})
	if filepath.IsAbs(target) {
		r.Real = "/"
	}
	return target, nil
}

// Within reports whether the clean absolute path is dir or lies beneath it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Rebase moves path from beneath one directory to beneath another. It reports
// false if path is neither from nor beneath it.
func Rebase(path, from, to string) (string, bool) {
	if !Within(path, from) {
		return "", false
	}
	return filepath.Join(to, path[len(from):]), true
}

// Outermost drops repeats, and each path that lies beneath another.
func Outermost(paths []string) []string {
	var kept []string
next:
	for i, path := range paths {
		for j, other := range paths {
			if Within(path, other) && (path != other || j < i) {
				continue next
			}
		}
		kept = append(kept, path)
	}
	return kept
}
