package approval_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// rig is a real desk on a fake clock.
type rig struct {
	*approval.Desk
	t     *testing.T
	group *group.Group
	rules *approval.Rules
}

func withRig(t *testing.T, test func(t *testing.T, r *rig)) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	g := coretest.AddGroup(t, c, "family", group.Trusted)
	synctest.Test(t, func(t *testing.T) {
		test(t, &rig{Desk: approval.NewDesk(c.Log, c.Rules, 5*time.Minute), t: t, group: g, rules: c.Rules})
	})
}

// ask returns once the request waits or is decided. One with a key gives up after 30 s.
func (r *rig) ask(id, key string) *asking {
	ctx, leave := context.WithCancel(r.t.Context())
	a := &asking{verdict: make(chan error, 1), leave: leave, Question: &approval.Question{
		Group: r.group, RequestID: id, Key: key, Always: approval.Rule{Verdict: approval.Allow, Group: r.group.ID, Control: "unlock"},
	}}
	asker := approval.Asker{Check: func() error { return nil }, OnWaiting: func() {}}
	if key != "" {
		asker.GiveUp = time.After(30 * time.Second)
	}
	go func() {
		_, err := r.Ask(ctx, a.Question, asker)
		a.verdict <- err
	}()
	synctest.Wait()
	return a
}

func (r *rig) answer(a *asking, answer approval.State) approval.Status {
	r.t.Helper()
	status, err := r.Answer(a.ID, answer, "test")
	expect.OK(r.t, err)
	return status
}
