package registry_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
)

type rig struct {
	*settings.Settings
	*sample.Harness
	t         *testing.T
	root      string
	workspace string
}

func newRig(t *testing.T) *rig {
	r := &rig{Settings: coretest.Settings(t), t: t}
	r.root, r.workspace = filepath.Dir(r.DataDir), filepath.Join(r.DataDir, "workspaces", "family")
	r.Harness = expect.Must(sample.Install(filepath.Join(r.root, "tools")))
	r.HarnessRegistry = r.Registry
	expect.OK(r.t, os.MkdirAll(r.workspace, 0o700))
	expect.OK(r.t, os.MkdirAll(r.IPCDir, 0o700))
	return r
}
