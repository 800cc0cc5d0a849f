package task

import (
	"time"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Limits on one task.
const (
	MaxTextBytes = 64 << 10 // the prompt, and the script
	MaxIDBytes   = 256      // the id, and the continuation marker
)

// Status is where a task stands.
type Status string

// The statuses. Only an import stores Cancelled; a cancellation removes the task.
const (
	Active    Status = "active"
	Paused    Status = "paused"
	Completed Status = "completed"
	Cancelled Status = "cancelled"
)

// The context modes.
const (
	GroupContext    = "group"
	IsolatedContext = "isolated"
)

// Task is a stored task. Its schedule and NextRun are the text that was given.
type Task struct {
	ID                string
	Owner             *group.Group
	Prompt, Script    string
	Type, Value, Zone string
	Context           string
	Status            Status
	NextRun           string // empty if there is none
	Continuation      string
	// AuthorTier is the lowest tier of the groups that wrote Prompt or Script.
	AuthorTier group.Tier
	LastRun    Run

	authors []string // their signatures
	// spentUntil is the latest due time that was handed out. Due times only
	// rise, so no edit and no clock can have one handed out twice.
	spentUntil time.Time
	expiresAt  time.Time
	size       int // of its row in the snapshots as they stand, or 0
}

// Run is a task's last dispatch. Its ID is empty if there was none.
type Run struct {
	ID      string
	Outcome RunOutcome
	Detail  string
}

// RunOutcome is what is known of a dispatch.
type RunOutcome string

// The outcomes. Running is never stored, since a crash would make it a lie.
const (
	Running    RunOutcome = "running"
	Succeeded  RunOutcome = "succeeded"
	RunFailed  RunOutcome = "failed"
	Unreported RunOutcome = "uncertain"
)

// LastDue is the due time of LastRun.
func (t *Task) LastDue() time.Time { return t.spentUntil }

// due is NextRun as an instant, or the zero time.
func (t *Task) due() time.Time {
	at, _ := schedule.ParseInstant(t.NextRun)
	return at
}

// setDue leaves the task without a next run if at cannot be written down.
func (t *Task) setDue(at time.Time) {
	t.NextRun = schedule.Format(at)
	if t.due().IsZero() {
		t.NextRun = ""
	}
}

func (t *Task) schedule() (schedule.Schedule, error) {
	return schedule.ParseRetained(t.Type, t.Value, t.Zone)
}

// after is the instant that the task's next due time must follow.
func (t *Task) after(now time.Time) time.Time {
	if t.spentUntil.After(now) {
		return t.spentUntil
	}
	return now
}

// check is what every stored task must pass, apart from its schedule.
func (t *Task) check() error {
	switch {
	case !isName(t.ID):
		return errTaskID
	case len(t.Prompt) > MaxTextBytes || len(t.Script) > MaxTextBytes:
		return refusal.TooLarge.Errorf("the prompt is %d bytes and the script %d; the limit for each is %d", len(t.Prompt), len(t.Script), MaxTextBytes)
	case t.Prompt == "":
		return refusal.InvalidRequest.Errorf("the prompt is empty")
	case !utf8.ValidString(t.Prompt) || !utf8.ValidString(t.Script):
		return refusal.InvalidRequest.Errorf("the prompt or the script is not UTF-8")
	case t.Context != GroupContext && t.Context != IsolatedContext:
		return refusal.InvalidRequest.Errorf("context mode %.40q is not group or isolated", t.Context)
	case t.Continuation != "" && !isName(t.Continuation):
		return refusal.InvalidRequest.Errorf("a continuation cycle id is at most %d bytes of visible text", MaxIDBytes)
	}
	return nil
}

var errTaskID = refusal.InvalidRequest.Errorf("a task id is 1 to %d bytes of visible text", MaxIDBytes)

func isName(text string) bool {
	return text != "" && len(text) <= MaxIDBytes && text == printable.Line(text)
}

func (t *Task) row() (snapshot.Row, error) {
	return snapshot.Encode(snapshot.Task{
		ID: t.ID, Folder: t.Owner.Folder, Prompt: t.Prompt, Script: snapshot.Nullable(t.Script),
		Type: t.Type, Value: t.Value, Zone: snapshot.Nullable(t.Zone),
		Context: t.Context, Status: string(t.Status), NextRun: snapshot.Nullable(t.NextRun),
	})
}
