package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/group"
	"github.com/host-authority/host-authority/internal/printable"
	"github.com/host-authority/host-authority/internal/sandbox"
	"github.com/host-authority/host-authority/internal/sandbox/hostpath"
	"github.com/host-authority/host-authority/internal/settings"
)

const (
	maxPathBytes = 4095
	maxNameBytes = 255
)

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
	route, err := d.resolve(d.request.Project)
	if err != nil {
		return err
	}
	if !route.Info.IsDir() {
		return errors.New("a project is a directory")
	}
	m := Mount{Source: route.Real, Target: projectTarget}
	private, err := d.guards.checkOwnerMount(m)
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
	route, unresolved := d.resolve(extra.HostPath)
	m := Mount{Source: route.Real, Target: target}
	m.Opaque = len(route.Links) == 0 && (errors.Is(unresolved, fs.ErrNotExist) || errors.Is(unresolved, fs.ErrPermission))
	if unresolved != nil && !m.Opaque {
		return unresolved
	}
	mayWrite, unlisted := d.allowlist.admit(m.Source, d.group.Tier == group.Main)
	m.Writable = extra.Writable && mayWrite
	// The guards speak first, since no change to the allowlist would satisfy them.
	private, err := d.guards.checkOwnerMount(m)
	if err = cmp.Or(err, unlisted); err != nil {
		return err
	}
	if len(private) > 0 && len(route.Links) > 0 {
		return fmt.Errorf("it leads through the symbolic link %s towards %s; name %s itself, and what is private will be masked", route.Links[0].Path, private[0], m.Source)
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

// resolve follows only links that no agent could have planted.
func (d *draft) resolve(given string) (hostpath.Route, error) {
	if err := checkSpelling(given); err != nil {
		return hostpath.Route{}, err
	}
	route, err := hostpath.Resolve(given)
	for _, link := range route.Links {
		if d.allowlist.agentsMayWrite(link.Path) || slices.ContainsFunc(d.guards.private, func(p place) bool { return settings.Within(link.Path, p.real) }) {
			return route, fmt.Errorf("it leads through the symbolic link %s, which an agent could have planted; name the real path", link.Path)
		}
	}
	if err == nil && !route.Info.IsDir() && !route.Info.Mode().IsRegular() {
		err = errors.New("only a directory or a regular file can be mounted")
	}
	return route, cmp.Or(checkSpelling(route.Real), err)
}

// add adds m, then a mask over each private directory and well-known secret in it.
func (d *draft) add(m Mount, private []string) error {
	if !d.request.ByDescriptor {
		if err := d.checkNoWriterAbove(m.Source); err != nil {
			return err
		}
	}
	mounts := []Mount{m}
	for _, hidden := range hostpath.Outermost(slices.Concat(private, d.secretsWithin(m.Source))) {
		mask := Mount{Source: d.Core.Stores.Mask.Path()}
		if info, err := os.Lstat(hidden); err == nil && !info.IsDir() {
			mask.Source = os.DevNull
		}
		mask.Target, _ = hostpath.Rebase(hidden, m.Source, m.Target)
		if err := cmp.Or(checkSpelling(mask.Source), checkSpelling(mask.Target)); err != nil {
			return err
		}
		mounts = append(mounts, mask)
	}
	d.Mounts = append(d.Mounts, mounts...)
	return nil
}

// secretsWithin includes the project's .env, where NanoClaw keeps its keys.
func (d *draft) secretsWithin(source string) (found []string) {
	secrets := sandbox.Secrets()
	if d.request.Project != "" {
		secrets = append(secrets, filepath.Join(d.request.Project, ".env"))
	}
	for _, secret := range secrets {
		route, err := hostpath.Resolve(secret)
		if err != nil {
			continue
		}
		for _, alias := range d.guards.table.Aliases(route.Real) {
			if alias != source && settings.Within(alias, source) {
				found = append(found, alias)
			}
		}
	}
	return found
}

// checkSpelling refuses a path that Docker or a terminal would change.
func checkSpelling(path string) error {
	switch {
	case !filepath.IsAbs(path):
		return errors.New("the path must be absolute")
	case len(path) > maxPathBytes:
		return fmt.Errorf("the path is longer than %d bytes", maxPathBytes)
	case !utf8.ValidString(path) || strings.ContainsFunc(path, disturbsTerminal) || path != strings.TrimSpace(path):
		return fmt.Errorf("the path %q holds a control character or invalid UTF-8, or ends in a space; rename it", path)
	}
	return nil
}

func disturbsTerminal(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }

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
