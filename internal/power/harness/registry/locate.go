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

// locate finds the listing's installation, and drops the listing if that is missing or unsafe.
func (f *File) locate(listing *Listing) {
	if listing.Entry == nil {
		return
	}
	if wheel := listing.Entry.Wheel; wheel != "" {
		if err := f.checkAgentsCannotWrite(wheel); err != nil {
			listing.Entry.Wheel = ""
			listing.Unusable = errors.Join(listing.Unusable, fmt.Errorf("wheel: %w", err))
		}
	}
	listing.Zone = f.config.Zone
	listing.Hidden = f.protectedPaths(protected.Class.Hidden)
	listing.Installation, listing.Dropped = listing.Entry.Locate()
	if err := f.checkAgentsCannotWrite(listing.Installation.ReadPaths...); err != nil {
		listing.Dropped = err
	} else if err := listing.checkShowsNoSecret(); err != nil {
		listing.Dropped = err
	}
}

// protectedPaths returns those of the wanted classes, with links resolved.
func (f *File) protectedPaths(wanted func(protected.Class) bool) (paths []string) {
	for _, p := range protected.Paths(f.config) {
		if wanted(p.Class) {
			paths = append(paths, p.Path)
		}
	}
	return hostpath.RealAll(paths)
}

// checkAgentsCannotWrite refuses a path that leads to or through a group's own files.
func (f *File) checkAgentsCannotWrite(paths ...string) error {
	// In the sandbox, the agent's files would take the place of a program at WorkspacePath.
	isGroupFiles := func(class protected.Class) bool { return class == protected.GroupFiles }
	writable := append(f.protectedPaths(isGroupFiles), sandbox.WorkspacePath)
	for _, path := range paths {
		resolved, _ := hostpath.Resolve(path) // a missing file is checked where it would be
		for _, step := range resolved.Paths() {
			if dir := hostpath.Enclosing(step, writable); dir != "" { // check: no-program-where-agents-write
				return fmt.Errorf("%s lies in %s, which agents can write; move it elsewhere", step, dir)
			}
		}
	}
	return nil
}

func (l *Listing) checkShowsNoSecret() error {
	secrets := hostpath.RealAll(protected.WellKnownSecrets())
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
