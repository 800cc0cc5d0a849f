package registry

import (
	"errors"
	"fmt"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/power/harness/program"
)

// Protected lists the usage texts and each entry's program, installation and wheel,
// which agents must never be able to write. Links are unresolved, and a path need not exist.
func Protected(config *settings.Settings) (paths []string) {
	file := At(config, nil)
	listings, _ := file.Load() // an unusable registry runs nothing
	for _, listing := range listings {
		if listing.Entry == nil {
			continue
		}
		paths = append(paths, listing.Installation.ReadPaths...)
		if listing.Entry.Wheel != "" {
			paths = append(paths, listing.Entry.Wheel)
		}
	}
	if len(paths) > 0 {
		paths = append(paths, file.UsageDir())
	}
	return paths
}

// UsageDir is where the harnesses' help is kept. It would not fit in the registry.
func (f *File) UsageDir() string { return hostpath.Real(f.config.HarnessRegistry) + ".usage" }

// host is where the protected paths lead, as of one reading of the registry.
type host struct {
	resolver         hostpath.Resolver
	config           *settings.Settings
	hidden, writable []string // with links resolved
}

func (f *File) lookAtHost() *host {
	// In the sandbox, the agent's files would take the place of a program at WorkspacePath.
	h := &host{config: f.config, writable: []string{sandbox.WorkspacePath}}
	for _, p := range protected.Paths(f.config) {
		if !p.Class.Hidden() {
			continue
		}
		resolved, _ := h.resolver.Resolve(p.Path) // a missing one is kept from where it would be
		h.hidden = append(h.hidden, resolved.Real)
		if p.Class == protected.GroupFiles {
			h.writable = append(h.writable, resolved.Real)
		}
	}
	return h
}

// locate finds the listing's installation, and drops the listing if that is missing or unsafe.
func (h *host) locate(listing *Listing) {
	if listing.Entry == nil {
		return
	}
	if wheel := listing.Entry.Wheel; wheel != "" {
		if err := h.checkAgentsCannotWrite(h.stepsTo(wheel)); err != nil {
			listing.Entry.Wheel = ""
			listing.Unusable = errors.Join(listing.Unusable, fmt.Errorf("wheel: %w", err))
		}
	}
	listing.Zone, listing.Hidden = h.config.Zone, h.hidden
	listing.Installation, listing.Dropped = listing.Entry.Locate()
	if err := h.checkAgentsCannotWrite(listing.Installation.Steps); err != nil {
		listing.Dropped = err
	} else if err := h.checkShowsNoSecret(listing); err != nil {
		listing.Dropped = err
	}
}

func (h *host) stepsTo(path string) []string {
	resolved, _ := h.resolver.Resolve(path) // a missing file is checked where it would be
	return resolved.Paths()
}

// checkAgentsCannotWrite refuses steps that lead to or through a group's own files.
func (h *host) checkAgentsCannotWrite(steps []string) error {
	for _, step := range steps {
		if dir := hostpath.Enclosing(step, h.writable); dir != "" { // check: no-program-where-agents-write
			return fmt.Errorf("%s lies in %s, which agents can write; move it elsewhere", step, dir)
		}
	}
	return nil
}

func (h *host) checkShowsNoSecret(l *Listing) error {
	secrets := h.resolver.RealAll(protected.WellKnownSecrets())
	for _, path := range l.Installation.Real {
		// Python's standard library may contain a hidden directory, which is then masked.
		isOwn := slices.Contains(l.Installation.Own, path)
		for _, dir := range l.Hidden {
			if hostpath.Within(path, dir) || isOwn && hostpath.Within(dir, path) {
				return fmt.Errorf("the harness needs %s, which overlaps the authority's own %s; "+
					"keep the two apart", path, dir)
			}
		}
		if program.HoldsHome(path) {
			return fmt.Errorf("the harness needs %s, which would show it secrets in the home directory; "+
				"name a narrower directory", path)
		}
		if err := sandbox.CheckReadPath(path, secrets); err != nil {
			return err
		}
	}
	return nil
}
