package server

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// abilities keeps each group's ipc.AbilitiesFile up to date. No decision reads
// those files, so a failure to write one stops nothing.
type abilities struct {
	core     *core.Core
	policies *policy.Store
	registry *registry.File

	mu sync.Mutex // keeps an older view from being written over a newer one
	// sources is the policy and the registry as publishIfEdited last saw them.
	sources [2]fs.FileInfo
}

func newAbilities(c *core.Core) *abilities {
	a := &abilities{
		core: c, registry: registry.At(c.Settings, nil),
		policies: policy.NewStore(c.Stores.Tessie, func(string) error { return nil }),
	}
	c.Groups.Observe(func(changes []group.Change) error {
		var folders []string
		for _, change := range changes {
			if change.After != nil {
				folders = append(folders, change.After.Folder)
			}
		}
		a.publish(folders...)
		return nil
	})
	return a
}

// publishIfEdited notices edits to the two files that the owner changes behind the service's back.
func (a *abilities) publishIfEdited() {
	policyFile, _ := os.Stat(a.core.Stores.Tessie.Join(policy.FileName)) // nil if it is missing
	registryFile, _ := os.Stat(a.core.Settings.HarnessRegistry)
	sources := [2]fs.FileInfo{policyFile, registryFile}
	if !slices.EqualFunc(sources[:], a.sources[:], isUnedited) {
		a.sources = sources
		a.publish(each(a.core.Groups.All(), func(g *group.Group) string { return g.Folder })...)
	}
}

func isUnedited(now, before fs.FileInfo) bool {
	if now == nil || before == nil {
		return now == before
	}
	return os.SameFile(now, before) && now.ModTime().Equal(before.ModTime()) &&
		now.Size() == before.Size() && now.Mode() == before.Mode()
}

// publish does nothing for a command on a stopped service, whose settings may not be the service's.
func (a *abilities) publish(folders ...string) {
	if a.core.Purpose != core.Serving {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	var roles map[string]operation.Role
	if current, err := a.policies.Current(); err == nil && a.core.Settings.TessieEnabled {
		roles = current.Roles
	}
	listings, _ := a.registry.Parse() // one that is off or faulty lists nothing
	harnesses := slices.ContainsFunc(listings, func(listing registry.Listing) bool { return listing.Entry != nil })
	var zone string
	if host, err := schedule.HostZone(a.core.Settings.Zone); err == nil && a.core.Settings.TasksEnabled {
		zone = host.String()
	}
	var failure error
	for _, folder := range folders {
		g := a.core.Groups.ByFolder(folder)
		if g == nil {
			continue
		}
		view := ipc.Abilities{SchemaVersion: ipc.SchemaVersion, Tier: g.Tier.String()}
		if g.Tier != group.Untrusted {
			view.Harnesses, view.Tasks, view.Timezone = harnesses, a.core.Settings.TasksEnabled, zone
			if role := roles[g.JID]; role != operation.NoRole {
				view.VehicleRole = role.String()
			}
		}
		if err := a.write(folder, view); err != nil {
			failure = err
		}
	}
	if failure != nil {
		a.core.Logger.Warn("an agent's list of tools may be out of date", "error", failure)
	}
}

func (a *abilities) write(folder string, view ipc.Abilities) error {
	data, err := json.Marshal(view)
	if err != nil {
		return err
	}
	dir, err := a.core.Stores.IPC().OpenDir(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	if old, _, _ := dir.Read(ipc.AbilitiesFile, heldfs.Rule{MaxBytes: int64(len(data))}); bytes.Equal(old, data) {
		return nil
	}
	if err := dir.Publish(ipc.AbilitiesFile, data, time.Now()); err != nil {
		// With no file a client offers every tool, which is better than hiding one that works.
		return errors.Join(err, dir.RemoveAll(ipc.AbilitiesFile))
	}
	return nil
}
