package ipc

import (
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// The file types that concern a task's runs.
const (
	TypeTaskHistory Type = "task_history"
	TypeTaskClaim   Type = "task_claim"
)

func init() {
	parsers[TypeTaskHistory] = fromKeys[TaskHistory]
	parsers[TypeTaskClaim] = fromKeys[ClaimOccurrence]
}

// TaskHistory asks for a task's latest runs.
type TaskHistory struct {
	TaskID string `json:"taskId"`
}

// History is the data that answers a TaskHistory.
type History struct {
	TaskID string    `json:"task_id"`
	Runs   []PastRun `json:"runs"` // newest first
}

// PastRun is one run of a task.
type PastRun struct {
	ScheduledFor string `json:"scheduled_for"`
	StartedAt    string `json:"started_at,omitempty"`
	DurationMS   *int64 `json:"duration_ms,omitzero"`
	// Outcome is running, succeeded, failed or uncertain.
	Outcome string `json:"outcome"`
	// Detail is only for the owner.
	Detail string `json:"-"`
	Output string `json:"output"`
}

// Text describes the run in one line that starts with when. Its output
// follows, marked so that no line of it can pass for another run.
func (run PastRun) Text(when string) string {
	var text strings.Builder
	text.WriteString(when + "  " + run.Outcome)
	if run.DurationMS != nil {
		text.WriteString(" after " + (time.Duration(*run.DurationMS) * time.Millisecond).String())
	}
	if run.Detail != "" {
		text.WriteString(": " + printable.Line(run.Detail))
	}
	for line := range strings.Lines(run.Output) {
		text.WriteString("\n  | " + printable.Text(strings.TrimRight(line, "\r\n")))
	}
	return text.String() + "\n"
}

// ClaimOccurrence asks to be the only one to act on a task's last run. Its first
// two keys are those of OccurrenceVariable.
type ClaimOccurrence struct {
	TaskID       string `json:"taskId"`
	ScheduledFor string `json:"scheduledFor"`
	// PerDate claims the whole date of ScheduledFor, in the zone of the dispatch.
	PerDate bool `json:"per_date,omitzero"`
}

// Claim is the data that answers a ClaimOccurrence.
type Claim struct {
	TaskID string `json:"task_id"`
	// Occurrence is the due time, or its date.
	Occurrence string `json:"occurrence"`
	// Claimed is false if another request has the occurrence.
	Claimed bool `json:"claimed"`
}

func (t TaskHistory) encode() (Type, any)     { return TypeTaskHistory, t }
func (c ClaimOccurrence) encode() (Type, any) { return TypeTaskClaim, c }
