package task

import (
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// A restore of the stores pauses each one-time task that had fallen due, and
// counts its due time as spent. This file has what follows from that.

// resumed follows the end of a pause, which after a restore may have paused more tasks.
func (s *Scheduler) resumed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.core.DB.Restore().At.IsZero() {
		for _, g := range s.core.Groups.All() {
			s.snapshots.Invalidate(g.Folder)
		}
		s.publish(func(*group.Group) snapshot.Files { return snapshot.Files{Tasks: true} })
	}
	s.wakeRunners()
}

// checkAgentMayResume leaves it to the owner whether a task that a restore paused runs.
func (t *Task) checkAgentMayResume() error {
	if due := t.due(); t.Status == Paused && !due.IsZero() && !due.After(t.spentUntil) && t.Type == schedule.Once {
		return refusal.Denied.Errorf("task %q may have run before a restore, so only the owner can resume it", t.ID)
	}
	return nil
}

// DiagnoseRestored names the tasks that checkAgentMayResume refuses. It reads every task, so Health does not.
func (s *Scheduler) DiagnoseRestored() (found gate.Findings) {
	var ids []string
	_ = s.core.DB.Read(func(tx *state.Tx) (err error) { // Health reports a fault
		ids, err = state.Column[string](tx, `SELECT id FROM tasks WHERE status = 'paused' AND schedule_type = 'once'
			AND unixepoch(next_run, 'subsec') * 1000 <= spent_until`)
		return err
	})
	if len(ids) > 0 {
		found.Add("restored tasks", gate.Warn,
			fmt.Sprintf("one-time tasks that may have run before a restore: %d, such as %q", len(ids), ids[0]),
			"They are paused. Run one with authority tasks resume ID, or drop it with authority tasks cancel ID.")
	}
	return found
}

// skipForgotten moves a recurring task past the due times from before a restore,
// for which it may have run. It reports whether the task is then still due.
func (b *batch) skipForgotten(t *Task, parsed schedule.Schedule, zones schedule.Zones) (isDue bool, err error) {
	due := t.activeDue()
	if due.IsZero() || !parsed.Recurs() || !b.core.DB.PredatesRestore(due) {
		return true, nil
	}
	t.spentUntil = due
	t.setDue(parsed.Next(due, b.core.DB.Restore().At, zones))
	b.advanced = true
	b.addEffect(t, audit.Event{
		Kind: audit.KindTask, Action: "skip", Reason: "due " + schedule.Format(due) + ", before a restore",
	})
	next := earlier(t.activeDue(), t.requestedAt)
	return !next.IsZero() && !next.After(b.now), b.save(t)
}

// mayBeForgotten reports whether the occurrence may have been claimed between a
// backup and its restore. A due time from before the restore that is dispatched
// after it is a one-time task that the owner has resumed.
func (c *claim) mayBeForgotten(t *Task) (bool, error) {
	restoredAt := c.batch.core.DB.Restore().At
	if restoredAt.IsZero() {
		return false, nil
	}
	startedAt, _, err := state.Value[int64](c.batch.Tx,
		"SELECT started_at FROM task_runs WHERE task_seq = ? AND dispatch_id = ?", t.seq, t.LastRun.ID)
	if err != nil || time.UnixMilli(startedAt).Before(restoredAt) { // check: restore-ends-earlier-claims
		return true, err
	}
	if !c.PerDate || t.Type == schedule.Once {
		return false, nil
	}
	date, err := c.batch.dateInLastRun(t, restoredAt)
	return c.answer.Occurrence <= date, err // check: restore-spends-its-date
}
