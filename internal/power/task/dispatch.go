package task

import (
	"crypto/rand"
	"database/sql"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const maxDetailBytes = 1024

// Dispatch is one due task, with all that was decided when it was handed out.
type Dispatch struct {
	ID           string
	ScheduledFor string
	Zone         string
	Task         *Task
	Env          map[string]string
}

func (b *batch) dispatchAll(ids []string) (dispatches []Dispatch, err error) {
	if b.core.Pause.Check() != nil {
		return nil, nil // the owner paused while this batch waited for the database
	}
	for _, id := range ids {
		d, err := b.dispatch(id)
		if err != nil {
			return nil, err
		}
		if d != nil {
			dispatches = append(dispatches, *d)
		}
	}
	return dispatches, nil
}

// dispatch advances a task past its due time. It returns nil for one that may no longer run.
func (b *batch) dispatch(id string) (*Dispatch, error) {
	tasks, err := find(b.Tx, "WHERE t.id = ? AND due_at <= ?", id, b.now.UnixMilli())
	if err != nil || len(tasks) == 0 {
		return nil, err
	}
	t := tasks[0]
	// The registry learns of a removal before the database does.
	owner := b.core.Groups.ByFolder(t.Owner.Folder)
	if owner == nil || owner.ID != t.Owner.ID {
		return nil, nil
	}
	zones, err := b.zones()
	if err != nil {
		return nil, err
	}
	parsed, unreadable := t.schedule(zones.Owner)
	if unreadable != nil {
		return nil, b.findHeld(b.Tx)
	}
	due := t.due()
	d := &Dispatch{ID: rand.Text(), ScheduledFor: schedule.Format(due), Zone: parsed.Zone(zones).String(), Task: t}
	t.Owner, t.spentUntil, t.LastRun = owner, due, Run{ID: d.ID, Outcome: Unreported}
	if parsed.Recurs() {
		t.setDue(parsed.Next(due, b.now, zones))
	} else {
		// A precheck compares next_run with scheduledFor, so it is kept.
		t.Status, t.NextRun = Completed, d.ScheduledFor
	}
	if err := b.save(t); err != nil {
		return nil, err
	}
	t.lowerToAuthors(b.core.Groups)
	reason := "due " + d.ScheduledFor + " in " + d.Zone
	b.addEffect(t, audit.Event{Kind: audit.KindDispatch, Action: "dispatch", Ref: d.ID, Reason: reason})
	return d, d.fillEnv()
}

func (d *Dispatch) fillEnv() error {
	type occurrence struct {
		TaskID       string `json:"taskId"`
		ScheduledFor string `json:"scheduledFor"`
	}
	due := occurrence{d.Task.ID, d.ScheduledFor}
	encodedOccurrence, err := json.Marshal(due)
	if err != nil {
		return err
	}
	encodedDispatch, err := json.Marshal(struct {
		Version int `json:"schema_version"`
		occurrence
		Zone string `json:"timezone"`
	}{1, due, d.Zone})
	d.Env = map[string]string{
		ipc.OccurrenceVariable: string(encodedOccurrence),
		ipc.DispatchVariable:   string(encodedDispatch),
		ipc.ChatVariable:       d.Task.Owner.JID,
		ipc.FolderVariable:     d.Task.Owner.Folder,
		ipc.MainVariable:       "0",
	}
	if d.Task.Owner.Tier == group.Main {
		d.Env[ipc.MainVariable] = "1"
	}
	return err
}

// Report records how a dispatched run ended, and frees its runner's place. The
// first report stands.
func (s *Scheduler) Report(dispatchID string, succeeded bool, detail string) error {
	report := Run{ID: dispatchID, Outcome: RunFailed, Detail: printable.Cut(detail, maxDetailBytes)}
	if succeeded {
		report.Outcome = Succeeded
	}
	event := audit.Event{
		Kind: audit.KindDispatch, Action: string(report.Outcome), Verdict: audit.Done, Ref: dispatchID, Reason: report.Detail,
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	active, running := s.running[dispatchID]
	// The run is over even if that cannot be stored, and then shows as uncertain.
	delete(s.running, dispatchID)
	defer s.wakeRunners()
	return s.transact(func(b *batch) error {
		tasks, err := find(b.Tx, "WHERE run_id = ?", dispatchID)
		switch {
		case err != nil:
			return err
		case len(tasks) == 0 && running:
			b.addEffect(active.task, event) // it was cancelled while it ran
			return nil
		case len(tasks) == 0:
			return refusal.TaskNotFound.Errorf("dispatch %.64q is not the last run of any task", dispatchID)
		case tasks[0].LastRun.Outcome != Unreported:
			return nil
		}
		t := tasks[0]
		t.LastRun = report
		if t.Status == Completed {
			t.expiresAt = sql.NullInt64{Int64: b.now.Add(KeepCompleted).UnixMilli(), Valid: true}
		}
		b.addEffect(t, event)
		return b.writeRow(t)
	})
}
