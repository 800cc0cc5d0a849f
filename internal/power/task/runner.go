package task

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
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
	clockCheckInterval = 2 * time.Second
	retryDelay         = 5 * time.Second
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
	var resumed []*Task
	err := s.core.DB.Read(func(tx *state.Tx) error {
		for _, id := range busyWith {
			tasks, err := find(tx, "WHERE run_id = ? AND run_outcome = 'uncertain'", id)
			if err != nil {
				return err
			}
			resumed = append(resumed, tasks...)
		}
		return nil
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
	for id, active := range s.running {
		if active.runner == r {
			delete(s.running, id)
			_ = s.core.Log.Record(audit.Event{
				Kind: audit.KindDispatch, Action: "disconnect", Verdict: audit.Uncertain, Effect: true,
				Group: active.task.Owner.Folder, Subject: active.task.ID, Ref: id, Reason: "the runner left before it reported",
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

// claim picks the due tasks and advances them, all under s.mu, so a task that
// was cancelled or paused before is not among them.
func (r *Runner) claim(ctx context.Context) (dispatches []Dispatch, nextDue time.Time, err error) {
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
		ids, nextDue, err = s.pickDue(tx, free)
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
		s.lastServed[d.Task.Owner.ID] = s.dispatched
	}
	return dispatches, nextDue, nil
}

// pickDue picks up to limit due tasks that are neither running nor held. Groups
// take turns, so that one's backlog does not delay the others, and each group's
// tasks go longest waiting first. If it picks none, next is the first due time ahead.
func (s *Scheduler) pickDue(tx *state.Tx, limit int) (ids []string, next time.Time, err error) {
	now := time.Now().UnixMilli()
	busy, running := map[string]bool{}, map[group.ID]int{}
	for _, active := range s.running {
		busy[active.task.ID] = true
		running[active.task.Owner.ID]++
	}
	groups, err := state.Column[group.ID](tx, `SELECT id FROM (
		SELECT id, (SELECT min(due_at) FROM tasks WHERE group_id = g.id AND due_at <= ?) AS since FROM groups g
		) WHERE since IS NOT NULL ORDER BY since`, now)
	if err != nil {
		return nil, next, err
	}
	slices.SortStableFunc(groups, func(a, b group.ID) int {
		return cmp.Or(running[a]-running[b], cmp.Compare(s.lastServed[a], s.lastServed[b]))
	})
	var queues [][]string
	for _, id := range groups {
		queue, err := state.Column[string](tx,
			"SELECT id FROM tasks WHERE group_id = ? AND due_at <= ? ORDER BY due_at LIMIT ?",
			id, now, limit+running[id]+len(s.held))
		if err != nil {
			return nil, next, err
		}
		queue = slices.DeleteFunc(queue, func(id string) bool { return busy[id] || s.held[id] != nil })
		if len(queue) > 0 {
			queues = append(queues, queue)
		}
		if len(queues) == limit {
			break
		}
	}
	if len(queues) > 0 {
		return roundRobin(queues, limit), next, nil
	}
	at, found, err := state.Value[int64](tx,
		"SELECT min((SELECT min(due_at) FROM tasks WHERE group_id = g.id AND due_at > ?)) FROM groups g", now)
	if found {
		next = time.UnixMilli(at)
	}
	return nil, next, err
}

// roundRobin takes the head of each queue, round after round.
func roundRobin(queues [][]string, limit int) (taken []string) {
	for len(queues) > 0 && len(taken) < limit {
		first := queues[0]
		taken, queues = append(taken, first[0]), queues[1:]
		if len(first) > 1 {
			queues = append(queues, first[1:])
		}
	}
	return taken
}
