package task

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/audit"
	"github.com/host-authority/host-authority/internal/refusal"
	"github.com/host-authority/host-authority/internal/state"
	"github.com/host-authority/host-authority/internal/task/snapshot"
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
	// The snapshots change only once the commit has succeeded.
	edits     []func()
	growth    map[string]snapshot.Usage // by folder
	allGrowth int
}

// transact is the one way in which tasks change: work decides and writes, its
// effects are made durable in the event log, then in the database, and then
// shown in the snapshots. The caller holds the turn.
func (s *Scheduler) transact(work func(*batch) error) error {
	b := &batch{Scheduler: s, growth: map[string]snapshot.Usage{}}
	if err := s.core.Stores.Verify(); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	recorded := false
	err := s.core.DB.Write(func(tx *state.Tx) error {
		b.Tx, b.now = tx, time.Now()
		if err := work(b); err != nil {
			return err
		}
		recorded = true
		return b.record()
	})
	if err != nil && recorded {
		for _, event := range b.events {
			if event.Effect {
				_ = s.core.Log.Refuse(event, err)
			}
		}
	}
	if err != nil {
		return err
	}
	for _, edit := range b.edits {
		edit()
	}
	s.publish()
	return nil
}

func (b *batch) record() error {
	if len(b.events) == 0 {
		return nil
	}
	err := b.core.Log.Record(b.events...)
	if !slices.ContainsFunc(b.events, func(e audit.Event) bool { return e.Effect }) {
		return nil // a refusal or a repeat stands even if it cannot be recorded
	}
	if err != nil {
		return err
	}
	return b.core.Log.Sync()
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
	own, all := b.views.Usage(t.Owner.Folder)
	own = own.Plus(b.growth[t.Owner.Folder])
	switch more := row.Size() - t.size; {
	case t.size == 0 && own.Tasks >= MaxGroupTasks:
		return refusal.TaskLimit.Errorf("%s has %d tasks, which is the limit", t.Owner.Folder, own.Tasks)
	case own.Bytes+more > MaxGroupBytes:
		return refusal.TaskLimit.Errorf("the tasks of %s would take more than %d bytes", t.Owner.Folder, MaxGroupBytes)
	case all.Bytes+b.allGrowth+more > MaxTotalBytes:
		return refusal.TaskLimit.Errorf("the tasks of all groups would take more than %d bytes", MaxTotalBytes)
	}
	return nil
}

func (b *batch) grow(t *Task, by snapshot.Usage) {
	b.growth[t.Owner.Folder] = b.growth[t.Owner.Folder].Plus(by)
	b.allGrowth += by.Bytes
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
	growth, edit := snapshot.Usage{Bytes: row.Size() - t.size}, b.views.Replace
	if t.size == 0 {
		growth.Tasks, edit = 1, b.views.Add
	}
	b.grow(t, growth)
	b.edits = append(b.edits, func() { edit(t.Owner, row) })
	t.size = row.Size()
	return nil
}

func (b *batch) delete(t *Task) error {
	if _, err := b.Exec("DELETE FROM tasks WHERE id = ?", t.ID); err != nil {
		return err
	}
	b.grow(t, snapshot.Usage{Tasks: -1, Bytes: -t.size})
	b.edits = append(b.edits, func() { b.views.Remove(t.Owner, t.ID) })
	return nil
}

// isVerdict tells a refusal of one request from a fault that ends the batch.
func isVerdict(err error) bool {
	code := refusal.CodeOf(err)
	return code != refusal.Storage && code != refusal.Internal
}
