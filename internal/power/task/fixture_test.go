package task

import (
	"context"
	"errors"
	"io/fs"
	"os"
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
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// fixture is a started scheduler with the groups main, family and garden, which
// are trusted, and open, which is not.
type fixture struct {
	*Scheduler
	t      testing.TB
	config *settings.Settings
	shut   func()
	ids    atomic.Int64
}

func newFixture(t testing.TB) *fixture { return newFixtureIn(t, coretest.Settings(t)) }

func newFixtureIn(t testing.TB, config *settings.Settings) *fixture {
	f := &fixture{t: t, config: config}
	f.config.TasksEnabled = true
	f.start()
	for folder, tier := range map[string]group.Tier{"main": group.Main, "family": group.Trusted, "garden": group.Trusted, "open": group.Untrusted} {
		coretest.AddGroup(t, f.core, folder, tier)
	}
	return f
}

// onFakeClock runs test from 2000-01-01T00:00:00Z, on a clock that moves only
// while everything sleeps.
func onFakeClock(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t)) })
}

func (f *fixture) open() {
	var c *core.Core
	var shutCore func()
	c, shutCore = coretest.Open(f.t, f.config)
	s := New(c)
	f.Scheduler, f.shut = s, sync.OnceFunc(func() {
		s.Close()
		shutCore()
	})
	f.t.Cleanup(f.shut)
}

func (f *fixture) start() {
	f.open()
	f.ok(f.Start(context.Background()))
}

func (f *fixture) restart() {
	f.shut()
	f.start()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %+v, want %+v", what, got, want)
	}
}

func scheduling(id, kind, value, zone string) Operation {
	return Operation{Verb: Schedule, TaskID: id, Prompt: new("do " + id), Type: &kind, Value: &value, Zone: &zone}
}

func daily(id string) Operation { return scheduling(id, "cron", "0 9 * * *", "") }

func (f *fixture) request(folder string, op Operation) Request {
	id := "r" + strconv.FormatInt(f.ids.Add(1), 10)
	return Request{Request: gate.Request{Folder: folder, ID: id, WrittenAt: time.Now()}, Operation: op}
}

func (f *fixture) send(r Request) Answer { return must(f.Change(r))[0] }

func (f *fixture) try(folder string, op Operation) Answer { return f.send(f.request(folder, op)) }

func (f *fixture) do(folder string, op Operation) Answer {
	f.t.Helper()
	answer := f.try(folder, op)
	if answer.Refusal != "" {
		f.t.Fatalf("%s %s by %s: %s", op.Verb, op.TaskID, folder, answer.Refusal)
	}
	return answer
}

func (f *fixture) refused(folder string, op Operation, want refusal.Code) {
	f.t.Helper()
	equal(f.t, "the refusal of "+string(op.Verb)+" by "+folder, f.try(folder, op).Refusal, want)
}

func (f *fixture) task(id string) *Task {
	f.t.Helper()
	for _, t := range must(f.List("")) {
		if t.ID == id {
			return t
		}
	}
	f.t.Fatalf("no task has the id %q", id)
	return nil
}

func (f *fixture) setTier(folder string, tier group.Tier) {
	must(f.core.Groups.Update(folder, func(g *group.Group) { g.Tier = tier }))
}

func (f *fixture) sql(query string, args ...any) {
	f.t.Helper()
	f.ok(f.core.DB.Read(func(tx *state.Tx) error {
		_, err := tx.Exec(query, args...)
		return err
	}))
}

func (f *fixture) path(folder, name string) string {
	return filepath.Join(f.config.IPCDir, folder, name)
}

func (f *fixture) file(folder, name string) string {
	f.t.Helper()
	data, err := os.ReadFile(f.path(folder, name))
	f.ok(err)
	return string(data)
}

func (f *fixture) exists(folder, name string) bool {
	_, err := os.Lstat(f.path(folder, name))
	return !errors.Is(err, fs.ErrNotExist)
}

type shown struct {
	GeneratedAt time.Time `json:"generated_at"`
	Tasks       []struct {
		ID      string `json:"id"`
		Status  string `json:"status"`
		NextRun string `json:"next_run"`
	} `json:"tasks"`
}

func (f *fixture) snapshot(folder string) (snapshot shown) {
	f.t.Helper()
	f.ok(json.Unmarshal([]byte(f.file(folder, ipc.TaskSnapshot)), &snapshot))
	return snapshot
}

// sees returns the ids in the folder's snapshot, each followed by a space.
func (f *fixture) sees(folder string) (ids string) {
	f.t.Helper()
	for _, t := range f.snapshot(folder).Tasks {
		ids += t.ID + " "
	}
	return ids
}

func (f *fixture) connect(places int, busyWith ...string) *Runner {
	return must(f.Connect(places, busyWith))
}

// within returns what the runner is given before the fake clock has moved that far.
func within(r *Runner, timeout time.Duration) []Dispatch {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	dispatches, _ := r.Next(ctx)
	return dispatches
}

func (f *fixture) next(r *Runner) Dispatch {
	f.t.Helper()
	dispatches := within(r, 48*time.Hour)
	if len(dispatches) != 1 {
		f.t.Fatalf("got %d dispatches, want 1", len(dispatches))
	}
	return dispatches[0]
}

func (f *fixture) nothingFor(r *Runner, timeout time.Duration) {
	f.t.Helper()
	for _, d := range within(r, timeout) {
		f.t.Errorf("%s was dispatched for %s", d.Task.ID, d.ScheduledFor)
	}
}

func awaitUpkeep() {
	time.Sleep(upkeepInterval)
	synctest.Wait()
}

// gauges lists the health gauges that are not zero.
func (f *fixture) gauges() string {
	var shown []string
	for _, gauge := range f.Health().Gauges {
		if gauge.Value != 0 {
			shown = append(shown, gauge.Label+" "+strconv.Itoa(gauge.Value))
		}
	}
	return strings.Join(shown, ", ")
}
