package mount

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// place is something on the host that containers are kept from.
type place struct {
	what    string
	real    string
	aliases []string // real, and wherever a bind mount shows it or a part of it
	links   []hostpath.Link
}

func (p place) String() string { return p.what + " " + p.real }

// guards is every place, by how far a container may get to it.
type guards struct {
	table      hostpath.Table
	configured configured
	// A mount may hold a private place, which is then masked.
	private []place
	// No mount may touch these. A mask would not do: it falls away when the host
	// replaces a file or directory, and a read-only socket still connects.
	unreachable []place
	// Only a read-only mount may touch these.
	readOnly []place
	// Or these, but for the directories that a group's tier gives it.
	roots []place
}

func (p Planner) guards() (*guards, error) {
	paths, err := p.remember()
	if err != nil {
		return nil, err
	}
	table, err := hostpath.ReadTable()
	if err != nil {
		return nil, err
	}
	g := &guards{table: table, configured: paths}
	config, stores := p.Core.Settings, p.Core.Stores
	g.private = slices.Concat(
		g.find("the private store", stores.Tessie.Path(), stores.Authority.Path()),
		g.find("the workspaces", stores.Workspaces.Path()),
		g.find("the IPC root", slices.Concat([]string{stores.IPC.Path()}, paths.IPCRoots)...))
	g.unreachable = slices.Concat(
		g.find("the socket directory", paths.SocketDirs...),
		g.find("the gateway key file", paths.KeyFiles...))
	g.roots = slices.Concat(g.find("the data directory", config.DataDir), g.private)
	bwrap, _ := exec.LookPath("bwrap") // empty where there is none
	g.readOnly = slices.Concat(
		g.find("the program", p.Executable, p.bridgePath(), bwrap),
		g.find("the harness registry", paths.Registries...),
		g.find("the mount allowlist", paths.Allowlists...))
	for _, path := range paths.Registries {
		withRegistry := *config
		withRegistry.HarnessRegistry = path
		g.readOnly = append(g.readOnly, g.find("part of a harness,", registry.Protected(&withRegistry)...)...)
	}
	return g, nil
}

// find locates those of paths that are set.
func (g *guards) find(what string, paths ...string) (places []place) {
	for _, path := range paths {
		if filepath.IsAbs(path) {
			route, _ := hostpath.Resolve(path) // what is missing is guarded where it would be
			places = append(places, place{what: what, real: route.Real, aliases: g.table.Aliases(route.Real), links: route.Links})
		}
	}
	return places
}

func (g *guards) hidden() (paths []string) {
	for _, p := range slices.Concat(g.private, g.unreachable) {
		paths = append(paths, p.real)
	}
	return slices.Compact(paths)
}

// checkGroupMount refuses a group's own directory if the owner put something
// guarded there.
func (g *guards) checkGroupMount(m Mount) error {
	for _, p := range g.unreachable {
		if p.touches(m.Source) {
			return fmt.Errorf("it would expose %s; keep the two apart", p)
		}
	}
	for _, p := range slices.Concat(g.readOnly, g.unreachable) {
		if p.changedBy(m) {
			return fmt.Errorf("it would let the container change %s; keep the two apart", p)
		}
	}
	return nil
}

// checkOwnerMount refuses a project or an additional mount, or else returns the
// private directories within it.
func (g *guards) checkOwnerMount(m Mount) (masked []string, err error) {
	for _, p := range g.private {
		switch {
		case hostpath.Within(m.Source, p.real):
			return nil, fmt.Errorf("it is part of %s, which is never mounted", p)
		case p.touchesUnderAnotherName(m.Source):
			return nil, fmt.Errorf("it reaches %s under another name, such as a bind mount, and so round its mask", p)
		case hostpath.Within(p.real, m.Source):
			masked = append(masked, p.real)
		}
	}
	for _, p := range g.roots {
		if p.changedBy(m) {
			return nil, fmt.Errorf("it would let the container change %s; mount it read-only", p)
		}
	}
	for _, kernel := range g.table {
		// /proc/PID/root leads to every file of the host.
		if slices.Contains([]string{"proc", "sysfs", "devtmpfs"}, kernel.FSType) && !hostpath.Within(m.Source, "/dev/shm") && overlap(m.Source, kernel.Mountpoint) {
			return nil, fmt.Errorf("it would expose the host's processes or devices at %s", kernel.Mountpoint)
		}
	}
	return masked, g.checkGroupMount(m)
}

// touches reports whether a mount of source would show any part of the place.
func (p place) touches(source string) bool {
	return overlap(source, p.real) || p.touchesUnderAnotherName(source)
}

func (p place) touchesUnderAnotherName(source string) bool {
	return slices.ContainsFunc(p.aliases[1:], func(alias string) bool { return overlap(source, alias) }) ||
		!overlap(source, p.real) && (withinByIdentity(source, p.real) || withinByIdentity(p.real, source))
}

// changedBy reports whether m would let a container write or move the place, or
// replace a link on the way to it.
func (p place) changedBy(m Mount) bool {
	holds := func(link hostpath.Link) bool { return withinByIdentity(filepath.Dir(link.Path), m.Source) }
	return m.Writable && (p.touches(m.Source) || slices.ContainsFunc(p.links, holds))
}

func overlap(a, b string) bool { return hostpath.Within(a, b) || hostpath.Within(b, a) }

// withinByIdentity is settings.Within for names that the mount table does not
// explain: hard links, and other spellings where case does not count.
func withinByIdentity(path, dir string) bool {
	wanted, err := os.Lstat(dir)
	for ; err == nil && path != "/"; path = filepath.Dir(path) {
		if info, err := os.Lstat(path); err == nil && os.SameFile(info, wanted) {
			return true
		}
	}
	return false
}
