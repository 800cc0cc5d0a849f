package mount

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The programs that the host runs for the authority. No container may change one.
var (
	ownProgram  = protected.Kind{Class: protected.ReadOnly, Name: "the program"}
	harnessFile = protected.Kind{Class: protected.ReadOnly, Name: "part of a harness,"}
)

// protectedPath is a protected.Path as the host's file system has it now.
type protectedPath struct {
	protected.Kind
	hostpath.Resolved
	aliases []string // where a bind mount shows Real or a part of it
}

func (p protectedPath) String() string { return p.Name + " " + p.Real }

func (p protectedPath) isMasked() bool {
	return p.Class == protected.Private || p.Class == protected.GroupFiles
}

// Remember stores what later plans must know: the paths that the present
// settings name, and whether there is private content. Plan does so too.
func (p Planner) Remember() error {
	if _, err := protected.Remember(p.Core.DB, p.Core.Settings); err != nil {
		return err
	}
	_, err := p.notePrivateContent()
	return refusal.Storage.Wrap(err)
}

// findProtected fills in the host's mount table and the protected paths.
func (d *draft) findProtected() error {
	// An unusable IPC root must not be remembered, or no removal could ever finish.
	if err := d.Core.Stores.VerifyIPC(); err != nil {
		return err
	}
	paths, err := protected.Remember(d.Core.DB, d.Core.Settings)
	if err != nil {
		return err
	}
	d.hostMounts, err = hostpath.ReadTable()
	if err != nil {
		return err
	}
	for _, p := range paths {
		d.protect(p.Kind, p.Path)
		if p.Kind == protected.Registry {
			config := *d.Core.Settings
			config.HarnessRegistry = p.Path
			d.protect(harnessFile, d.HarnessFiles(&config)...)
		}
	}
	// The open stores stay where they are if a link in the settings is pointed elsewhere.
	open := *d.Core.Settings
	open.DataDir, open.IPCDir = d.Core.Stores.Data.Path(), d.Core.Stores.IPC().Path()
	for _, p := range protected.Paths(&open) {
		if !slices.Contains(paths, p) {
			d.protect(p.Kind, p.Path)
		}
	}
	d.protect(ownProgram, d.Executable, d.bridgePath())
	if bwrap, err := exec.LookPath("bwrap"); err == nil {
		d.protect(ownProgram, bwrap)
	}
	return nil
}

func (d *draft) protect(kind protected.Kind, paths ...string) {
	for _, path := range paths {
		resolved, _ := hostpath.Resolve(path) // a missing file is protected where it would be
		d.protected = append(d.protected, protectedPath{kind, resolved, d.hostMounts.Aliases(resolved.Real)[1:]})
		if kind.Class.Hidden() && !slices.Contains(d.Hidden, resolved.Real) {
			d.Hidden = append(d.Hidden, resolved.Real)
		}
	}
}

// checkGroupMount refuses a group's own directory if the owner put something protected there.
func (d *draft) checkGroupMount(m Mount) error {
	for _, p := range d.protected {
		switch {
		case p.Class == protected.Unreachable && p.shownBy(m.Source): // check: no-mount-of-sockets-or-key
			return fmt.Errorf("it would expose %s; keep the two apart", p)
		// check: no-writable-program-or-settings
		case (p.Class == protected.Unreachable || p.Class == protected.ReadOnly) && p.changedBy(m):
			return fmt.Errorf("it would let the container change %s; keep the two apart", p)
		}
	}
	return nil
}

// checkOwnerMount refuses a project or an additional mount, or else returns the
// directories within it that must be masked.
func (d *draft) checkOwnerMount(m Mount) (masked []string, err error) {
	for _, p := range d.protected {
		switch {
		case !p.isMasked():
		case hostpath.Within(m.Source, p.Real): // check: no-mount-of-private-path
			return nil, fmt.Errorf("it is part of %s, which is never mounted", p)
		case p.shownUnderAnotherName(m.Source): // check: no-bind-mount-round-mask
			return nil, fmt.Errorf("it reaches %s under another name, such as a bind mount, and so round its mask", p)
		case hostpath.Within(p.Real, m.Source):
			masked = append(masked, p.Real) // check: mask-private-paths
		}
	}
	for _, p := range d.protected {
		if (p.isMasked() || p.Class == protected.DataDir) && p.changedBy(m) { // check: no-writable-data-directory
			return nil, fmt.Errorf("it would let the container change %s; mount it read-only", p)
		}
	}
	for _, host := range d.hostMounts {
		// /proc/PID/root leads to every file of the host.
		isKernel := slices.Contains([]string{"proc", "sysfs", "devtmpfs"}, host.FSType)
		// check: no-mount-of-processes-or-devices
		if isKernel && overlap(m.Source, host.Mountpoint) && !hostpath.Within(m.Source, "/dev/shm") {
			return nil, fmt.Errorf("it would expose the host's processes or devices at %s", host.Mountpoint)
		}
	}
	return masked, d.checkGroupMount(m)
}

// shownBy reports whether a mount of source would show any part of p.
func (p protectedPath) shownBy(source string) bool {
	return overlap(source, p.Real) || p.shownUnderAnotherName(source)
}

func (p protectedPath) shownUnderAnotherName(source string) bool {
	return slices.ContainsFunc(p.aliases, func(alias string) bool { return overlap(source, alias) }) ||
		!overlap(source, p.Real) && (withinByIdentity(source, p.Real) || withinByIdentity(p.Real, source))
}

// changedBy reports whether m would let a container write or move p, or replace
// a link on the way to it.
func (p protectedPath) changedBy(m Mount) bool {
	inMount := func(link hostpath.Link) bool { return withinByIdentity(filepath.Dir(link.Path), m.Source) }
	// check: no-writable-link-to-protected
	return m.Writable && (p.shownBy(m.Source) || slices.ContainsFunc(p.Links, inMount))
}

func overlap(a, b string) bool { return hostpath.Within(a, b) || hostpath.Within(b, a) }

// withinByIdentity is hostpath.Within for names that the mount table does not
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
