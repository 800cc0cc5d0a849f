package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
)

const maxNameBytes = 255

// Extra is an additional mount that the owner asks for.
type Extra struct {
	HostPath string
	Name     string // beneath /workspace/extra; HostPath's last element if empty
	Writable bool
}

// ParseExtra reads HOST, HOST:NAME, or HOST:NAME followed by :rw or :ro. It
// reads from the right, so HOST may hold colons.
func ParseExtra(written string) (Extra, error) {
	parts := strings.Split(written, ":")
	var extra Extra
	if mode := parts[len(parts)-1]; len(parts) > 1 && (mode == "rw" || mode == "ro") {
		if len(parts) == 2 {
			return Extra{}, fmt.Errorf("a name must come before :%s, as in HOST:NAME:%[1]s", mode)
		}
		extra.Writable, parts = mode == "rw", parts[:len(parts)-1]
	}
	if len(parts) > 1 {
		extra.Name, parts = parts[len(parts)-1], parts[:len(parts)-1]
	}
	if extra.HostPath = strings.Join(parts, ":"); extra.HostPath == "" {
		return Extra{}, errors.New("the host path is empty; write HOST:NAME")
	}
	return extra, nil
}

// addOwnerMounts adds the project and the additional mounts, or says why each
// one that is refused is.
func (d *draft) addOwnerMounts() (refused error) {
	if d.request.Project == "" && len(d.request.Extras) == 0 {
		return nil
	}
	d.allowlist = loadAllowlist(d.Core.Settings.MountAllowlist)
	note := func(path string, err error) {
		if err != nil {
			refused = errors.Join(refused, fmt.Errorf("cannot mount %q: %w", printable.Cut(path, 400), err))
		}
	}
	if d.request.Project != "" {
		note(d.request.Project, d.addProject())
	}
	for _, extra := range d.request.Extras {
		note(extra.HostPath, d.addExtra(extra))
	}
	return refused
}

func (d *draft) addProject() error {
	resolved, err := d.resolve(d.request.Project)
	if err != nil {
		return err
	}
	if !resolved.Info.IsDir() {
		return errors.New("a project is a directory")
	}
	m := Mount{Source: resolved.Real, Target: projectTarget}
	private, err := d.checkOwnerMount(m)
	if err != nil {
		return err
	}
	return d.add(m, private)
}

func (d *draft) addExtra(extra Extra) error {
	target, err := d.extraTarget(extra)
	if err != nil {
		return err
	}
	resolved, unresolved := d.resolve(extra.HostPath)
	m := Mount{Source: resolved.Real, Target: target}
	// An agent could hide a link in a directory that it then closed to us.
	closed := errors.Is(unresolved, fs.ErrPermission) && !d.agentsMayWrite(m.Source)
	m.Opaque = !d.request.ByDescriptor && len(resolved.Links) == 0 && (closed || errors.Is(unresolved, fs.ErrNotExist))
	if unresolved != nil && !m.Opaque {
		return unresolved
	}
	allowed, unlisted := d.allowlist.admit(m.Source)
	if link := d.plantedLink(allowed.Resolved); link != "" {
		unlisted = fmt.Errorf("its allowed root leads through the symbolic link %s, which an agent could have planted; list the real path in %s", link, d.allowlist.path)
	}
	m.Writable = extra.Writable && allowed.writable && (d.group.Tier == group.Main || !d.allowlist.nonMainReadOnly)
	// The guards speak first, since no change to the allowlist would satisfy them.
	private, err := d.checkOwnerMount(m)
	if err = cmp.Or(err, unlisted); err != nil {
		return err
	}
	if len(private) > 0 && len(resolved.Links) > 0 {
		return fmt.Errorf("it leads through the symbolic link %s towards %s; name %s itself, and what is private will be masked", resolved.Links[0].Path, private[0], m.Source)
	}
	if m.Opaque {
		if err := d.checkOpaque(); err != nil {
			return fmt.Errorf("%w, and %w; name a path that the authority can resolve on this host", unresolved, err)
		}
		d.Notes = append(d.Notes, m.Source+" cannot be resolved here and is mounted unchecked; stop this container before you install a policy or turn on a power")
	}
	if extra.Writable && !m.Writable {
		d.Notes = append(d.Notes, m.Source+" is mounted read-only; see allowReadWrite and nonMainReadOnly in "+d.allowlist.path)
	}
	return d.add(m, private)
}

// extraTarget is where extra appears. Names may not nest, or one mount's place
// would be in a directory that an agent fills.
func (d *draft) extraTarget(extra Extra) (string, error) {
	name := cmp.Or(extra.Name, path.Base(extra.HostPath))
	target := path.Join(extraTarget, name)
	if path.IsAbs(name) || target == extraTarget || len(name) > maxNameBytes || strings.Contains(name, "..") || strings.Contains(name, ":") {
		return "", fmt.Errorf("its name must be a relative path of at most %d bytes with no .. or colon", maxNameBytes)
	}
	if err := checkSpelling(target); err != nil {
		return "", err
	}
	for _, other := range d.Mounts {
		if overlap(target, other.Target) {
			return "", fmt.Errorf("its place %s overlaps %s; give it another name", target, other.Target)
		}
	}
	return target, nil
}
