package task

import (
	"database/sql"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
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

const (
	selectTasks = `SELECT t.id, g.id, g.folder, g.jid, prompt, script, schedule_type, schedule_value, timezone,
		context_mode, status, next_run, continuation, author_tier, authors, spent_until,
		coalesce(run_id, ''), run_outcome, run_detail, t.seq, requested_at,
		(SELECT scheduled_for FROM task_runs r WHERE task_seq = t.seq ORDER BY r.seq DESC LIMIT 1)
		FROM tasks t CROSS JOIN groups g ON g.id = t.group_id `
	// A task that is no longer completed, or is to run again, no longer expires.
	saveTask = `INSERT INTO tasks (id, group_id, context_mode, continuation, prompt, script, schedule_type,
		schedule_value, timezone, status, next_run, due_at, spent_until, author_tier, authors, run_id, run_outcome,
		run_detail, requested_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ''), ?, ?, ?)
		ON CONFLICT (id) DO UPDATE SET prompt = ?5, script = ?6, schedule_type = ?7, schedule_value = ?8, timezone = ?9,
		status = ?10, next_run = ?11, due_at = ?12, spent_until = ?13, author_tier = ?14, authors = ?15,
		run_id = excluded.run_id, run_outcome = ?17, run_detail = ?18, requested_at = ?19,
		expires_at = iif(?10 = 'completed' AND ?19 IS NULL, expires_at, NULL)`
)

// find returns the tasks that the constant clause selects. Each Group has only
// its ID, folder and chat, and so the lowest tier.
func find(tx *state.Tx, clause string, args ...any) (tasks []*Task, err error) {
	err = tx.Each(func(scan state.Scan) error {
		t := &Task{Group: &group.Group{}}
		var authorTier, authors string
		var spentUntil int64
		var requestedAt, lastDue sql.NullInt64
		err := scan(&t.ID, &t.Group.ID, &t.Group.Folder, &t.Group.JID, &t.Prompt, &t.Script, &t.Type, &t.Value, &t.Zone,
			&t.Context, &t.Status, &t.NextRun, &t.Continuation, &authorTier, &authors, &spentUntil,
			&t.LastRun.ID, &t.LastRun.Outcome, &t.LastRun.Detail, &t.seq, &requestedAt, &lastDue)
		t.requestedAt, t.lastDue = instantOf(requestedAt), instantOf(lastDue)
		t.AuthorTier, _ = group.ParseTier(authorTier) // what is not a tier parses as the lowest
		t.authors, t.spentUntil, t.storedSize = strings.Fields(authors), time.UnixMilli(spentUntil).UTC(), t.size()
		tasks = append(tasks, t)
		return err
	}, selectTasks+clause, args...)
	return tasks, err
}

// read is find outside a transaction.
func (s *Scheduler) read(clause string, args ...any) (tasks []*Task, err error) {
	err = s.core.DB.Read(func(tx *state.Tx) (err error) {
		tasks, err = find(tx, clause, args...)
		return err
	})
	return tasks, err
}

// get returns the task with that id.
func get(tx *state.Tx, id string) (*Task, error) {
	tasks, err := find(tx, "WHERE t.id = ?", id)
	if err != nil {
		return nil, err
	}
	if len(tasks) == 0 {
		return nil, refusal.TaskNotFound.Errorf("no task has the id %.256q", id)
	}
	return tasks[0], nil
}

// checkStorable refuses a task that someone has just given or edited if it is
// malformed, takes another's id, or grows past what its group or the host may hold.
func (b *batch) checkStorable(t *Task) error {
	if err := t.check(); err != nil {
		return err
	}
	isNew, usage, growth := t.storedSize == 0, b.usage[t.Group.Folder], t.size()-t.storedSize
	_, exists, err := state.Value[int](b.Tx, "SELECT 1 FROM tasks WHERE id = ?", t.ID)
	switch {
	case err != nil || growth <= 0:
		return err
	case isNew && exists: // check: task-id-never-overwritten
		return refusal.TaskExists.Errorf("a task with the id %q exists", t.ID)
	case isNew && usage.Tasks >= MaxGroupTasks:
		return refusal.TaskLimit.Errorf("%s has %d tasks, which is the limit", t.Group.Folder, usage.Tasks)
	case usage.Bytes+growth > MaxGroupBytes:
		return refusal.TaskLimit.Errorf("the tasks of %s would take more than %d bytes", t.Group.Folder, MaxGroupBytes)
	case b.totalBytes+growth > MaxTotalBytes: // check: total-task-bytes-limit
		return refusal.TaskLimit.Errorf("the tasks of all groups would take more than %d bytes", MaxTotalBytes)
	}
	return nil
}

// resize counts a change to t's snapshot record, whose size is 0 while there is none.
func (b *batch) resize(t *Task, size int) {
	usage := b.usage[t.Group.Folder]
	if t.storedSize == 0 {
		usage.Tasks++
	} else if size == 0 {
		usage.Tasks--
	}
	usage.Bytes += size - t.storedSize
	b.totalBytes += size - t.storedSize
	b.usage[t.Group.Folder], t.storedSize = usage, size
}

// save stores a new or changed task. A new one must have passed checkStorable.
func (b *batch) save(t *Task) error {
	dueAt := millisOf(earlier(t.activeDue(), t.requestedAt))
	_, err := b.Exec(saveTask, t.ID, t.Group.ID, t.Context, t.Continuation, t.Prompt, t.Script, t.Type,
		t.Value, t.Zone, t.Status, t.NextRun, dueAt, t.spentUntil.UnixMilli(), t.AuthorTier.String(),
		strings.Join(t.authors, " "), t.LastRun.ID, t.LastRun.Outcome, t.LastRun.Detail, millisOf(t.requestedAt))
	record := t.record().Append(nil)
	b.edits[t.Group.Folder] = append(b.edits[t.Group.Folder], snapshot.Edit{Record: record})
	b.resize(t, len(record))
	return err
}

func (b *batch) delete(t *Task) error {
	_, err := b.Exec("DELETE FROM tasks WHERE id = ?", t.ID)
	edit := snapshot.Edit{Record: t.record().Append(nil), Deleted: true}
	b.edits[t.Group.Folder] = append(b.edits[t.Group.Folder], edit)
	b.resize(t, 0)
	return err
}

// millisOf stores the zero time as null, and instantOf reads it back.
func millisOf(at time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: at.UnixMilli(), Valid: !at.IsZero()}
}

func instantOf(millis sql.NullInt64) time.Time {
	if !millis.Valid {
		return time.Time{}
	}
	return time.UnixMilli(millis.Int64).UTC()
}
