// Package approval is how the owner decides on an agent's request: by answering
// a question, or by a rule that was given in advance.
package approval

import (
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
)

// State is where a question stands.
type State string

// The states. The owner can answer Once, Always or Denied.
const (
	Pending   State = "pending"
	Once      State = "once"
	Always    State = "always"
	Denied    State = "denied"
	Expired   State = "expired"
	Withdrawn State = "withdrawn" // the caller left, or its group lost the right to ask
)

// Question is one request that waits for the owner. It is never modified once asked.
type Question struct {
	// These three are set by the desk, unless the question is lasting.
	ID                 string
	AskedAt, ExpiresAt time.Time

	Group     *group.Group
	RequestID string
	// Summary names the request in a few words, such as "unlock Red".
	Summary string
	// Lines is all that the owner must know to decide.
	Lines []Line
	// Always is the rule that the answer Always stores.
	Always Rule
	// Key is the same for a group's equal requests, which then share one
	// question. It is empty if the question is its request's alone.
	Key string
	// Event has the Kind, Subject and Args of the question's records.
	Event audit.Event
	// Detail is the power's own description of the request, for the API.
	Detail any
	// Keeper is set for a lasting question.
	Keeper *Keeper
}

// Line is one labelled fact. Text that an agent chose must be quoted in Value.
type Line struct{ Label, Value string }

// Text is the question for a person to read. Each fact is whole and on a line
// of its own, and nothing in it is invisible or acts on a terminal.
func (q *Question) Text() string {
	var text strings.Builder
	asker := Line{"Group", fmt.Sprintf("%s (%s, %s)", q.Group.Folder, q.Group.JID, q.Group.Tier)}
	for _, line := range append([]Line{asker}, q.Lines...) {
		fmt.Fprintf(&text, "%-11s %s\n", line.Label, printable.Line(line.Value))
	}
	return text.String()
}

// AlwaysText says what the answer Always would allow. It is empty if there is no such answer.
func (q *Question) AlwaysText() string {
	if q.IsLasting() {
		return ""
	}
	if q.Always.Harness != "" {
		return fmt.Sprintf("Always lets %s run %s from now on, with any arguments.", q.Group.Folder, q.Summary)
	}
	return printable.Line(fmt.Sprintf("Always lets %s send %s to %s from now on, with any parameters.",
		q.Group.Folder, q.Always.Control, q.Always.Alias))
}

func (q *Question) event(action string, verdict audit.Verdict) audit.Event {
	event := q.Event
	event.Action, event.Verdict, event.Ref = action, verdict, q.ID
	event.Group, event.JID, event.Request = q.Group.Folder, q.Group.JID, q.RequestID
	return event
}

// Status is a question as it stands, or as it ended.
type Status struct {
	*Question
	State State
	// Via is the channel that the answer came through, and who gave it there.
	Via string
	// Late is set if the answer came when no request waited for it any more.
	Late bool
	// Reason is why a lasting question was retracted.
	Reason string
}

// Ending says what became of a question that is no longer pending.
func (s Status) Ending() string {
	asked := printable.Line(s.Summary) + " for " + s.Group.Folder
	switch {
	case s.State == Once && s.IsLasting():
		return s.Keeper.Granted
	case s.Reason != "":
		return "withdrawn, because " + s.Reason + "."
	case s.State == Once && s.Late:
		return fmt.Sprintf("allowed %s, once. The agent had stopped waiting, so nothing was sent; "+
			"it has %.0f minutes to ask again.", asked, LateYesLife.Minutes())
	case s.State == Once:
		return "allowed " + asked + ", once."
	case s.State == Always && s.Late:
		return "allowed " + asked + ", always. The agent had stopped waiting, so nothing was sent until it asks again."
	case s.State == Always:
		return "allowed " + asked + ", always and with any arguments. " +
			"To undo that, see authority rules list and revoke."
	case s.State == Denied:
		return "denied " + asked + "."
	}
	return string(s.State) + "; nothing ran."
}
