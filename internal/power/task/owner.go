package task

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// List returns the folder's tasks, or all of them if it is empty.
func (s *Scheduler) List(folder string) (tasks []*Task, err error) {
	if folder != "" && s.core.Groups.ByFolder(folder) == nil {
		return nil, refusal.UnknownGroup.Errorf("no group is registered for folder %q", folder)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.core.DB.Read(func(tx *state.Tx) error {
		return eachTask(tx, func(t *Task) error {
			if _, running := s.running[t.LastRun.ID]; running {
				t.LastRun.Outcome = Running
			}
			s.discountAuthors(t)
			tasks = append(tasks, t)
			return nil
		}, "WHERE ?1 IN ('', g.folder) ORDER BY g.folder, seq", folder)
	})
	return tasks, err
}

// Remove cancels any group's task for the owner.
func (s *Scheduler) Remove(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transact(func(b *batch) error {
		t, err := b.get(id)
		if err != nil {
			return err
		}
		b.intend(t, audit.Event{Kind: audit.KindTask, Action: string(Cancel), By: audit.ByOwner})
		return b.delete(t)
	})
}

// Summary is the scheduler at a glance.
type Summary struct {
	Stored int
	// Due counts the active tasks whose time has come, and DueSince is the
	// earliest of those times, or zero.
	Due      int
	DueSince time.Time
	Runners  int
	Running  int
	// Uncertain counts the tasks whose last dispatch was never reported.
	Uncertain int
}

// Summary reads only indexes, so it suits a metrics scrape.
func (s *Scheduler) Summary() (summary Summary, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	summary.Runners, summary.Running = len(s.runners), len(s.running)
	err = s.core.DB.Read(func(tx *state.Tx) error {
		var since int64
		err := tx.Each(func(scan state.Scan) error { return scan(&summary.Stored, &summary.Due, &since) },
			"SELECT (SELECT count(*) FROM tasks), count(*), coalesce(min(due_at), 0) FROM tasks WHERE due_at <= ?", time.Now().UnixMilli())
		if summary.Due > 0 {
			summary.DueSince = time.UnixMilli(since)
		}
		if err != nil {
			return err
		}
		unreported, err := state.Column[string](tx, "SELECT run_id FROM tasks WHERE run_outcome = 'uncertain'")
		for _, id := range unreported {
			if _, running := s.running[id]; !running {
				summary.Uncertain++
			}
		}
		return err
	})
	return summary, err
}
