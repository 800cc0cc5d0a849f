package task

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// How many runs one runner takes at once.
const (
	DefaultRunning = 4
	MaxRunning     = 256
)

const (
	// Timers stand still while the machine sleeps and ignore the clock being
	// set, so a waiting runner looks at the wall clock this often.
	clockCheckInterval = 2 * time.Second
	retryDelay         = 5 * time.Second
	// KillTimeout is how long a run may take to end once its runner has stopped or died.
	KillTimeout = 10 * time.Second
	// abandonedFor is how long a task waits after a run that no connected runner has.
	abandonedFor = KillTimeout + 2*time.Second
)

// Runner is a connected runner. With none, due tasks stay due.
type Runner struct {
	s      *Scheduler
	places int
	wake   chan struct{}
}

// run is a dispatch that a connected runner has yet to report.
type run struct {
	runner *Runner
	task   *Task
}

// abandonedRun is an unreported dispatch that no connected runner has. It may still be ending.
type abandonedRun struct {
	taskID string
	endsBy time.Time
}

func (s *Scheduler) abandon(t *Task) {
	s.abandoned[t.LastRun.ID] = abandonedRun{taskID: t.ID, endsBy: time.Now().Add(abandonedFor)}
}

const whereUnreported = "WHERE run_outcome = 'uncertain'"

// Connect adds a runner that takes up to places runs at once. busyWith has the
// dispatches that it is still running from an earlier connection.
func (s *Scheduler) Connect(places int, busyWith []string) (*Runner, error) {
	if err := s.gate.CheckOn(); err != nil {
		return nil, err
	}
	if places < 0 || places > MaxRunning || len(busyWith) > 2*MaxRunning {
		return nil, refusal.InvalidRequest.Errorf("a runner takes 1 to %d runs at once", MaxRunning)
	}
	r := &Runner{s: s, places: cmp.Or(places, DefaultRunning), wake: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	unreported, err := s.read(whereUnreported)
	if err != nil {
		return nil, err
	}
	for _, t := range unreported {
		if slices.Contains(busyWith, t.LastRun.ID) {
			s.running[t.LastRun.ID] = run{runner: r, task: t}
		}
	}
	s.runners[r] = true
	return r, nil
}

// Close disconnects the runner. What it has not reported is now uncertain.
func (r *Runner) Close() {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runners, r)
	for id, active := range s.running {
		if active.runner != r {
			continue
		}
		delete(s.running, id)
		s.abandon(active.task)
		// If it is the service that leaves, the run goes on and is reported after the restart.
		if s.stopping() == nil {
			_ = s.core.Log.Record(audit.Event{
				Kind: audit.KindDispatch, Action: "disconnect", Verdict: audit.Uncertain, Effect: true,
				Group: active.task.Group.Folder, Subject: active.task.ID, Ref: id,
				Reason: "the runner left before it reported",
			})
		}
	}
	s.wakeRunners()
}

func (s *Scheduler) wakeRunners() {
	for r := range s.runners {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// Next waits until tasks are due and the runner has places for them. Their
// advance is durable and published when it returns. It fails only if ctx ends.
func (r *Runner) Next(ctx context.Context) ([]Dispatch, error) {
	for failing := false; ctx.Err() == nil; {
		dispatches, nextDue, err := r.takeDue(ctx)
		if len(dispatches) > 0 {
			return dispatches, nil
		}
		if err != nil && ctx.Err() == nil {
			if !failing {
				r.s.core.Logger.Error("due tasks cannot be dispatched", "error", err)
			}
			nextDue = time.Now().Add(retryDelay)
		}
		failing = err != nil
		r.wait(ctx, nextDue)
	}
	return nil, ctx.Err()
}

// wait returns when something changes or the wall clock reaches until, if set.
func (r *Runner) wait(ctx context.Context, until time.Time) {
	for until.IsZero() || time.Until(until) > 0 {
		var check <-chan time.Time
		if !until.IsZero() {
			check = time.After(min(time.Until(until), clockCheckInterval))
		}
		select {
		case <-check:
		case <-r.wake:
			return
		case <-ctx.Done():
			return
		}
	}
}

// takeDue picks the due tasks and advances them, all under s.mu, so a task that
// was cancelled or paused before is not among them.
func (r *Runner) takeDue(ctx context.Context) (dispatches []Dispatch, nextDue time.Time, err error) {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	free := r.places
	for _, active := range s.running {
		if active.runner == r {
			free--
		}
	}
	if free <= 0 || s.core.Pause.Check() != nil {
		return nil, time.Time{}, nil
	}
	var ids []string
	err = s.core.DB.Read(func(tx *state.Tx) (err error) {
		ids, nextDue, err = r.pickDue(tx, free)
		return err
	})
	if err != nil || len(ids) == 0 {
		return nil, nextDue, err
	}
	err = s.transact(func(b *batch) (err error) {
		if dispatches, err = b.dispatchAll(ids); err != nil {
			return err
		}
		return ctx.Err() // a runner that has left must not use up a due time
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	for _, d := range dispatches {
		s.running[d.ID] = run{runner: r, task: d.Task}
		s.dispatched++
		s.lastServed[d.Task.Group.ID] = s.dispatched
	}
	return dispatches, nextDue, nil
}

// Dispatch is one due task, with all that was decided when it was handed out.
type Dispatch struct {
	ID           string
	ScheduledFor string
	Zone         string
	Task         *Task
	Env          map[string]string
}

func (b *batch) dispatchAll(ids []string) (dispatches []Dispatch, err error) {
	// The owner may have paused while this batch waited for the database.
	if err := b.core.Pause.Check(); err != nil { // check: no-dispatch-while-paused
		return nil, err
	}
	for _, id := range ids {
		d, err := b.dispatch(id)
		if err != nil {
			return nil, err
		}
		if d != nil {
			dispatches = append(dispatches, *d)
		}
	}
	return dispatches, nil
}

// dispatch advances a task past its due time. It returns nil for one that may no longer run.
func (b *batch) dispatch(id string) (*Dispatch, error) {
	tasks, err := find(b.Tx, "WHERE t.id = ? AND due_at <= ?", id, b.now.UnixMilli())
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	t := tasks[0]
	// The registry learns of a removal before the database does.
	g := b.core.Groups.ByFolder(t.Group.Folder)
	if g == nil || g.ID != t.Group.ID {
		return nil, nil
	}
	zones, err := b.zones()
	if err != nil {
		return nil, err
	}
	parsed, unreadable := t.schedule(zones.Owner)
	if unreadable != nil {
		return nil, b.findHeld(b.Tx)
	}
	if isDue, err := b.skipForgotten(t, parsed, zones); err != nil || !isDue { // check: restore-skips-due-times
		return nil, err
	}
	due := t.advance(parsed, zones, b.now)
	d := &Dispatch{ID: rand.Text(), ScheduledFor: schedule.Format(due), Zone: parsed.Zone(zones).String(), Task: t}
	t.Group, t.LastRun = g, Run{ID: d.ID, Outcome: Unreported}
	b.advanced = true
	if err := b.save(t); err != nil { // check: advance-stored-before-dispatch
		return nil, err
	}
	if err := b.addRun(d, due); err != nil {
		return nil, err
	}
	t.lowerToAuthors(b.core.Groups) // check: author-tier-as-it-stands
	reason := "due " + d.ScheduledFor + " in " + d.Zone
	b.addEffect(t, audit.Event{Kind: audit.KindDispatch, Action: "dispatch", Ref: d.ID, Reason: reason})
	return d, d.fillEnv()
}

// advance uses up the task's due time, and returns it. A run that the owner
// asked for leaves the schedule as it is, unless that is due too.
func (t *Task) advance(parsed schedule.Schedule, zones schedule.Zones, now time.Time) time.Time {
	requestedAt, due := t.requestedAt, t.activeDue()
	t.requestedAt = time.Time{}
	if due.IsZero() || due.After(now) {
		return requestedAt
	}
	t.spentUntil = due
	if parsed.Recurs() {
		t.setDue(parsed.Next(due, now, zones))
	} else {
		// A precheck compares next_run with scheduledFor, so it is kept.
		t.Status, t.NextRun = Completed, schedule.Format(due)
	}
	return due
}

func (d *Dispatch) fillEnv() error {
	occurrence := struct {
		Version      int    `json:"schema_version,omitzero"`
		TaskID       string `json:"taskId"`
		ScheduledFor string `json:"scheduledFor"`
		Zone         string `json:"timezone,omitzero"`
	}{TaskID: d.Task.ID, ScheduledFor: d.ScheduledFor}
	encodedOccurrence, occurrenceErr := json.Marshal(occurrence)
	occurrence.Version, occurrence.Zone = 1, d.Zone
	encodedDispatch, dispatchErr := json.Marshal(occurrence)
	d.Env = map[string]string{
		ipc.OccurrenceVariable: string(encodedOccurrence),
		ipc.DispatchVariable:   string(encodedDispatch),
		ipc.ChatVariable:       d.Task.Group.JID,
		ipc.FolderVariable:     d.Task.Group.Folder,
		ipc.MainVariable:       "0",
	}
	if d.Task.Group.Tier == group.Main {
		d.Env[ipc.MainVariable] = "1"
	}
	return errors.Join(occurrenceErr, dispatchErr)
}
