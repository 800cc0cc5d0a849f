package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/hostpath"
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
	extra.HostPath = strings.Join(parts, ":")
	if extra.HostPath == "" {
		return Extra{}, errors.New("the host path is empty; write HOST:NAME")
	}
	return extra, nil
}

// addOwnerMounts adds the project and the additional mounts. Its error has a line for each one refused.
func (d *draft) addOwnerMounts() error {
	d.allowlist = loadAllowlist(d.Core.Settings.MountAllowlist)
	var refusals []error
	if d.request.Project != "" {
		refusals = append(refusals, cannotMount(d.request.Project, d.addProject()))
	}
	for _, extra := range d.request.Extras {
		refusals = append(refusals, cannotMount(extra.HostPath, d.addExtra(extra)))
	}
	return errors.Join(refusals...)
}

func cannotMount(source string, reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("cannot mount %q: %w", printable.Cut(source, 400), reason)
}

func (d *draft) addProject() error {
	source, err := d.resolve(d.request.Project)
	if err != nil {
		return err
	}
	if !source.Info.IsDir() {
		return errors.New("a project is a directory")
	}
	m := Mount{Source: source.Real, Target: projectTarget}
	private, err := d.checkOwnerMount(m)
	if err != nil {
		return err
	}
	return d.addWithMasks(m, private)
}

func (d *draft) addExtra(extra Extra) error {
	target, err := d.extraTarget(extra)
	if err != nil {
		return err
	}
	source, unresolved := d.resolve(extra.HostPath)
	m := Mount{Source: source.Real, Target: target}
	// An agent could hide a link in a directory and then make that unreadable.
	unreadable := errors.Is(unresolved, fs.ErrPermission) && !d.agentsMayReplace(m.Source)
	missing := errors.Is(unresolved, fs.ErrNotExist)
	m.Opaque = (missing || unreadable) && len(source.Links) == 0 && !d.request.ByDescriptor
	if unresolved != nil && !m.Opaque {
		return unresolved
	}
	root, unlisted := d.allowlist.rootOf(m.Source)
	// check: allowlist-permits-writing, only-main-writes
	m.Writable = extra.Writable && root.writable && (d.group.Tier == group.Main || !d.allowlist.nonMainReadOnly)
	private, err := d.checkOwnerMount(m)
	switch link := d.replaceableLink(root.Resolved); {
	case err != nil: // first, since no change to the allowlist would help
		return err
	case unlisted != nil:
		return unlisted
	case link != "":
		return fmt.Errorf("its allowed root leads through the symbolic link %s, which an agent could have planted; "+
			"list the real path in %s", link, d.allowlist.path)
	case len(private) > 0 && len(source.Links) > 0: // check: no-link-round-mask
		return fmt.Errorf("it leads through the symbolic link %s towards %s; "+
			"name %s itself, and what is private will be masked", source.Links[0].Path, private[0], m.Source)
	}
	if m.Opaque {
		if err := d.checkOpaqueAllowed(); err != nil {
			return fmt.Errorf("%w, since %w", unresolved, err)
		}
		d.Notes = append(d.Notes, m.Source+" cannot be resolved here and is mounted unchecked; "+
			"stop this container before you install a policy or turn on a power")
	}
	if extra.Writable && !m.Writable {
		d.Notes = append(d.Notes,
			m.Source+" is mounted read-only; see allowReadWrite and nonMainReadOnly in "+d.allowlist.path)
	}
	return d.addWithMasks(m, private)
}

// extraTarget is where extra appears. Names may not nest, or one mount point
// would lie in a directory that an agent writes.
func (d *draft) extraTarget(extra Extra) (string, error) {
	name := cmp.Or(extra.Name, path.Base(extra.HostPath))
	target := path.Join(extrasTarget, name)
	if path.IsAbs(name) || target == extrasTarget || len(name) > maxNameBytes ||
		strings.Contains(name, "..") || strings.Contains(name, ":") {
		return "", fmt.Errorf("its name must be a relative path of at most %d bytes with no .. or colon", maxNameBytes)
	}
	for _, other := range d.Mounts {
		if overlap(target, other.Target) {
			return "", fmt.Errorf("its place %s overlaps %s; give it another name", target, other.Target)
		}
	}
	return target, checkSpelling(target)
}

// resolve follows only links that no agent could have planted to steer a mount.
func (d *draft) resolve(given string) (hostpath.Resolved, error) {
	if err := checkSpelling(given); err != nil {
		return hostpath.Resolved{}, err
	}
	source, err := hostpath.Resolve(given)
	if link := d.replaceableLink(source); link != "" { // check: no-planted-link
		if d.allowlist.broken != nil { // then every link counts as replaceable
			return source, d.allowlist.broken
		}
		return source, fmt.Errorf("it leads through the symbolic link %s, which an agent could have planted; "+
			"name the real path", link)
	}
	if err := checkSpelling(source.Real); err != nil {
		return source, err
	}
	if err != nil {
		return source, fmt.Errorf("%w; name a path that the authority can resolve on this host", err)
	}
	if !source.Info.IsDir() && !source.Info.Mode().IsRegular() {
		return source, errors.New("only a directory or a regular file can be mounted")
	}
	return source, nil
}

// replaceableLink returns the first link on the way that an agent could replace, or "".
func (d *draft) replaceableLink(resolved hostpath.Resolved) string {
	for _, link := range resolved.Links {
		if d.agentsMayReplace(link.Path) {
			return link.Path
		}
	}
	return ""
}

// agentsMayReplace reports whether a file lies, under any name, where some container may write.
func (d *draft) agentsMayReplace(file string) bool {
	return slices.ContainsFunc(d.hostMounts.Aliases(file), func(alias string) bool {
		holdsAlias := func(p protectedPath) bool { return p.isMasked() && hostpath.Within(alias, p.Real) }
		return d.allowlist.agentsMayReplace(alias) || slices.ContainsFunc(d.protected, holdsAlias)
	})
}
