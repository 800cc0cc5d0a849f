package agent

import (
	"context"
	"time"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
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

// NewTask is a request to schedule a task.
type NewTask struct {
	Definition
	TaskID    string `json:"task_id,omitempty" jsonschema:"made by the host if left out"`
	TargetJID string `json:"target_jid,omitempty" jsonschema:"another group's chat; only main may name one"`
}

// TaskUpdate changes the fields that are not nil.
type TaskUpdate struct {
	TaskID        string  `json:"task_id"`
	Prompt        *string `json:"prompt,omitzero"`
	Script        *string `json:"script,omitzero" jsonschema:"empty clears it"`
	ScheduleType  *string `json:"schedule_type,omitzero" jsonschema:"cron, interval or once"`
	ScheduleValue *string `json:"schedule_value,omitzero"`
	Timezone      *string `json:"timezone,omitzero" jsonschema:"empty clears it"`
}

// TaskRef names a task.
type TaskRef struct {
	TaskID string `json:"task_id"`
}

// ChangedTask is the host's answer to an operation, which is then durable.
type ChangedTask struct {
	ipc.ChangedTask
	RequestedAt string `json:"requested_at" jsonschema:"the since with which to verify this operation"`
}

// Schedule stores a new task. The host's refusals have fixed messages, so a bad
// schedule is caught here, where its cause can be named.
func (c Client) Schedule(ctx context.Context, task NewTask) (*ChangedTask, error) {
	if _, err := schedule.Parse(task.ScheduleType, task.ScheduleValue, task.Timezone); err != nil {
		return nil, err
	}
	if task.Prompt == "" {
		return nil, refusal.InvalidRequest.Errorf("a task needs a prompt")
	}
	if mode := task.ContextMode; mode != "" && mode != "group" && mode != "isolated" {
		return nil, refusal.InvalidRequest.Errorf("the context mode %.40q is not group or isolated", mode)
	}
	return c.change(ctx, ipc.ScheduleTask{
		TaskID: task.TaskID, Prompt: task.Prompt, Script: task.Script, ScheduleType: task.ScheduleType, ScheduleValue: task.ScheduleValue,
		Timezone: task.Timezone, ContextMode: task.ContextMode, TargetJID: task.TargetJID,
	})
}

// Update changes a task. Only the host knows the fields that are kept, so a
// partial schedule is checked as far as it is given.
func (c Client) Update(ctx context.Context, update TaskUpdate) (*ChangedTask, error) {
	var zone string
	if update.Timezone != nil {
		zone = *update.Timezone
	}
	var err error
	switch {
	case update == TaskUpdate{TaskID: update.TaskID}:
		err = refusal.InvalidRequest.Errorf("the update changes nothing; give a prompt, script, schedule or time zone")
	case update.ScheduleType != nil && update.ScheduleValue != nil:
		_, err = schedule.Parse(*update.ScheduleType, *update.ScheduleValue, zone)
	case zone != "" && zone != schedule.Local:
		_, err = schedule.LoadZone(zone)
	}
	if err != nil {
		return nil, err
	}
	return c.change(ctx, ipc.UpdateTask(update))
}

// Pause keeps a task from being dispatched.
func (c Client) Pause(ctx context.Context, task TaskRef) (*ChangedTask, error) {
	return c.change(ctx, ipc.PauseTask(task))
}

// Resume undoes Pause.
func (c Client) Resume(ctx context.Context, task TaskRef) (*ChangedTask, error) {
	return c.change(ctx, ipc.ResumeTask(task))
}

func taskCall(body ipc.Body) call {
	return call{id: ipc.NewID(), body: body, effect: true, wait: hostWait, waitingFor: "the host"}
}

func (c Client) change(ctx context.Context, body ipc.Body) (*ChangedTask, error) {
	requestedAt := time.Now()
	changed, err := askFor[ipc.ChangedTask](ctx, c, taskCall(body))
	if err != nil {
		return nil, err
	}
	return &ChangedTask{ChangedTask: *changed, RequestedAt: schedule.Format(requestedAt)}, nil
}

// Cancel removes a task. It succeeds only once the snapshot shows the task
// gone, and gives the host's receipt whatever that says.
func (c Client) Cancel(ctx context.Context, task TaskRef) (*ipc.Receipt, error) {
	call := taskCall(ipc.CancelTask(task))
	reply, err := c.ask(ctx, call)
	if err != nil {
		return nil, err
	}
	receipt, err := taskproof.ParseReceipt(reply.Data, call.id, task.TaskID)
	if err != nil {
		return nil, call.badReply(err)
	}
	switch receipt.Outcome {
	case taskproof.OutcomeDenied:
		err = Denied.errorf(string(refusal.Denied), "this group may not cancel that task")
	case taskproof.OutcomeFailed:
		err = Failed.errorf(codeDeclined, "the host could not cancel the task and changed nothing")
	case taskproof.OutcomeUncertain:
		err = Unconfirmed.errorf(string(refusal.Uncertain), "the task may or may not be cancelled; do not send it again, but verify that it is absent")
	default:
		err = taskproof.NewReader().Cancelled(receipt)
	}
	return &ipc.Receipt{
		SchemaVersion: ipc.SchemaVersion, RequestID: receipt.RequestID, TaskID: receipt.TaskID,
		Outcome: receipt.Outcome, ObservedAt: schedule.Format(receipt.ObservedAt),
	}, err
}
