package task

import (
	"cmp"
	"context"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// How many runs one runner takes at once.
const (
	DefaultRunning = 4
	MaxRunning     = 256
)

const (
	// Timers stand still while the machine sleeps and ignore the clock being
	// set, so a waiting runner looks at the wall clock this often.
	clockCheckEvery = 2 * time.Second
	retryFaultAfter = 5 * time.Second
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

// Connect adds a runner that takes so many runs at once, and is still busy with
// those dispatches from an earlier connection.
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
	var resumed []*Task
	err := s.core.DB.Read(func(tx *state.Tx) (err error) {
		for _, id := range busyWith {
			err = cmp.Or(err, eachTask(tx, func(t *Task) error {
				resumed = append(resumed, t)
				return nil
			}, "WHERE run_id = ? AND run_outcome = 'uncertain'", id))
		}
		return cmp.Or(err, s.loadZones(tx))
	})
	if err != nil {
		return nil, err
	}
	for _, t := range resumed {
		s.running[t.LastRun.ID] = run{runner: r, task: t}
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
	for id, held := range s.running {
		if held.runner == r {
			delete(s.running, id)
			_ = s.core.Log.Record(audit.Event{
				Kind: audit.KindDispatch, Action: "disconnect", Verdict: audit.Uncertain, Effect: true,
				Group: held.task.Owner.Folder, Subject: held.task.ID, Ref: id, Reason: "the runner left before it reported",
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
		dispatches, nextDue, err := r.claim(ctx)
		if len(dispatches) > 0 {
			return dispatches, nil
		}
		if err != nil && ctx.Err() == nil {
			if !failing {
				r.s.core.Logger.Error("due tasks cannot be dispatched", "error", err)
			}
			nextDue = time.Now().Add(retryFaultAfter)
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
			check = time.After(min(time.Until(until), clockCheckEvery))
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

// claim decides in one turn which tasks are due, in which zone, and advances
// them. A task that was cancelled or paused before that turn is not among them.
func (r *Runner) claim(ctx context.Context) (dispatches []Dispatch, nextDue time.Time, err error) {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	free := r.places
	for _, held := range s.running {
		if held.runner == r {
			free--
		}
	}
	if free <= 0 || s.core.Pause.Check() != nil {
		return nil, time.Time{}, nil
	}
	ids, nextDue, err := s.due(free)
	if err != nil || len(ids) == 0 {
		return nil, nextDue, err
	}
	err = s.transact(func(b *batch) error {
		if err := s.core.Pause.Check(); err != nil {
			return err
		}
		for _, id := range ids {
			// Its group may have been removed, or the clock set back.
			tasks, err := b.find("WHERE t.id = ? AND due_at <= ?", id, b.now.UnixMilli())
			if err != nil {
				return err
			}
			for _, t := range tasks {
				owner := s.core.Groups.ByFolder(t.Owner.Folder)
				if owner == nil || owner.ID != t.Owner.ID {
					continue
				}
				t.Owner = owner
				d, err := b.dispatch(t)
				if err != nil {
					return err
				}
				dispatches = append(dispatches, d)
			}
		}
		return ctx.Err() // a runner that has left must not use up a due time
	})
	if err != nil {
		return nil, time.Time{}, err
	}
	for _, d := range dispatches {
		s.running[d.ID] = run{runner: r, task: d.Task}
		s.dispatched++
		s.lastServed[d.Task.Owner.ID] = s.dispatched
	}
	return dispatches, nextDue, nil
}
