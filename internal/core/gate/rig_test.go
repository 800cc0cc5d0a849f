package gate_test

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
)

type rig struct {
	*core.Core
	t    *testing.T
	gate *gate.Gate
}

func newRig(t *testing.T) *rig {
	c, _ := coretest.Open(t, coretest.Settings(t))
	coretest.AddGroup(t, c, folder, group.Trusted)
	return &rig{Core: c, t: t, gate: gate.New(c, audit.KindTessie, nil)}
}

func (r *rig) begin(writtenAt time.Time) *gate.Call {
	return r.gate.Begin(gate.Request{Folder: folder, ID: "id", WrittenAt: writtenAt}, "test")
}

func (r *rig) demote() error {
	_, err := r.Groups.Update(folder, func(g *group.Group) { g.Tier = group.Untrusted })
	return err
}
