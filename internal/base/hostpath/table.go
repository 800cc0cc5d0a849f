package hostpath

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// Table is the mounts of this process at one moment.
type Table []*mountinfo.Info

// ReadTable reads the kernel's list. Only Linux has bind mounts.
func ReadTable() (Table, error) {
	if runtime.GOOS != "linux" {
		return nil, nil
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("cannot list the host's mounts: %w", err)
	}
	return mounts, nil
}

// Locate returns the Aliases of what each path leads to. It skips a path that
// leads nowhere for this user, since no sandbox or container can follow it either.
func (t Table) Locate(paths []string) (found []string, err error) {
	deadEnds := []error{syscall.ENOENT, syscall.EACCES, syscall.EPERM, syscall.ENOTDIR, syscall.ELOOP}
	var resolver Resolver
	for _, path := range paths {
		if path == "" { // Resolve would take it for the root
			continue
		}
		resolved, err := resolver.Resolve(path)
		if err == nil {
			found = append(found, t.Aliases(resolved.Real)...)
		} else if !slices.Contains(deadEnds, errors.Unwrap(err)) {
			return nil, err
		}
	}
	return found, nil
}

// Aliases lists path, which has no link in it, and each other place where a
// mount shows that file or directory or a part of it.
func (t Table) Aliases(path string) []string {
	aliases := []string{path}
	add := func(alias string, shownBy *mountinfo.Info) {
		if !Within(alias, path) && !slices.Contains(aliases, alias) && t.mountOf(alias) == shownBy {
			aliases = append(aliases, alias)
		}
	}
	holder := t.mountOf(path)
	// Each mount that holds path or lies beneath it may also be mounted elsewhere.
	for _, part := range t {
		inner := part.Root // the path within its file system
		if part == holder {
			inner, _ = Rebase(path, part.Mountpoint, part.Root)
		} else if !Within(part.Mountpoint, path) {
			continue
		}
		for _, other := range t {
			if other.Major != part.Major || other.Minor != part.Minor {
				continue
			}
			if alias, ok := Rebase(inner, other.Root, other.Mountpoint); ok {
				add(alias, other)
			} else if Within(other.Root, inner) {
				add(other.Mountpoint, other)
			}
		}
	}
	return aliases
}

// IsShownBy reports whether m, from any process's table, is a mount of dir itself.
func (t Table) IsShownBy(dir string, m *mountinfo.Info) bool {
	holder := t.mountOf(dir)
	if holder == nil || holder.Major != m.Major || holder.Minor != m.Minor {
		return false
	}
	inner, _ := Rebase(dir, holder.Mountpoint, holder.Root)
	return inner == m.Root
}

// mountOf is the mount in which path lies. It descends from the root as a lookup
// does, because a mount can be covered by a later one at or above its place.
func (t Table) mountOf(path string) (holder *mountinfo.Info) {
	for range t {
		var next *mountinfo.Info
		for _, m := range t {
			if m != holder && (holder == nil || m.Parent == holder.ID) && Within(path, m.Mountpoint) &&
				(next == nil || len(m.Mountpoint) < len(next.Mountpoint)) {
				next = m
			}
		}
		if next == nil {
			break
		}
		holder = next
	}
	return holder
}
