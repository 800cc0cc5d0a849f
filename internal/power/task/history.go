package task

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Limits on a task's history.
const (
	KeptRuns = 10
	// MaxOutputBytes is how much of the end of a run's output is kept.
	MaxOutputBytes = 2048
	maxDetailBytes = 1024
)

// PastRun is one entry of a task's history.
type PastRun struct {
	Run
	ScheduledFor time.Time
	// StartedAt is the dispatch, and EndedAt the report. Either is zero if it is not known.
	StartedAt, EndedAt time.Time
	// Output is the end of what the run printed. It is an agent's text.
	Output string
}

// History returns a task's latest runs, newest first, to its own group or to main.
// It leaves out each Detail, since a runner's errors can name the host's files.
func (s *Scheduler) History(folder, id string) ([]PastRun, error) {
	call := s.gate.Begin(gate.Request{Folder: folder}, "history")
	call.Event.Subject = id
	return gate.Read(call, func() ([]PastRun, error) {
		t, runs, err := s.Show(id)
		if err != nil {
			return nil, err
		}
		for i := range runs {
			runs[i].Detail = "" // check: detail-only-for-owner
		}
		return runs, t.checkAccess(call.Caller) // check: history-only-for-own-group
	})
}

// Show returns any group's task for the owner, with its latest runs, newest first.
func (s *Scheduler) Show(id string) (t *Task, runs []PastRun, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.core.DB.Read(func(tx *state.Tx) error {
		if t, err = get(tx, id); err != nil {
			return err
		}
		s.describe(t)
		return tx.Each(func(scan state.Scan) error {
			var r PastRun
			var due, started, ended sql.NullInt64
			err := scan(&r.ID, &r.Outcome, &r.Detail, &r.Output, &due, &started, &ended)
			r.ScheduledFor, r.StartedAt, r.EndedAt = instantOf(due), instantOf(started), instantOf(ended)
			if r.ID == t.LastRun.ID {
				r.Outcome = t.LastRun.Outcome // which may be Running
			}
			runs = append(runs, r)
			return err
		}, `SELECT dispatch_id, outcome, detail, output, scheduled_for, started_at, ended_at FROM task_runs
			WHERE task_seq = ? ORDER BY seq DESC`, t.seq)
	})
	return t, runs, err
}

// addRun enters a dispatch in its task's history, and drops the oldest entry if there are too many.
func (b *batch) addRun(d *Dispatch, due time.Time) error {
	_, err := b.Exec(`INSERT INTO task_runs (task_seq, dispatch_id, scheduled_for, timezone, started_at, outcome)
		VALUES (?, ?, ?, ?, ?, ?)`, d.Task.seq, d.ID, due.UnixMilli(), d.Zone, b.now.UnixMilli(), Unreported)
	if err != nil {
		return err
	}
	_, err = b.Exec(`DELETE FROM task_runs WHERE seq IN
		(SELECT seq FROM task_runs WHERE task_seq = ? ORDER BY seq DESC LIMIT -1 OFFSET ?)`, d.Task.seq, KeptRuns)
	return err
}

// Report records how a dispatched run ended, and frees its runner's place. The
// first report stands.
func (s *Scheduler) Report(dispatchID string, succeeded bool, detail, output string) error {
	report := Run{ID: dispatchID, Outcome: RunFailed, Detail: printable.Cut(detail, maxDetailBytes)}
	if succeeded {
		report.Outcome = Succeeded
	}
	event := audit.Event{
		Kind: audit.KindDispatch, Action: string(report.Outcome), Verdict: audit.Done, Ref: dispatchID,
		Reason: report.Detail,
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	active, running := s.running[dispatchID]
	// The run is over even if that cannot be stored, and then shows as uncertain.
	delete(s.running, dispatchID)
	delete(s.abandoned, dispatchID)
	defer s.wakeRunners()
	var ran *Task // set by the first report only
	err := s.transact(func(b *batch) error {
		tasks, err := find(b.Tx, "WHERE run_id = ?", dispatchID)
		switch {
		case err != nil:
			return err
		case len(tasks) == 0 && running:
			b.addEffect(active.task, event) // it was cancelled while it ran
		case len(tasks) == 0:
			return refusal.TaskNotFound.Errorf("dispatch %.64q is not the last run of any task", dispatchID)
		case tasks[0].LastRun.Outcome == Unreported:
			ran = tasks[0]
			b.addEffect(ran, event)
			return b.endRun(ran, report, output)
		}
		return nil
	})
	if err == nil && ran != nil && !succeeded {
		s.core.Notices.Post(notice.Message{
			Kind: notice.FailedTask, Folder: ran.Group.Folder, Ref: dispatchID,
			Text: fmt.Sprintf("The task %s of %s failed: %s",
				printable.Quote(ran.ID), ran.Group.Folder, printable.Quote(report.Detail)),
		})
	}
	return err
}

func (b *batch) endRun(t *Task, report Run, output string) error {
	output = strings.ToValidUTF8(output[max(0, len(output)-MaxOutputBytes):], "") // check: output-is-bounded
	_, err := b.Exec(`UPDATE task_runs SET outcome = ?, detail = ?, output = ?, ended_at = ?
		WHERE task_seq = ? AND dispatch_id = ?`,
		report.Outcome, report.Detail, output, b.now.UnixMilli(), t.seq, report.ID)
	if err != nil {
		return err
	}
	_, err = b.Exec(`UPDATE tasks SET run_outcome = ?, run_detail = ?,
		expires_at = iif(status = 'completed' AND requested_at IS NULL, ?, NULL) WHERE seq = ?`,
		report.Outcome, report.Detail, b.now.Add(KeepCompleted).UnixMilli(), t.seq)
	return err
}
