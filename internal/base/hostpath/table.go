package hostpath

import (
	"fmt"
	"runtime"
	"slices"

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

// Aliases lists path, which has no link in it, and each other place where a
// mount shows that file or directory or a part of it.
func (t Table) Aliases(path string) []string {
	aliases := []string{path}
	add := func(alias string, shownBy *mountinfo.Info) {
		if !Within(alias, path) && !slices.Contains(aliases, alias) && t.holder(alias) == shownBy {
			aliases = append(aliases, alias)
		}
	}
	holder := t.holder(path)
	for _, part := range t {
		inner := part.Root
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
	holder := t.holder(dir)
	if holder == nil || holder.Major != m.Major || holder.Minor != m.Minor {
		return false
	}
	inner, _ := Rebase(dir, holder.Mountpoint, holder.Root)
	return inner == m.Root
}

// holder is the mount in which path lies. It descends from the root as a lookup
// does, because a mount can be covered by a later one at or above its place.
func (t Table) holder(path string) (holder *mountinfo.Info) {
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
