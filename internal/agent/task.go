package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const exampleTask = ` --cron "0 7 * * *" --timezone local --prompt "Check the battery"`

func init() { powers = append(powers, listedIf(hasTasks, taskPower)) }

var taskPower = heading{"tasks", "Manage tasks, and prove what happened to them", []toolset{
	tool[newTask, ChangedTask]{
		name: "schedule_task", effect: additive,
		description: "Schedule a new task. An existing task is never overwritten.",
		use:         "schedule", short: "Schedule a new task", example: "tasks schedule --id morning" + exampleTask,
		bind: bindNewTask, call: Client.schedule, print: printNextRun,
	},
	tool[taskUpdate, ChangedTask]{
		name: "update_task", effect: destructive, description: "Replace the given fields of a task.",
		use: "update ID", short: "Change a task; an empty --script or --timezone clears it",
		example: `tasks update morning --cron "30 7 * * *"`,
		bind:    bindUpdate, call: Client.update, print: printNextRun,
	},
	tool[taskRef, ChangedTask]{
		name: "pause_task", effect: destructive, description: "Keep a task from running until it is resumed.",
		use: "pause ID", short: "Keep a task from running", example: "tasks pause morning",
		bind: bindTaskRef, call: Client.pause,
		print: func(cmd *cobra.Command, t *ChangedTask) error { return printResult(cmd, t, "%s: paused", t.TaskID) },
	},
	tool[taskRef, ChangedTask]{
		name: "resume_task", effect: destructive, description: "Let a paused task run again.",
		use: "resume ID", short: "Let a paused task run again", example: "tasks resume morning",
		bind: bindTaskRef, call: Client.resume,
		print: func(cmd *cobra.Command, t *ChangedTask) error { return printResult(cmd, t, "%s: resumed", t.TaskID) },
	},
	tool[cancellation, ipc.Receipt]{
		name: "cancel_task", effect: destructive,
		description: "Remove a task for good, and return the host's receipt once the snapshot shows it gone.",
		use:         "cancel ID", short: "Remove a task, and check in the snapshot that it is gone",
		example: "tasks cancel morning", bind: bindCancellation, call: Client.cancel,
		print: func(cmd *cobra.Command, r *ipc.Receipt) error {
			return printResult(cmd, r, "%s: %s at %s", r.TaskID, r.Outcome, r.ObservedAt)
		},
	},
	snapshotTools,
	runTools,
}}

type taskRef struct {
	TaskID string `json:"task_id"`
}

func bindTaskRef(cmd *cobra.Command, task *taskRef) { bindID(cmd, &task.TaskID) }

// bindID makes a task's id the command's one argument.
func bindID(cmd *cobra.Command, id *string) {
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(1), func(_ *cobra.Command, args []string) error {
		*id = args[0]
		return nil
	})
}

// bindContent adds the flags for what an update can change.
func bindContent(cmd *cobra.Command, task *taskproof.Definition) {
	flags := cmd.Flags()
	flags.StringVar(&task.Prompt, "prompt", "", "what the agent is told when the task is due")
	flags.StringVar(&task.Script, "script", "", "a precheck that the host's runner gets with the prompt")
	flags.StringVar(&task.Timezone, "timezone", "", "an IANA name, or local to follow the owner")
	for kind, help := range map[string]string{
		schedule.Cron:     "due whenever this `expression` of 5 or 6 fields matches",
		schedule.Interval: "due after each span of this many `milliseconds`",
		schedule.Once:     "due at this `time`, such as 2030-01-31T09:00:00",
	} {
		flags.Func(kind, help, func(value string) error {
			task.ScheduleType, task.ScheduleValue = kind, value
			return nil
		})
	}
	cmd.MarkFlagsMutuallyExclusive(schedule.Cron, schedule.Interval, schedule.Once)
}

// bindDefinition adds the flags for a whole task.
func bindDefinition(cmd *cobra.Command, task *taskproof.Definition) {
	bindContent(cmd, task)
	cmd.Flags().StringVar(&task.ContextMode, "context", "isolated", "isolated, or group to share the chat's history")
	cmd.MarkFlagsOneRequired(schedule.Cron, schedule.Interval, schedule.Once)
	requireFlags(cmd, "prompt")
}

type newTask struct {
	taskproof.Definition
	TaskID    string `json:"task_id,omitempty" jsonschema:"made by the host if left out"`
	TargetJID string `json:"target_jid,omitempty" jsonschema:"another group's chat; only main may name one"`
}

func bindNewTask(cmd *cobra.Command, task *newTask) {
	bindDefinition(cmd, &task.Definition)
	cmd.Flags().StringVar(&task.TaskID, "id", "", "the task's id (default: made by the host)")
	cmd.Flags().StringVar(&task.TargetJID, "chat", "", "another group's chat; only main may name one")
}

// schedule checks the task before the host does, because the host's refusals
// have fixed messages that cannot name the cause.
func (c Client) schedule(ctx context.Context, task newTask) (*ChangedTask, error) {
	if err := checkSchedule(task.ScheduleType, task.ScheduleValue, task.Timezone); err != nil {
		return nil, err
	}
	if task.Prompt == "" {
		return nil, invalidf("a task needs a prompt")
	}
	if err := ipc.CheckTaskText(task.Prompt, task.Script); err != nil {
		return nil, err
	}
	if mode := task.ContextMode; mode != "" && mode != "group" && mode != "isolated" {
		return nil, invalidf("the context mode %.40q is not group or isolated", mode)
	}
	return c.change(ctx, ipc.ScheduleTask{
		TaskID: task.TaskID, Prompt: task.Prompt, Script: task.Script, ContextMode: task.ContextMode,
		ScheduleType: task.ScheduleType, ScheduleValue: task.ScheduleValue, Timezone: task.Timezone,
		TargetJID: task.TargetJID,
	})
}

// justGone is how far in the past a one-time task may be. It is then due at once.
const justGone = 15 * time.Minute

// checkSchedule also refuses a time that is long past. Models often have the
// date wrong, and the host would run the task at once.
func checkSchedule(kind, value, zone string) error {
	stored, _ := schedule.Complete(kind, value, zone, "")
	parsed, err := schedule.Parse(kind, stored, zone)
	if err != nil || parsed.Recurs() {
		return err
	}
	// Only the host knows its own zone and the owner's, so the time must have passed in every zone.
	lastZone := time.FixedZone("", -12*60*60)
	now := time.Now()
	if now.Sub(parsed.First(now, schedule.Zones{Host: lastZone, Owner: lastZone})) > justGone {
		return refusal.InvalidSchedule.Errorf("%s is in the past, and nothing was stored; the present time is %s",
			value, now.Format(time.RFC3339))
	}
	return nil
}

func isOnce(value string) bool {
	stored, _ := schedule.Complete(schedule.Once, value, "", "")
	_, err := schedule.Parse(schedule.Once, stored, "")
	return err == nil
}

// taskUpdate changes the fields that are not nil.
type taskUpdate struct {
	TaskID        string  `json:"task_id"`
	Prompt        *string `json:"prompt,omitzero"`
	Script        *string `json:"script,omitzero" jsonschema:"empty clears it"`
	ScheduleType  *string `json:"schedule_type,omitzero" jsonschema:"cron, interval or once"`
	ScheduleValue *string `json:"schedule_value,omitzero" jsonschema:"a cron expression, milliseconds from 60000, or a time such as 2030-01-31T09:00:00"`
	Timezone      *string `json:"timezone,omitzero" jsonschema:"empty clears it"`
}

func bindUpdate(cmd *cobra.Command, update *taskUpdate) {
	var task taskproof.Definition
	bindID(cmd, &update.TaskID)
	bindContent(cmd, &task)
	ifGiven := func(flag string, value *string) *string {
		if cmd.Flags().Changed(flag) {
			return value
		}
		return nil
	}
	cmd.PreRun = func(*cobra.Command, []string) {
		update.Prompt = ifGiven("prompt", &task.Prompt)
		update.Script = ifGiven("script", &task.Script)
		update.Timezone = ifGiven("timezone", &task.Timezone)
		if task.ScheduleType != "" {
			update.ScheduleType, update.ScheduleValue = &task.ScheduleType, &task.ScheduleValue
		}
	}
}

// update checks only the part of a schedule that is given, since only the host knows the rest.
func (c Client) update(ctx context.Context, update taskUpdate) (*ChangedTask, error) {
	var zone string
	if update.Timezone != nil {
		zone = *update.Timezone
	}
	var err error
	switch {
	case update == taskUpdate{TaskID: update.TaskID}:
		err = invalidf("the update changes nothing; give a prompt, script, schedule or time zone")
	case update.ScheduleType != nil && update.ScheduleValue != nil:
		err = checkSchedule(*update.ScheduleType, *update.ScheduleValue, zone)
	case update.ScheduleValue != nil && isOnce(*update.ScheduleValue):
		err = checkSchedule(schedule.Once, *update.ScheduleValue, zone)
	case zone != "" && zone != schedule.Local:
		_, err = schedule.LoadZone(zone)
	}
	if err != nil {
		return nil, err
	}
	if err := ipc.CheckTaskText(*cmp.Or(update.Prompt, new("")), *cmp.Or(update.Script, new(""))); err != nil {
		return nil, err
	}
	return c.change(ctx, ipc.UpdateTask(update))
}

func (c Client) pause(ctx context.Context, task taskRef) (*ChangedTask, error) {
	return c.change(ctx, ipc.PauseTask(task))
}

func (c Client) resume(ctx context.Context, task taskRef) (*ChangedTask, error) {
	return c.change(ctx, ipc.ResumeTask(task))
}

// ChangedTask is the host's answer to a change that it has stored.
type ChangedTask struct {
	ipc.ChangedTask
	RequestedAt string `json:"requested_at"` // the since with which to verify this operation
}

func taskRequest(body ipc.Body) request {
	return request{
		id: ipc.NewID(), body: body, hasEffect: true, timeout: hostTimeout, waitingFor: "the host", isTask: true,
	}
}

// checkTasksOn refuses while tasks are off. The bridge then leaves task files to
// the host program, so no refusal would come from the host.
func (c Client) checkTasksOn() error {
	switch abilities := c.abilities(); {
	case abilities == nil || abilities.Tasks:
		return nil
	case abilities.Tier == "untrusted":
		return denied.errorf(refusal.Denied, "%s", refusal.Denied.Message())
	}
	return denied.errorf(refusal.Disabled, "%s", refusal.Disabled.Message())
}

func (c Client) change(ctx context.Context, body ipc.Body) (*ChangedTask, error) {
	requestedAt := time.Now()
	changed, err := askFor[ipc.ChangedTask](ctx, c, taskRequest(body))
	if err != nil {
		return nil, err
	}
	return &ChangedTask{ChangedTask: *changed, RequestedAt: schedule.Format(requestedAt)}, nil
}

func printNextRun(cmd *cobra.Command, task *ChangedTask) error {
	if task.NextRun == nil {
		return printResult(cmd, task, "%s: no next run", task.TaskID)
	}
	return printResult(cmd, task, "%s: next run %s", task.TaskID, *task.NextRun)
}

type cancellation struct {
	TaskID    string `json:"task_id"`
	RequestID string `json:"request_id,omitempty" jsonschema:"names this attempt, in up to 128 letters, digits, _ or -; used again, it gets the same receipt"`
}

func bindCancellation(cmd *cobra.Command, task *cancellation) {
	bindID(cmd, &task.TaskID)
	cmd.Flags().StringVar(&task.RequestID, "request-id", "",
		"names this attempt; used again, it gets the same receipt (default: a new id)")
}

// cancel succeeds only if the snapshot shows the task gone. It returns the host's receipt either way.
func (c Client) cancel(ctx context.Context, task cancellation) (*ipc.Receipt, error) {
	r := taskRequest(ipc.CancelTask{TaskID: task.TaskID})
	r.id = cmp.Or(task.RequestID, r.id)
	if !ipc.ValidID(r.id) {
		return nil, invalidf("the request id %.40q is not 1 to 128 letters, digits, _ or -", r.id)
	}
	reply, err := c.ask(ctx, r)
	if err != nil {
		return nil, err
	}
	receipt, err := taskproof.ParseReceipt(reply.Data, r.id, task.TaskID)
	if err != nil {
		return nil, r.badReply(err)
	}
	switch receipt.Outcome {
	case taskproof.OutcomeDenied:
		return &receipt, denied.errorf(refusal.Denied, "this group may not cancel that task")
	case taskproof.OutcomeFailed:
		return &receipt, failed.errorf("declined", "the host could not cancel the task and changed nothing")
	case taskproof.OutcomeUncertain:
		return &receipt, unconfirmed.errorf(refusal.Uncertain,
			"the task may or may not be cancelled; do not send it again, but verify that it is absent")
	}
	return &receipt, taskproof.NewReader().Cancelled(receipt) // check: cancellation-read-back
}
