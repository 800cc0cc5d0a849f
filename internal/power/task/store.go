package task

import (
	"database/sql"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A task is read with its group's row, which is the truth inside a transaction:
// the registry learns of a change only after its commit.
const selectTasks = `SELECT t.id, g.id, g.folder, g.jid, g.tier, prompt, script, schedule_type, schedule_value, timezone,
	context_mode, status, next_run, continuation, author_tier, authors, spent_until, expires_at, run_id, run_outcome, run_detail
	FROM tasks t CROSS JOIN groups g ON g.id = t.group_id `

// eachTask visits the tasks that the constant clause selects.
func eachTask(tx *state.Tx, visit func(*Task) error, clause string, args ...any) error {
	return tx.Each(func(scan state.Scan) error {
		t := &Task{Owner: &group.Group{}}
		var tier, authorTier, authors string
		var spentUntil int64
		var expiresAt sql.NullInt64
		var runID sql.NullString
		err := scan(&t.ID, &t.Owner.ID, &t.Owner.Folder, &t.Owner.JID, &tier, &t.Prompt, &t.Script, &t.Type, &t.Value, &t.Zone,
			&t.Context, &t.Status, &t.NextRun, &t.Continuation, &authorTier, &authors, &spentUntil, &expiresAt,
			&runID, &t.LastRun.Outcome, &t.LastRun.Detail)
		if err != nil {
			return err
		}
		// What is not a tier parses as the lowest.
		t.Owner.Tier, _ = group.ParseTier(tier)
		t.AuthorTier, _ = group.ParseTier(authorTier)
		t.authors, t.spentUntil, t.LastRun.ID = strings.Fields(authors), time.UnixMilli(spentUntil).UTC(), runID.String
		if expiresAt.Valid {
			t.expiresAt = time.UnixMilli(expiresAt.Int64)
		}
		return visit(t)
	}, selectTasks+clause, args...)
}

// find returns the selected tasks, ready to be changed and saved.
func (b *batch) find(clause string, args ...any) (tasks []*Task, err error) {
	err = eachTask(b.Tx, func(t *Task) error {
		row, err := t.row()
		t.size, tasks = row.Size(), append(tasks, t)
		return err
	}, clause, args...)
	return tasks, err
}

// get returns the task with that id.
func (b *batch) get(id string) (*Task, error) {
	if !isName(id) {
		return nil, errTaskID
	}
	tasks, err := b.find("WHERE t.id = ?", id)
	if err != nil {
		return nil, err
	}
	if len(tasks) == 0 {
		return nil, refusal.TaskNotFound.Errorf("no task has the id %q", id)
	}
	return tasks[0], nil
}

// checkVacant refuses an id that any group's task has.
func (b *batch) checkVacant(id string) error {
	_, taken, err := state.Value[int64](b.Tx, "SELECT 1 FROM tasks WHERE id = ?", id)
	if taken {
		return refusal.TaskExists.Errorf("a task with the id %q exists", id)
	}
	return err
}

const (
	insertTask = `INSERT INTO tasks (prompt, script, schedule_type, schedule_value, timezone, status, next_run, due_at, expires_at,
		spent_until, author_tier, authors, run_id, run_outcome, run_detail, id, group_id, context_mode, continuation)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	updateTask = `UPDATE tasks SET prompt = ?, script = ?, schedule_type = ?, schedule_value = ?, timezone = ?, status = ?,
		next_run = ?, due_at = ?, expires_at = ?, spent_until = ?, author_tier = ?, authors = ?, run_id = ?, run_outcome = ?,
		run_detail = ? WHERE id = ?`
)

// store writes the task's row in the database, and leaves the snapshots alone.
func (b *batch) store(t *Task) (err error) {
	var dueAt time.Time
	if t.Status == Active {
		dueAt = t.due()
	}
	values := []any{
		t.Prompt, t.Script, t.Type, t.Value, t.Zone, string(t.Status), t.NextRun, millisOrNull(dueAt), millisOrNull(t.expiresAt),
		t.spentUntil.UnixMilli(), t.AuthorTier.String(), strings.Join(t.authors, " "),
		sql.NullString{String: t.LastRun.ID, Valid: t.LastRun.ID != ""}, string(t.LastRun.Outcome), t.LastRun.Detail, t.ID,
	}
	if t.size == 0 {
		_, err = b.Exec(insertTask, append(values, int64(t.Owner.ID), t.Context, t.Continuation)...)
	} else {
		_, err = b.Exec(updateTask, values...)
	}
	return err
}

func millisOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}
