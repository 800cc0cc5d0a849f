package mount_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// rig has one group of each tier, named for it. Its data directory is
// root/project/data, and its allowlist admits all of root for writing.
type rig struct {
	mount.Planner
	*settings.Settings
	t    *testing.T
	root string
	shut func()
}

func newRig(t *testing.T) *rig {
	r := &rig{Settings: coretest.Settings(t), t: t}
	r.root = filepath.Dir(r.DataDir)
	r.DataDir, r.IPCDir, r.RunDir = r.root+"/project/data", r.root+"/project/ipc", r.root+"/live/run"
	r.MountAllowlist = expect.WriteFile(t, r.root+"/config/allowlist.json", allowing(r.root, true))
	r.HarnessFiles = registry.Protected
	r.Executable = expect.WriteFile(t, r.root+"/bin/authority", "")
	expect.WriteFile(t, r.root+"/bin/ipc-bridge", "")
	r.Core, r.shut = coretest.Open(t, r.Settings)
	for tier := range group.Main + 1 {
		coretest.AddGroup(t, r.Core, tier.String(), tier)
	}
	return r
}

func (r *rig) allow(allowlist string) { expect.WriteFile(r.t, r.MountAllowlist, allowlist) }

// want checks the plan's mounts from the skip-th on, written without the root.
func (r *rig) want(request mount.Request, skip int, want ...string) *mount.Plan {
	r.t.Helper()
	plan, err := r.Plan(request)
	expect.OK(r.t, err)
	var got []string
	for _, m := range plan.Mounts[skip:] {
		if strings.Contains(m.Source, "/authority/mount-points/") {
			m.Source = "stand-in"
		}
		line := strings.TrimPrefix(m.Source, r.root+"/") + " " + m.Target
		if m.Writable {
			line += " rw"
		}
		if m.Opaque {
			line += " opaque"
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("%+v (-want +got):\n%s", request, diff)
	}
	return plan
}

func (r *rig) refuses(request mount.Request, reason string) {
	r.t.Helper()
	plan, err := r.Plan(request)
	if plan != nil || err == nil || refusal.CodeOf(err) == refusal.Internal || !strings.Contains(err.Error(), reason) {
		r.t.Errorf("%.200v: got %v, want a refusal with %q", request, err, reason)
	}
}
