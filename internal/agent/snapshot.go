package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// maxDeclarationAge is how old a declaration may be when the caller gives no time.
const maxDeclarationAge = 24 * time.Hour

// TaskQuery selects tasks from the snapshot.
type TaskQuery struct {
	Since  time.Time `json:"since,omitzero" jsonschema:"hold unless the snapshot is at least this new"`
	Group  string    `json:"group,omitempty" jsonschema:"only this folder's tasks"`
	TaskID string    `json:"task_id,omitempty" jsonschema:"only this task"`
}

// Tasks lists the selected tasks that the group may see.
func Tasks(query TaskQuery) ([]taskproof.Task, error) {
	tasks, err := taskproof.NewReader().List(query.Since)
	return slices.DeleteFunc(tasks, func(t taskproof.Task) bool {
		return t.Folder != cmp.Or(query.Group, t.Folder) || t.ID != cmp.Or(query.TaskID, t.ID)
	}), err
}

// Capabilities is what the host's scheduler declares, in a snapshot at least as
// new as since, or from the last day if since is zero.
func Capabilities(since time.Time) (*taskproof.Declaration, error) {
	if since.IsZero() {
		since = time.Now().Add(-maxDeclarationAge)
	}
	declaration, err := taskproof.NewReader().Discover(since)
	if err != nil {
		return nil, err
	}
	return &declaration, nil
}

// The things that Verify can prove.
const (
	ClaimCreated     = "created"
	ClaimWatcher     = "watcher"
	ClaimAbsent      = "absent"
	ClaimCancelled   = "cancelled"
	ClaimCancelAgain = "cancel-again"
	ClaimDue         = "due"
)

// Claim is something to prove about a task, with the evidence that it needs.
type Claim struct {
	Claim     string      `json:"claim" jsonschema:"created, watcher, absent, cancelled, cancel-again, or due for the run that was dispatched"`
	TaskID    string      `json:"task_id"`
	Since     time.Time   `json:"since,omitzero" jsonschema:"when the operation was requested; for created, watcher and absent"`
	Intended  *Definition `json:"intended,omitzero" jsonschema:"the exact task; for all but absent and cancelled"`
	Group     string      `json:"group,omitempty" jsonschema:"for created: the folder that main scheduled it for"`
	Receipt   string      `json:"receipt,omitempty" jsonschema:"the cancellation's receipt as JSON; for cancelled and cancel-again"`
	RequestID string      `json:"request_id,omitempty" jsonschema:"the attempt that the receipt must answer"`
}

// Proof is a claim that the snapshot bears out.
type Proof struct {
	Claim  string         `json:"claim"`
	TaskID string         `json:"task_id"`
	Due    *taskproof.Due `json:"due,omitzero"`
}

// Verify proves the claim or holds.
func Verify(claim Claim) (*Proof, error) {
	reader, intent := taskproof.NewReader(), claim.intent()
	proof := &Proof{Claim: claim.Claim, TaskID: claim.TaskID}
	receipt, err := taskproof.ParseReceipt([]byte(claim.Receipt), claim.RequestID, claim.TaskID)
	switch claim.Claim {
	case ClaimCreated:
		_, err = reader.Created(intent, claim.Since)
	case ClaimWatcher:
		_, err = reader.Watcher(intent, claim.Since)
	case ClaimAbsent:
		err = reader.Absent(claim.TaskID, claim.Since)
	case ClaimCancelled:
		if err == nil {
			err = reader.Cancelled(receipt)
		}
	case ClaimCancelAgain:
		if err == nil {
			_, err = reader.MayCancelAgain(receipt, intent)
		}
	case ClaimDue:
		bind := reader.CronDue
		if intent.ScheduleType == schedule.Once {
			bind = reader.OnceDue
		}
		proof.Due = new(taskproof.Due)
		*proof.Due, err = bind(intent)
	default:
		err = refusal.InvalidRequest.Errorf("%.40q is not a claim that can be verified", claim.Claim)
	}
	if err != nil {
		return nil, err
	}
	return proof, nil
}

// intent gives the context mode the default that Schedule leaves to the host.
func (claim Claim) intent() taskproof.Intent {
	task := cmp.Or(claim.Intended, &Definition{})
	return taskproof.Intent{
		ID: claim.TaskID, Folder: claim.Group, Prompt: task.Prompt, Script: task.Script, ScheduleType: task.ScheduleType,
		ScheduleValue: task.ScheduleValue, Timezone: task.Timezone, ContextMode: cmp.Or(task.ContextMode, "isolated"),
	}
}
