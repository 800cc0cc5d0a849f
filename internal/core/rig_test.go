package core_test

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// rig is a data directory that has a group, and that nothing has open.
type rig struct {
	*settings.Settings
	t *testing.T
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{coretest.Settings(t), t}
	r.use(core.Changing, func(c *core.Core) { coretest.AddGroup(t, c, "a", group.Trusted) })
	return r
}

func (r rig) use(purpose core.Purpose, work func(*core.Core)) {
	r.t.Helper()
	c, err := core.Open(r.Settings, purpose)
	expect.OK(r.t, err)
	work(c)
	expect.OK(r.t, c.Close())
}

func (r rig) write(c *core.Core) {
	expect.OK(r.t, c.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("k", time.Now().String()) }))
}

// shell runs a line in the directory that holds data, once the kernel's coarse clock has moved on.
func (r rig) shell(line string) {
	r.t.Helper()
	time.Sleep(50 * time.Millisecond)
	cmd := exec.Command("sh", "-ec", line)
	cmd.Dir = filepath.Dir(r.DataDir)
	if output, err := cmd.CombinedOutput(); err != nil {
		r.t.Fatalf("%s: %v: %s", line, err, output)
	}
}

// expectRestored checks that reading shows what changing then stores.
func (r rig) expectRestored(want bool) {
	r.t.Helper()
	for _, purpose := range []core.Purpose{core.Reading, core.Changing, core.Serving} {
		r.use(purpose, func(c *core.Core) {
			r.t.Helper()
			expect.Equal(r.t, []bool{c.DB.Restore().IsNew, c.Pause.Check() != nil}, []bool{want, want})
		})
	}
}

func (r rig) resume() {
	r.use(core.Changing, func(c *core.Core) { expect.OK(r.t, c.Pause.Set(false)) })
}

// unmark leaves the stores with no mark, as release 0.1 did.
func (r rig) unmark() {
	r.use(core.Changing, func(c *core.Core) {
		expect.OK(r.t, c.Log.Record(audit.Event{Kind: audit.KindService, Action: "start"}))
		expect.OK(r.t, c.DB.Write(func(tx *state.Tx) error {
			_, err := tx.Exec("DELETE FROM settings WHERE name = 'mark'")
			return err
		}))
	})
	r.shell("rm data/authority/mark-*")
}
