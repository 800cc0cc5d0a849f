package mount

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/host-authority/host-authority/internal/sandbox"
	"github.com/host-authority/host-authority/internal/sandbox/hostpath"
	"github.com/host-authority/host-authority/internal/settings"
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

// secretsWithin includes the project's .env, where NanoClaw keeps its keys.
func (d *draft) secretsWithin(source string) (found []string) {
	secrets := sandbox.Secrets()
	if project := d.request.Project; project != "" {
		if env, err := d.resolve(filepath.Join(project, ".env")); err == nil && !env.Info.IsDir() {
			secrets = append(secrets, env.Real)
		}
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
