package task

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Limits on what is stored. Bytes are those of the tasks' snapshot records.
const (
	MaxGroupTasks = 2000
	MaxGroupBytes = 8 << 20
	MaxTotalBytes = 128 << 20
)

// batch is the changes that share one log sync, one commit and one publication.
type batch struct {
	*state.Tx
	*Scheduler
	now time.Time

	events  []audit.Event
	callers map[string]bool
	// onCommit has what changes in memory only if the commit succeeds.
	onCommit []func()
}

// transact is the one way in which tasks change: work decides and writes, its
// effects are made durable in the event log, then in the database, and then
// shown in the snapshots. The caller holds the turn.
func (s *Scheduler) transact(work func(*batch) error) error {
	if err := s.core.Stores.Verify(); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	defer s.views.Revert()
	b := &batch{Scheduler: s, callers: map[string]bool{}}
	err := s.core.DB.Change(func(tx *state.Tx) ([]audit.Event, error) {
		b.Tx, b.now = tx, time.Now()
		for _, receipt := range s.ledger.unstored {
			if err := s.ledger.store(tx, receipt); err != nil {
				return nil, err
			}
		}
		if err := work(b); err != nil {
			return nil, err
		}
		return b.events, b.noteClock()
	})
	if err != nil {
		return err
	}
	clear(s.ledger.unstored)
	for _, change := range b.onCommit {
		change()
	}
	s.publishFor(b.callers)
	return nil
}

func (s *Scheduler) publishFor(callers map[string]bool) {
	if s.views == nil {
		return
	}
	for folder := range callers {
		if g := s.core.Groups.ByFolder(folder); g != nil {
			s.views.Touch(g)
		}
	}
	s.publish()
}

func (b *batch) hasEffect() bool {
	return slices.ContainsFunc(b.events, func(e audit.Event) bool { return e.Effect })
}

// intend adds the record of an effect on t.
func (b *batch) intend(t *Task, event audit.Event) {
	event.Effect, event.Group, event.JID, event.Subject = true, t.Owner.Folder, t.Owner.JID, t.ID
	b.events = append(b.events, event)
}

// admit refuses a task that its group or the host has no room for. One that
// does not grow is always admitted.
func (b *batch) admit(t *Task, row snapshot.Row) error {
	if row.Size() <= t.size {
		return nil
	}
	tasks, bytes, totalBytes := b.views.Usage(t.Owner.Folder)
	switch more := row.Size() - t.size; {
	case t.size == 0 && tasks >= MaxGroupTasks:
		return refusal.TaskLimit.Errorf("%s has %d tasks, which is the limit", t.Owner.Folder, tasks)
	case bytes+more > MaxGroupBytes:
		return refusal.TaskLimit.Errorf("the tasks of %s would take more than %d bytes", t.Owner.Folder, MaxGroupBytes)
	case totalBytes+more > MaxTotalBytes:
		return refusal.TaskLimit.Errorf("the tasks of all groups would take more than %d bytes", MaxTotalBytes)
	}
	return nil
}

// saveChecked is save for a task whose text someone has just given.
func (b *batch) saveChecked(t *Task) error {
	row, err := b.vet(t)
	if err != nil {
		return err
	}
	return b.saveRow(t, row)
}

func (b *batch) vet(t *Task) (row snapshot.Row, err error) {
	if err = t.check(); err == nil {
		row, err = t.row()
	}
	if err != nil {
		return row, err
	}
	return row, b.admit(t, row)
}

// save stores a new or changed task.
func (b *batch) save(t *Task) error {
	row, err := t.row()
	if err != nil {
		return err
	}
	return b.saveRow(t, row)
}

func (b *batch) saveRow(t *Task, row snapshot.Row) error {
	if err := b.store(t); err != nil {
		return err
	}
	if t.size == 0 {
		b.views.Add(t.Owner, row)
	} else {
		b.views.Replace(t.Owner, row)
	}
	t.size = row.Size()
	return nil
}

func (b *batch) delete(t *Task) error {
	if _, err := b.Exec("DELETE FROM tasks WHERE id = ?", t.ID); err != nil {
		return err
	}
	b.views.Remove(t.Owner, t.ID)
	return nil
}
