package mount

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/hostpath"
)

// An agent that can write a directory can plant a link there, to steer a later mount.

// resolve follows only links that no agent could have planted.
func (d *draft) resolve(given string) (hostpath.Resolved, error) {
	if err := checkSpelling(given); err != nil {
		return hostpath.Resolved{}, err
	}
	resolved, err := hostpath.Resolve(given)
	if link := d.plantedLink(resolved); link != "" {
		// While the allowlist is broken, every link is suspect.
		return resolved, cmp.Or(d.allowlist.broken(), fmt.Errorf("it leads through the symbolic link %s, which an agent could have planted; name the real path", link))
	}
	if err == nil && !resolved.Info.IsDir() && !resolved.Info.Mode().IsRegular() {
		err = errors.New("only a directory or a regular file can be mounted")
	}
	return resolved, cmp.Or(checkSpelling(resolved.Real), err)
}

// plantedLink is the first link of resolved that lies where agents write, if any does.
func (d *draft) plantedLink(resolved hostpath.Resolved) string {
	for _, link := range resolved.Links {
		if d.agentsMayWrite(link.Path) {
			return link.Path
		}
	}
	return ""
}

// agentsMayWrite reports whether an agent could replace path, under any name.
func (d *draft) agentsMayWrite(path string) bool {
	return slices.ContainsFunc(d.hostMounts.Aliases(path), func(alias string) bool {
		return d.allowlist.agentsMayWrite(alias) ||
			slices.ContainsFunc(d.protected, func(p protectedPath) bool { return p.isMasked() && hostpath.Within(alias, p.Real) })
	})
}

// checkNoWriterAbove refuses to hand out source as a path while a running
// container can write a directory above it. That container could put a link in
// its way after it was checked, and Docker would follow the link.
func (d *draft) checkNoWriterAbove(source string) error {
	if !d.agentsMayWrite(source) {
		return nil
	}
	for pid, table := range hostpath.OtherTables() {
		for _, m := range table {
			if !hostpath.Within(m.Mountpoint, extraTarget) || !slices.Contains(strings.Split(m.Options, ","), "rw") {
				continue
			}
			for dir := filepath.Dir(source); dir != "/"; dir = filepath.Dir(dir) {
				if d.hostMounts.IsShownBy(dir, m) {
					return fmt.Errorf("a running container (process %s) can write %s, and could swap the path for a link; stop it, mount %[2]s instead, or use authority exec", pid, dir)
				}
			}
		}
	}
	return nil
}
