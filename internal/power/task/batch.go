package task

import (
	"slices"
	"sync"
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

	events []audit.Event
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
	b := &batch{Scheduler: s}
	if err := b.commit(work); err != nil {
		return err
	}
	for _, change := range b.onCommit {
		change()
	}
	s.publish()
	return nil
}

func (b *batch) commit(work func(*batch) error) error {
	var drafting sync.WaitGroup
	defer drafting.Wait()
	decided := false
	err := b.core.DB.Write(func(tx *state.Tx) error {
		b.Tx, b.now = tx, time.Now()
		if err := work(b); err != nil {
			return err
		}
		if err := b.noteClock(); err != nil {
			return err
		}
		if decided = true; b.core.Settings.TasksEnabled {
			drafting.Go(b.views.Prepare) // during the two syncs
		}
		return b.record()
	})
	if err != nil && decided {
		for _, event := range b.events {
			if event.Effect {
				_ = b.core.Log.Refuse(event, err)
			}
		}
	}
	return err
}

func (b *batch) record() error {
	if len(b.events) == 0 {
		return nil
	}
	err := b.core.Log.Record(b.events...)
	if !b.hasEffect() {
		return nil // a refusal or a repeat stands even if it cannot be recorded
	}
	if err != nil {
		return err
	}
	return b.core.Log.Sync()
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

// isVerdict tells a refusal of one request from a fault that ends the batch.
func isVerdict(err error) bool {
	code := refusal.CodeOf(err)
	return code != refusal.Storage && code != refusal.Internal
}
