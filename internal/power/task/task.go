package task

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// MaxIDBytes bounds a task's id, and its continuation marker.
const MaxIDBytes = 256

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
	Group             *group.Group
	Prompt, Script    string
	Type, Value, Zone string
	Context           string
	Status            Status
	NextRun           string // empty if there is none
	Continuation      string
	// AuthorTier is the lowest tier of the groups that wrote Prompt or Script.
	AuthorTier group.Tier
	LastRun    Run

	seq     int64    // its row, or 0 if it is new
	authors []string // each an authorKey
	lastDue time.Time
	// requestedAt is when the owner asked for a run that has yet to start.
	requestedAt time.Time
	// spentUntil is the latest due time that was handed out. Due times only
	// rise, so no edit and no clock can have one handed out twice.
	spentUntil time.Time
	storedSize int // its size when it was last saved, or 0 if it is new
}

// Run is a task's last dispatch. Its ID is empty if there was none.
type Run struct {
	ID      string
	Outcome RunOutcome
	Detail  string
}

// RunOutcome is what is known of a dispatch.
type RunOutcome string

// The outcomes. Running is never stored, since it would outlast a crash.
const (
	Running    RunOutcome = "running"
	Succeeded  RunOutcome = "succeeded"
	RunFailed  RunOutcome = "failed"
	Unreported RunOutcome = "uncertain"
)

// LastDue is the due time of LastRun.
func (t *Task) LastDue() time.Time { return t.lastDue }

// due is NextRun as an instant, or the zero time.
func (t *Task) due() time.Time {
	at, _ := schedule.ParseInstant(t.NextRun)
	return at
}

// activeDue is when the schedule next starts a run, or the zero time.
func (t *Task) activeDue() time.Time {
	if t.Status != Active {
		return time.Time{}
	}
	return t.due()
}

// checkAccess refuses a group that may neither change the task nor see its runs.
func (t *Task) checkAccess(caller *group.Group) error {
	if caller.ID != t.Group.ID && caller.Tier != group.Main { // check: only-main-acts-on-others
		return refusal.Denied.Errorf("only main may act on the tasks of %s", t.Group.Folder)
	}
	return nil
}

// setDue leaves the task without a next run if at cannot be written down.
func (t *Task) setDue(at time.Time) {
	t.NextRun = schedule.Format(at)
	if t.due().IsZero() {
		t.NextRun = ""
	}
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
	switch tooLong := ipc.CheckTaskText(t.Prompt, t.Script); {
	case !isName(t.ID):
		return errTaskID
	case tooLong != nil:
		return tooLong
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

// size is how many bytes the task adds to a snapshot.
func (t *Task) size() int { return len(t.record().Append(nil)) }

func (t *Task) record() snapshot.Task {
	return snapshot.Task{
		ID: t.ID, Folder: t.Group.Folder, Prompt: t.Prompt, Script: snapshot.Nullable(t.Script),
		Type: t.Type, Value: t.Value, Zone: snapshot.Nullable(t.Zone),
		Context: t.Context, Status: string(t.Status), NextRun: snapshot.Nullable(t.NextRun),
	}
}

// authorKey names one registration of a group, which a folder alone does not.
func authorKey(g *group.Group) string { return fmt.Sprintf("%s#%d", g.Folder, g.ID) }

func (t *Task) addAuthor(author *group.Group) {
	t.AuthorTier = min(t.AuthorTier, author.Tier)
	if key := authorKey(author); !slices.Contains(t.authors, key) {
		t.authors = append(t.authors, key)
	}
}

// lowerToAuthors lowers AuthorTier if the owner now trusts one of the authors
// less than when it wrote. One that was removed is not trusted at all.
func (t *Task) lowerToAuthors(groups *group.Registry) {
	for _, key := range t.authors {
		folder, _, _ := strings.Cut(key, "#")
		tier := group.Untrusted
		if author := groups.ByFolder(folder); author != nil && authorKey(author) == key {
			tier = author.Tier
		}
		t.AuthorTier = min(t.AuthorTier, tier)
	}
}
