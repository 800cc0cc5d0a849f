package mount

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/protected"
)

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

// envFiles finds where a host such as NanoClaw keeps its keys: in the project,
// which need not have been named, as it lies above something private. Any link
// is followed, since one that an agent planted can only hide more.
func (d *draft) envFiles() (files []string) {
	var dirs []string
	for _, p := range d.protected {
		if !p.isMasked() {
			continue
		}
		for _, path := range p.Paths() {
			for dir := filepath.Dir(path); dir != "/" && !slices.Contains(dirs, dir); dir = filepath.Dir(dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	if d.request.Project != "" {
		dirs = append(dirs, d.request.Project)
	}
	for _, dir := range dirs {
		file := filepath.Join(dir, ".env")
		if info, err := os.Stat(file); err == nil && !info.IsDir() { // a directory is a Python environment
			files = append(files, file)
		}
	}
	return files
}

func (d *draft) secretsWithin(source string) (found []string) {
	for _, secret := range slices.Concat(protected.WellKnownSecrets(), d.envFiles()) {
		resolved, err := hostpath.Resolve(secret)
		if err != nil {
			continue
		}
		for _, alias := range d.hostMounts.Aliases(resolved.Real) {
			if alias != source && hostpath.Within(alias, source) {
				found = append(found, alias)
			}
		}
	}
	return found
}
