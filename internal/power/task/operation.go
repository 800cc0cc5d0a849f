package task

import (
	"cmp"
	"crypto/sha256"
	"fmt"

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
	if t, err = b.get(op.TaskID); err != nil {
		return nil, false, err
	}
	switch {
	case caller.ID != t.Owner.ID && caller.Tier != group.Main: // check: only-main-acts-on-others
		return nil, false, refusal.Denied.Errorf("only main may act on the tasks of %s", t.Owner.Folder)
	case op.Verb == Cancel:
		return t, true, b.delete(t)
	case t.Status == Cancelled:
		return nil, false, refusal.TaskNotFound.Errorf("task %q was imported as cancelled; it can only be removed", t.ID)
	case op.Verb == Update:
		return t, true, b.update(caller, t, op)
	case op.Verb == Pause && t.Status == Active:
		t.Status = Paused
	case op.Verb == Resume && t.Status == Paused:
		t.Status = Active
	default:
		return t, false, nil // in particular, a completed task does not run again
	}
	return t, true, b.save(t)
}

func (b *batch) create(caller *group.Group, requestID string, op *Operation) (*Task, error) {
	owner, err := b.target(caller, op.TargetJID)
	if err != nil {
		return nil, err
	}
	t := &Task{
		ID: cmp.Or(op.TaskID, deriveID(caller, requestID)), Owner: owner, AuthorTier: caller.Tier,
		Context: cmp.Or(op.Context, IsolatedContext), Status: Active, Continuation: op.Continuation,
	}
	edit(caller, t, op)
	if err := b.plan(t); err != nil {
		return nil, err
	}
	if err := b.checkStorable(t); err != nil {
		return nil, err
	}
	return t, b.save(t)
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
	owner := b.core.Groups.ByJID(jid)
	if owner == nil {
		return nil, refusal.InvalidRequest.Errorf("no group is registered for the chat %.256q", jid)
	}
	return owner, nil
}

func (b *batch) update(caller *group.Group, t *Task, op *Operation) error {
	before := *t
	edit(caller, t, op)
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

func edit(author *group.Group, t *Task, op *Operation) {
	if op.Prompt != nil || op.Script != nil {
		t.addAuthor(author)
	}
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
