package task

import (
	"crypto/rand"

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

// dispatch advances a due task past its due time.
func (b *batch) dispatch(t *Task) (Dispatch, error) {
	parsed, err := t.schedule()
	if err != nil {
		return Dispatch{}, err
	}
	due := t.due()
	d := Dispatch{ID: rand.Text(), ScheduledFor: schedule.Format(due), Zone: parsed.Zone(b.zonesInForce).String(), Task: t}
	t.spentUntil, t.LastRun = due, Run{ID: d.ID, Outcome: Unreported}
	if parsed.Recurs() {
		t.setDue(parsed.Next(due, b.now, b.zonesInForce))
	} else {
		// A precheck compares next_run with scheduledFor, so it is kept.
		t.Status, t.NextRun = Completed, d.ScheduledFor
	}
	if err := b.save(t); err != nil {
		return Dispatch{}, err
	}
	b.discountAuthors(t)
	b.intend(t, audit.Event{Kind: audit.KindDispatch, Action: "dispatch", Ref: d.ID, Reason: "due " + d.ScheduledFor + " in " + d.Zone})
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
	event := audit.Event{Kind: audit.KindDispatch, Action: string(report.Outcome), Verdict: audit.Done, Ref: dispatchID, Reason: report.Detail}

	s.mu.Lock()
	defer s.mu.Unlock()
	held, running := s.running[dispatchID]
	// The run is over even if that cannot be stored, and then shows as uncertain.
	delete(s.running, dispatchID)
	defer s.wakeRunners()
	return s.transact(func(b *batch) error {
		tasks, err := b.find("WHERE run_id = ?", dispatchID)
		switch {
		case err != nil:
			return err
		case len(tasks) == 0 && running:
			b.intend(held.task, event) // it was cancelled while it ran
			return nil
		case len(tasks) == 0:
			return refusal.TaskNotFound.Errorf("dispatch %.64q is not the last run of any task", dispatchID)
		case tasks[0].LastRun.Outcome != Unreported:
			return nil
		}
		t := tasks[0]
		if t.LastRun = report; t.Status == Completed {
			t.expiresAt = b.now.Add(KeepCompleted)
		}
		b.intend(t, event)
		return b.store(t)
	})
}
