package taskproof

import (
	"cmp"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Definition is what a task does and when.
type Definition struct {
	Prompt        string `json:"prompt" jsonschema:"what the agent is told when the task is due"`
	Script        string `json:"script,omitempty" jsonschema:"a precheck that the host's runner gets with the prompt"`
	ScheduleType  string `json:"schedule_type" jsonschema:"cron, interval or once"`
	ScheduleValue string `json:"schedule_value" jsonschema:"a cron expression, milliseconds from 60000, or a time such as 2030-01-31T09:00:00"`
	Timezone      string `json:"timezone,omitempty" jsonschema:"an IANA name, or local to follow the owner; not for an interval or a time with an offset"`
	ContextMode   string `json:"context_mode,omitempty" jsonschema:"isolated, which is the default, or group to share the chat's history"`
}

// Intent is what a task was meant to be. Every field must match exactly; an
// empty Script or Timezone means that there is none.
type Intent struct {
	ID     string
	Folder string // the reader's own if empty; only Created accepts another
	Definition
}

// Created proves that the operation made at since left the intended task active.
func (r Reader) Created(intent Intent, since time.Time) error {
	c, err := r.evidence(since)
	if err != nil {
		return err
	}
	if intent.Folder != "" && r.getenv(ipc.MainVariable) == "1" {
		c.ownFolder = intent.Folder
	}
	return c.match(intent, "active")
}

// Watcher proves that the group's own task, bound at since, is active and runs
// the intended script in an isolated context.
func (r Reader) Watcher(intent Intent, since time.Time) error {
	if intent.ContextMode != "isolated" || intent.Script == "" {
		return Mismatch.holdf("a watcher has a script and the context mode isolated")
	}
	c, err := r.evidence(since)
	if err != nil {
		return err
	}
	return c.match(intent, "active")
}

// Absent proves that no task that the group can see has the id, as of since.
func (r Reader) Absent(id string, since time.Time) error {
	if id == "" {
		return Mismatch.holdf("no task id was given")
	}
	c, err := r.evidence(since)
	if err != nil {
		return err
	}
	if task, found := c.find(id); found {
		return Present.holdf("the task %s is still there, with the status %s", quote(id), task.Status)
	}
	return nil
}

// evidence reads a snapshot that can prove the effect of an operation made at since.
func (r Reader) evidence(since time.Time) (checked, error) {
	if since.IsZero() {
		return checked{}, Stale.holdf("the time of the operation is unknown, so no snapshot is known to be newer")
	}
	c, err := r.readChecked(since)
	if err != nil {
		return checked{}, err
	}
	if i := slices.IndexFunc(c.Tasks, func(t Task) bool { return t.bufferPrompt }); i >= 0 {
		id := quote(c.Tasks[i].ID)
		return checked{}, Malformed.holdf("the prompt of the task %s is a serialized Buffer, not a string", id)
	}
	return c, nil
}

func (c checked) find(id string) (Task, bool) {
	i := slices.IndexFunc(c.Tasks, func(t Task) bool { return t.ID == id })
	if i < 0 {
		return Task{}, false
	}
	return c.Tasks[i], true
}

// match proves that the task is the group's own, is as intended, and has one of the statuses.
func (c checked) match(intent Intent, statuses ...string) error {
	t, found := c.find(intent.ID)
	id := quote(intent.ID)
	switch {
	case !found:
		return NotFound.holdf("the snapshot has no task %s", id)
	case t.Folder != c.ownFolder || t.Folder != cmp.Or(intent.Folder, c.ownFolder):
		return Scope.holdf("the task %s belongs to the group %s", id, t.Folder)
	case t.Historical && t.Status != "cancelled" && formOf(t.ScheduleType, t.ScheduleValue, t.Timezone) == hostLocal:
		return Unusable.holdf("the task %s is there, but its time has neither an offset nor a zone, "+
			"so the instant cannot be proved; do not schedule it again, but update it with a time zone", id)
	case t.Historical: // check: historical-row-proves-nothing
		return Unusable.holdf("the task %s is a historical record, which proves only that its id is present", id)
	case t.Version < 1:
		return Unusable.holdf("the task %s is a version-0 record, which does not show its context mode", id)
	case t.Version < 2 && (intent.Timezone != "" || t.unprovenZone): // check: legacy-zone-proves-nothing
		return Unusable.holdf("the task %s is a version-1 record, which cannot prove its zone", id)
	case !slices.Contains(statuses, t.Status):
		return Mismatch.holdf("the task %s is %s, not %s", id, t.Status, statuses[0])
	case t.NextRun == "" && slices.Equal(statuses, []string{"active"}): // check: task-that-never-runs-not-proved
		return Mismatch.holdf("the task %s has no next run; update its schedule to give it one", id)
	}
	for _, field := range []struct{ name, got, want string }{
		{"schedule_type", t.ScheduleType, intent.ScheduleType},
		{"schedule_value", t.ScheduleValue, intent.ScheduleValue},
		{"schedule_timezone", t.Timezone, intent.Timezone},
		{"context_mode", t.ContextMode, intent.ContextMode},
		{"script", t.Script, intent.Script},
		{"prompt", t.Prompt, intent.Prompt},
	} {
		if field.got != field.want {
			return Mismatch.holdf("the %s of the task %s is %s, not %s",
				field.name, id, quote(field.got), quote(field.want))
		}
	}
	return nil
}

// The outcomes of a cancellation.
const (
	OutcomeCancelled = "cancelled"
	OutcomeAbsent    = "absent"
	OutcomeFailed    = "failed"
	OutcomeDenied    = "denied"
	OutcomeUncertain = "uncertain"
)

// ParseReceipt reads a receipt, which must answer that request about that task.
func ParseReceipt(data []byte, requestID, taskID string) (ipc.Receipt, error) {
	var r struct {
		Version    member `json:"schema_version"`
		RequestID  member `json:"request_id"`
		TaskID     member `json:"task_id"`
		Outcome    member `json:"outcome"`
		ObservedAt member `json:"observed_at"`
	}
	err := jsondoc.Unmarshal(data, &r)
	observed, dated := r.ObservedAt.utcInstant()
	outcomes := []string{OutcomeCancelled, OutcomeAbsent, OutcomeFailed, OutcomeDenied, OutcomeUncertain}
	switch {
	case err != nil:
		return ipc.Receipt{}, BadReceipt.holdf("not a receipt of five keys: %v", err)
	case !r.Version.isVersion(1):
		return ipc.Receipt{}, BadReceipt.holdf("the receipt's schema_version must be the integer 1")
	case !dated || !slices.Contains(outcomes, r.Outcome.text):
		return ipc.Receipt{}, BadReceipt.holdf("the receipt needs a known outcome and an observed_at in UTC")
	case !r.RequestID.isID() || !r.TaskID.isID() || r.RequestID.text != requestID || r.TaskID.text != taskID:
		return ipc.Receipt{}, BadReceipt.holdf("the receipt answers the request %s about the task %s, "+
			"which is another attempt", quote(r.RequestID.text), quote(r.TaskID.text))
	}
	return ipc.Receipt{
		SchemaVersion: 1, RequestID: requestID, TaskID: taskID,
		Outcome: r.Outcome.text, ObservedAt: schedule.Format(observed),
	}, nil
}

// observedAt is zero for a time that cannot be read, and a zero time proves nothing.
func observedAt(receipt ipc.Receipt) time.Time {
	at, _ := schedule.ParseInstant(receipt.ObservedAt)
	return at
}

// Cancelled proves that the attempt succeeded: the receipt says that the task
// is gone, and a snapshot at least as new agrees. After any other outcome, or
// none, Absent can still show that no task remains.
func (r Reader) Cancelled(receipt ipc.Receipt) error {
	if receipt.Outcome != OutcomeCancelled && receipt.Outcome != OutcomeAbsent {
		return BadReceipt.holdf("the outcome is %s, which does not say that the task is gone", receipt.Outcome)
	}
	return r.Absent(receipt.TaskID, observedAt(receipt))
}

// MayCancelAgain proves that one new attempt is safe: the last one surely did
// nothing, and the group's own task is still exactly the one that was meant.
func (r Reader) MayCancelAgain(receipt ipc.Receipt, intent Intent) error {
	if receipt.Outcome != OutcomeFailed { // check: only-failed-cancellation-repeated
		return BadReceipt.holdf("the outcome is %s, and only failed permits another attempt", receipt.Outcome)
	}
	if receipt.TaskID != intent.ID {
		return BadReceipt.holdf("the receipt is about the task %s", quote(receipt.TaskID))
	}
	c, err := r.evidence(observedAt(receipt))
	if err != nil {
		return err
	}
	return c.match(intent, "active", "paused", "completed")
}
