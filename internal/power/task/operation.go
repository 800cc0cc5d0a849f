package task

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Verb is one of the five operations.
type Verb string

// The verbs.
const (
	Schedule Verb = "schedule"
	Update   Verb = "update"
	Pause    Verb = "pause"
	Resume   Verb = "resume"
	Cancel   Verb = "cancel"
)

// Operation is what an agent asks for. Its JSON is what a request id is bound
// to, and bindings are stored, so the encoding must never change.
type Operation struct {
	Verb   Verb   `json:"verb"`
	TaskID string `json:"task_id"`

	// For Schedule and Update. Nil is not given.
	Prompt *string `json:"prompt,omitzero"`
	Script *string `json:"script,omitzero"`
	Type   *string `json:"schedule_type,omitzero"`
	Value  *string `json:"schedule_value,omitzero"`
	Zone   *string `json:"timezone,omitzero"`

	// For Schedule.
	Context      string `json:"context_mode,omitzero"`
	TargetJID    string `json:"target_jid,omitzero"`
	Continuation string `json:"continuation_cycle_id,omitzero"`
}

// apply carries out one operation for caller. A refusal leaves all as it was.
func (b *batch) apply(caller *group.Group, requestID string, op *Operation) (t *Task, changed bool, err error) {
	if op.Verb == Schedule {
		t, err = b.create(caller, requestID, op)
		return t, true, err
	}
	if t, err = get(b.Tx, op.TaskID); err != nil {
		return nil, false, err
	}
	if err := t.checkAccess(caller); err != nil {
		return nil, false, err
	}
	if op.Verb == Cancel {
		return t, true, b.delete(t)
	}
	if err := t.checkNotCancelled(); err != nil {
		return nil, false, err
	}
	if op.Verb == Update {
		return t, true, b.update(caller, t, op)
	}
	if err := t.checkAgentMayResume(); err != nil && op.Verb == Resume { // check: only-owner-resumes-restored-task
		return nil, false, err
	}
	changed, err = b.setPaused(t, op.Verb == Pause)
	return t, changed, err
}

func (t *Task) checkNotCancelled() error {
	if t.Status == Cancelled {
		return refusal.TaskNotFound.Errorf("task %q was imported as cancelled; it can only be removed", t.ID)
	}
	return nil
}

// setPaused also drops a run that the owner asked for, if it pauses.
func (b *batch) setPaused(t *Task, paused bool) (changed bool, err error) {
	if t.Status == Completed { // check: completed-task-stays-completed
		return false, refusal.TaskCompleted.Errorf("task %q is completed, so there is nothing to pause or resume", t.ID)
	}
	status, requestedAt := Active, t.requestedAt
	if paused {
		status, requestedAt = Paused, time.Time{}
	}
	if t.Status == status && t.requestedAt.Equal(requestedAt) {
		return false, nil
	}
	t.Status, t.requestedAt = status, requestedAt
	return true, b.save(t)
}

func (b *batch) create(caller *group.Group, requestID string, op *Operation) (*Task, error) {
	g, err := b.target(caller, op.TargetJID)
	if err != nil {
		return nil, err
	}
	t := &Task{ID: cmp.Or(op.TaskID, deriveID(caller, requestID)), Group: g, AuthorTier: caller.Tier}
	t.addAuthor(caller)
	return t, b.insert(t, op)
}

// insert completes a task that has only its id, group and authors, and stores it.
func (b *batch) insert(t *Task, op *Operation) error {
	t.Context, t.Status, t.Continuation = cmp.Or(op.Context, IsolatedContext), Active, op.Continuation
	t.edit(op)
	if err := b.completeOnce(t); err != nil {
		return err
	}
	if err := b.plan(t); err != nil {
		return err
	}
	if err := b.checkStorable(t); err != nil {
		return err
	}
	return b.save(t)
}

// completeOnce gives a once value the form that a snapshot can prove: a T, and
// the host's zone if it has neither a zone nor an offset.
func (b *batch) completeOnce(t *Task) error {
	host, err := b.hostZone()
	if err == nil {
		t.Value, t.Zone = schedule.Complete(t.Type, t.Value, t.Zone, host.String())
	}
	return err
}

func deriveID(caller *group.Group, requestID string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", caller.ID, requestID))
	return fmt.Sprintf("task-%x", sum[:8])
}

// target is the group that a new task will belong to.
func (b *batch) target(caller *group.Group, jid string) (*group.Group, error) {
	if jid == "" || jid == caller.JID {
		return caller, nil
	}
	// Before the lookup, so that the answer does not tell which chats are registered.
	if caller.Tier != group.Main { // check: only-main-schedules-for-others
		return nil, refusal.Denied.Errorf("only main may schedule for the chat %.256q", jid)
	}
	g := b.core.Groups.ByJID(jid)
	if g == nil {
		return nil, refusal.InvalidRequest.Errorf("no group is registered for the chat %.256q", jid)
	}
	return g, nil
}

func (b *batch) update(caller *group.Group, t *Task, op *Operation) error {
	before := *t
	t.edit(op)
	if op.Prompt != nil || op.Script != nil {
		t.addAuthor(caller)
	}
	if op.Type != nil || op.Value != nil || op.Zone != nil {
		// Both, so that the same time given again is no new schedule.
		if err := errors.Join(b.completeOnce(t), b.completeOnce(&before)); err != nil {
			return err
		}
	}
	if op.Zone == nil && t.Zone != "" && (t.Type != before.Type || t.Value != before.Value) {
		// An interval, or a time with an offset, takes no zone, so the old one is dropped.
		if _, err := schedule.Parse(t.Type, t.Value, "UTC"); refusal.CodeOf(err) == refusal.InvalidTimezone {
			t.Zone = ""
		}
	}
	same := t.Type == before.Type && t.Value == before.Value && t.Zone == before.Zone
	if !same || t.NextRun == "" && t.Status != Completed && op.Value != nil {
		if err := b.plan(t); err != nil {
			return err
		}
		if t.Status == Completed {
			t.Status = Active
		}
	}
	if err := b.checkStorable(t); err != nil {
		return err
	}
	return b.save(t)
}

func (t *Task) edit(op *Operation) {
	for field, given := range map[*string]*string{
		&t.Prompt: op.Prompt, &t.Script: op.Script, &t.Type: op.Type, &t.Value: op.Value, &t.Zone: op.Zone,
	} {
		if given != nil {
			*field = *given
		}
	}
}

// plan checks a schedule that was just given, and sets the task's next run.
func (b *batch) plan(t *Task) error {
	if _, err := schedule.Parse(t.Type, t.Value, t.Zone); err != nil {
		return err // unlike t.schedule, Parse refuses the historical forms
	}
	zones, err := b.zones()
	if err != nil {
		return err
	}
	parsed, err := t.schedule(zones.Owner)
	if err != nil {
		return err
	}
	due := parsed.First(t.after(b.now), zones)
	if !due.After(t.spentUntil) { // check: due-time-spent-once
		return refusal.InvalidSchedule.Errorf("task %q already ran for %s, so its new time must be later",
			t.ID, schedule.Format(t.spentUntil))
	}
	t.setDue(due)
	if t.NextRun == "" {
		return refusal.InvalidSchedule.Errorf("the schedule's next run falls outside the years that can be stored")
	}
	return nil
}
