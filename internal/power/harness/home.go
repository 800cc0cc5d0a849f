package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// homesDir lies in the private store, which no agent and no sandbox sees.
const homesDir = "homes"

// homeName is GROUP.HARNESS.DIGEST. The digest covers when the group was added, since
// a lost or restored database gives its id out again, and the package, since another
// program can take the harness's name. It also covers what the sandbox can reach, so
// that nothing which an agent had one run leave in the home is loaded by a run that can reach more.
func homeName(g *group.Group, entry *registry.Entry) string {
	readPaths := slices.Sorted(slices.Values(entry.ReadPaths))
	// check: home-of-one-network-setting, home-of-one-set-of-read-paths, home-of-one-registration
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %t %q", g.AddedAt.UnixNano(), entry.Package, entry.Network, readPaths))
	return fmt.Sprintf("%d.%s.%x", g.ID, entry.Harness(), sum[:8]) // check: home-of-one-group-and-harness
}

// groupIDOf returns the id in a home's name, or 0, which no group has.
func groupIDOf(name string) group.ID {
	digits, _, _ := strings.Cut(name, ".")
	id, _ := strconv.ParseInt(digits, 10, 64)
	return group.ID(id)
}

// openHome holds the directory in which the harness keeps its state for the
// caller. One that cannot be opened or rid of code starts afresh.
func (r *run) openHome() (*heldfs.Dir, error) {
	homes, err := r.core.Stores.Authority.EnsureDir(homesDir, 0o700)
	if err != nil {
		return nil, err
	}
	defer homes.Close()
	name := homeName(r.call.Caller, r.listing.Entry)
	home, err := homes.EnsureDir(name, 0o700)
	if err == nil {
		err = removeMatching(home, loadedAsCode) // check: home-keeps-no-code
		if err == nil {
			return home, nil
		}
		home.Close()
	}
	if !errors.Is(err, fs.ErrPermission) { // only this is a run's doing
		return nil, err
	}
	if err := r.removeHomes(func(other string) bool { return other == name }); err != nil {
		return nil, err
	}
	return homes.EnsureDir(name, 0o700)
}

// loadedAsCode is where in a home, in lowercase, common programs look for modules,
// plugins or commands to run. No pin covers what an earlier run wrote there.
var loadedAsCode = []string{
	".local/lib", "library/python", // Python, when -E or a cleared environment hides PYTHONNOUSERSITE
	".node_modules", ".node_libraries", ".npmrc", ".gem", ".local/share/gem",
	".profile", ".bash*", ".zsh*", ".gitconfig", ".config/git",
	".config/gimp/*/plug-ins", ".config/gimp/*/scripts", ".config/gimp/*/modules",
	".config/inkscape/extensions", ".config/blender/*/scripts",
	".frei0r-1", ".ladspa", ".lv2", ".local/share/gegl-*", ".local/share/gstreamer-*",
}

// removeMatching removes what matches a pattern, and each link on the way to a match.
func removeMatching(dir *heldfs.Dir, patterns []string) error {
	names, err := dir.Names() // a home is bounded
	for _, name := range names {
		var deeper []string
		for _, pattern := range patterns {
			first, rest, _ := strings.Cut(pattern, "/")
			if matches, _ := path.Match(first, strings.ToLower(name)); matches {
				deeper = append(deeper, rest)
			}
		}
		if slices.Contains(deeper, "") {
			err = errors.Join(err, dir.RemoveAll(name))
		} else if len(deeper) > 0 {
			err = errors.Join(err, removeMatchingIn(dir, name, deeper))
		}
	}
	return err
}

func removeMatchingIn(dir *heldfs.Dir, name string, patterns []string) error {
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode.IsRegular() {
		return nil
	}
	child, err := dir.OpenDir(name)
	if errors.Is(err, heldfs.ErrUnsafe) {
		return dir.RemoveAll(name)
	}
	if err != nil {
		return err
	}
	defer child.Close()
	return removeMatching(child, patterns)
}

// boundHome gives up a home that a run has left past its bounds: its cache if that is enough, or else all.
func (r *run) boundHome(home *heldfs.Dir, result *sandbox.Result) {
	if sandbox.CheckHome(home) == nil {
		return
	}
	name := homeName(r.call.Caller, r.listing.Entry)
	_ = home.RemoveAll(".cache")                    // the check below tells
	if err := sandbox.CheckHome(home); err != nil { // check: home-bounded-after-run
		result.Note(fmt.Sprintf("the home directory was emptied, since %v", err))
		r.logTidying(r.removeHomes(func(other string) bool { return other == name }))
	}
}

func (b *Broker) groupsChanged(changes []group.Change) error {
	for _, change := range changes {
		if change.After == nil {
			isTheirs := func(name string) bool { return groupIDOf(name) == change.Before.ID }
			// A failure must not undo the removal, and each start tries again.
			b.logTidying(b.removeHomes(isTheirs))
		}
	}
	return nil
}

// TidyHomes removes the homes of the groups and harnesses that are gone. While
// the registry or an entry cannot be read, its harnesses are not known to be.
func (b *Broker) TidyHomes() error {
	parse := sync.OnceValues(b.registry.Parse)
	registered := sync.OnceValue(func() map[group.ID]*group.Group {
		byID := map[group.ID]*group.Group{}
		for _, g := range b.core.Groups.All() {
			byID[g.ID] = g
		}
		return byID
	})
	return b.removeHomes(func(name string) bool {
		// Both are read after the homes were listed, so a new group's or harness's is never taken.
		g := registered()[groupIDOf(name)]
		if g == nil {
			return true
		}
		listings, err := parse()
		return err == nil && !slices.ContainsFunc(listings, func(listing registry.Listing) bool {
			if listing.Entry == nil {
				return listing.Name == "" || strings.Contains(name, "."+listing.Name+".")
			}
			return homeName(g, listing.Entry) == name
		})
	})
}

func (b *Broker) removeHomes(unwanted func(name string) bool) error {
	homes, err := os.OpenRoot(b.core.Stores.Authority.Join(homesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer homes.Close()
	entries, err := fs.ReadDir(homes.FS(), ".")
	for _, entry := range entries {
		if unwanted(entry.Name()) {
			err = errors.Join(err, removeTree(homes, entry.Name()))
		}
	}
	return err
}

// removeTree also removes the directories that a program has made read-only.
func removeTree(root *os.Root, name string) error {
	if root.RemoveAll(name) == nil {
		return nil
	}
	_ = fs.WalkDir(root.FS(), name, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(path, 0o700) // the removal below tells
		}
		return nil
	})
	return root.RemoveAll(name)
}

func (b *Broker) logTidying(err error) {
	if err != nil {
		b.core.Logger.Warn("a harness's home directory could not be removed", "error", err)
	}
}
