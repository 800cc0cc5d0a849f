package task

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// keptClaims is how many of a task's due times, and how many of its dates, stay
// claimed. Only its last run can claim, and a change of zone sets that run's
// date back by two days at most.
const keptClaims = 8

// claim is one request for an occurrence on its way through the gate. It implements gate.Change.
type claim struct {
	ipc.ClaimOccurrence
	call   *gate.Call
	batch  *batch
	answer ipc.Claim
}

// Claim gives the occurrence of a task's last run to the first request that
// asks for it, durably, so that a precheck acts on it at most once.
func (s *Scheduler) Claim(request gate.Request, occurrence ipc.ClaimOccurrence) (ipc.Claim, error) {
	c := &claim{ClaimOccurrence: occurrence, call: s.gate.Begin(request, "claim"), batch: &batch{Scheduler: s}}
	c.call.Event.Subject = occurrence.TaskID
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.commit(c.batch, func(b *batch) error {
		err := c.call.Apply(c)
		b.events = append(b.events, c.call.Outcome(err))
		return err
	})
	if err != nil {
		c.call.Event.Effect = false
		c.call.Record(err)
		return ipc.Claim{}, err
	}
	return c.answer, nil
}

// Recall implements gate.Change. It also names the occurrence.
func (c *claim) Recall() (found bool, err error) {
	if !ipc.ValidID(c.call.ID) {
		return false, errRequestID
	}
	t, err := get(c.batch.Tx, c.TaskID)
	if err != nil {
		return false, err
	}
	if t.Group.ID != c.call.Caller.ID { // check: claim-only-own-task
		return false, refusal.Denied.Errorf("only %s may claim the runs of its tasks", t.Group.Folder)
	}
	if t.LastRun.ID == "" || c.ScheduledFor != schedule.Format(t.lastDue) { // check: claim-only-last-dispatch
		return false, refusal.InvalidRequest.Errorf("%.40q is not the due time of the task's last run", c.ScheduledFor)
	}
	c.answer = ipc.Claim{TaskID: t.ID, Occurrence: c.ScheduledFor}
	if c.PerDate {
		if c.answer.Occurrence, err = c.batch.dateInLastRun(t, t.lastDue); err != nil {
			return false, err
		}
	}
	holder, taken, err := state.Value[string](c.batch.Tx,
		"SELECT request_id FROM task_claims WHERE task_seq = ? AND per_date = ? AND occurrence = ?",
		t.seq, c.PerDate, c.answer.Occurrence)
	if err == nil && !taken {
		taken, err = c.mayBeForgotten(t)
	}
	c.answer.Claimed = !taken || holder == c.call.ID // check: occurrence-claimed-once
	return taken, err
}

// dateInLastRun is the date of at in the zone of the last dispatch, so that travel cannot redate a run.
func (b *batch) dateInLastRun(t *Task, at time.Time) (string, error) {
	name, _, err := state.Value[string](b.Tx,
		"SELECT timezone FROM task_runs WHERE task_seq = ? AND dispatch_id = ?", t.seq, t.LastRun.ID)
	if err != nil {
		return "", err
	}
	zone, err := schedule.LoadZone(name)
	if err != nil {
		return "", err
	}
	return at.In(zone).Format(time.DateOnly), nil
}

// Apply implements gate.Change.
func (c *claim) Apply() error {
	c.call.Event.Effect, c.call.Event.Reason = true, c.answer.Occurrence
	_, err := c.batch.Exec(`INSERT INTO task_claims (task_seq, per_date, occurrence, request_id)
		SELECT seq, ?, ?, ? FROM tasks WHERE id = ?`, c.PerDate, c.answer.Occurrence, c.call.ID, c.TaskID)
	if err != nil {
		return err
	}
	_, err = c.batch.Exec(`DELETE FROM task_claims WHERE seq IN (SELECT c.seq FROM tasks t
		JOIN task_claims c ON c.task_seq = t.seq WHERE t.id = ? AND per_date = ?
			ORDER BY c.seq DESC LIMIT -1 OFFSET ?)`,
		c.TaskID, c.PerDate, keptClaims)
	return err
}
