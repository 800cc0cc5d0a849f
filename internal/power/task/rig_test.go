package task

import (
	"context"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// rig is a started scheduler with the groups main, family and garden, which
// are trusted, and open, which is not.
type rig struct {
	*Scheduler
	t      testing.TB
	config *settings.Settings
	shut   func()
	ids    atomic.Int64
}

func newRig(t testing.TB) *rig { return newRigIn(t, coretest.Settings(t)) }

func newRigIn(t testing.TB, config *settings.Settings) *rig {
	r := &rig{t: t, config: config}
	r.config.TasksEnabled = true
	r.start()
	for folder, tier := range map[string]group.Tier{"main": group.Main, "family": group.Trusted, "garden": group.Trusted, "open": group.Untrusted} {
		coretest.AddGroup(t, r.core, folder, tier)
	}
	return r
}

// onFakeClock runs test from 2000-01-01T00:00:00Z, on a clock that moves only
// while everything sleeps.
func onFakeClock(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t)) })
}

func (r *rig) open() {
	var c *core.Core
	var shutCore func()
	c, shutCore = coretest.Open(r.t, r.config)
	s := New(c)
	r.Scheduler, r.shut = s, sync.OnceFunc(func() {
		s.Close()
		shutCore()
	})
	r.t.Cleanup(r.shut)
}

func (r *rig) start() {
	r.open()
	expect.OK(r.t, r.Start(context.Background()))
}

func (r *rig) restart() {
	r.shut()
	r.start()
}

func scheduling(id, kind, value, zone string) Operation {
	return Operation{Verb: Schedule, TaskID: id, Prompt: new("do " + id), Type: &kind, Value: &value, Zone: &zone}
}

func daily(id string) Operation { return scheduling(id, "cron", "0 9 * * *", "") }

func (r *rig) request(folder string, op Operation) Request {
	id := "r" + strconv.FormatInt(r.ids.Add(1), 10)
	return Request{Request: gate.Request{Folder: folder, ID: id, WrittenAt: time.Now()}, Operation: op}
}

func (r *rig) send(request Request) Answer { return expect.Must(r.Change(request))[0] }

func (r *rig) try(folder string, op Operation) Answer { return r.send(r.request(folder, op)) }

func (r *rig) do(folder string, op Operation) Answer {
	r.t.Helper()
	answer := r.try(folder, op)
	if answer.Refusal != "" {
		r.t.Fatalf("%s %s by %s: %s", op.Verb, op.TaskID, folder, answer.Refusal)
	}
	return answer
}

func (r *rig) refused(folder string, op Operation, want refusal.Code) {
	r.t.Helper()
	expect.Equal(r.t, r.try(folder, op).Refusal, want, "the refusal of "+string(op.Verb)+" by "+folder)
}

func (r *rig) task(id string) *Task {
	r.t.Helper()
	for _, t := range expect.Must(r.List("")) {
		if t.ID == id {
			return t
		}
	}
	r.t.Fatalf("no task has the id %q", id)
	return nil
}

func (r *rig) setTier(folder string, tier group.Tier) {
	expect.Must(r.core.Groups.Update(folder, func(g *group.Group) { g.Tier = tier }))
}

func (r *rig) sql(query string, args ...any) {
	r.t.Helper()
	expect.OK(r.t, r.core.DB.Read(func(tx *state.Tx) error {
		_, err := tx.Exec(query, args...)
		return err
	}))
}

func (r *rig) path(folder, name string) string {
	return filepath.Join(r.config.IPCDir, folder, name)
}

type shown struct {
	GeneratedAt time.Time `json:"generated_at"`
	Tasks       []struct {
		ID      string `json:"id"`
		Status  string `json:"status"`
		NextRun string `json:"next_run"`
	} `json:"tasks"`
}

func (r *rig) snapshot(folder string) (snapshot shown) {
	r.t.Helper()
	expect.OK(r.t, json.Unmarshal([]byte(expect.ReadFile(r.t, r.path(folder, ipc.TaskSnapshot))), &snapshot))
	return snapshot
}

// sees returns the ids in the folder's snapshot, each followed by a space.
func (r *rig) sees(folder string) (ids string) {
	r.t.Helper()
	for _, t := range r.snapshot(folder).Tasks {
		ids += t.ID + " "
	}
	return ids
}

func (r *rig) connect(places int, busyWith ...string) *Runner {
	return expect.Must(r.Connect(places, busyWith))
}

// within returns what the runner is given before the fake clock has moved that far.
func within(r *Runner, timeout time.Duration) []Dispatch {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	dispatches, _ := r.Next(ctx)
	return dispatches
}

func (r *rig) next(runner *Runner) Dispatch {
	r.t.Helper()
	dispatches := within(runner, 48*time.Hour)
	if len(dispatches) != 1 {
		r.t.Fatalf("got %d dispatches, want 1", len(dispatches))
	}
	return dispatches[0]
}

func (r *rig) nothingFor(runner *Runner, timeout time.Duration) {
	r.t.Helper()
	for _, d := range within(runner, timeout) {
		r.t.Errorf("%s was dispatched for %s", d.Task.ID, d.ScheduledFor)
	}
}

func awaitUpkeep() {
	time.Sleep(upkeepInterval)
	synctest.Wait()
}

// gauges lists the health gauges that are not zero.
func (r *rig) gauges() string {
	var shown []string
	for _, gauge := range r.Health().Gauges {
		if gauge.Value != 0 {
			shown = append(shown, gauge.Label+" "+strconv.Itoa(gauge.Value))
		}
	}
	return strings.Join(shown, ", ")
}
