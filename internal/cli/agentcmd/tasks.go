package agentcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

func (t *tools) tasks() *cobra.Command {
	return command.Heading("tasks", "Manage tasks, and prove what happened to them",
		t.schedule(), t.update(),
		t.switchTask("pause", "Keep a task from running", agent.Client.Pause),
		t.switchTask("resume", "Let a paused task run again", agent.Client.Resume),
		t.cancel(), listTasks(), capabilities(), verify())
}

var scheduleFlags = []string{schedule.Cron, schedule.Interval, schedule.Once}

// contentFlags are the flags for what Update can change.
func contentFlags(cmd *cobra.Command, task *agent.Definition) {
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
	cmd.MarkFlagsMutuallyExclusive(scheduleFlags...)
}

// definitionFlags are the flags for a whole task.
func definitionFlags(cmd *cobra.Command, task *agent.Definition) {
	contentFlags(cmd, task)
	cmd.Flags().StringVar(&task.ContextMode, "context", "isolated", "isolated, or group to share the chat's history")
	cmd.MarkFlagsOneRequired(scheduleFlags...)
	require(cmd, "prompt")
}

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		_ = cmd.MarkFlagRequired(flag) // fails only for a flag that is not defined
	}
}

func showChange(cmd *cobra.Command, changed *agent.ChangedTask, err error) error {
	return show(cmd, changed, err, func(task *agent.ChangedTask) error {
		if task.NextRun == nil {
			return say(cmd, "%s: no next run", task.TaskID)
		}
		return say(cmd, "%s: next run %s", task.TaskID, *task.NextRun)
	})
}

func (t *tools) schedule() *cobra.Command {
	var task agent.NewTask
	cmd := &cobra.Command{
		Use: "schedule", Short: "Schedule a new task", Args: cobra.NoArgs,
		Example: `  ipc-bridge agent tasks schedule --id morning --cron "0 7 * * *" --timezone local --prompt "Check the battery"`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			changed, err := t.client(cmd).Schedule(cmd.Context(), task)
			return showChange(cmd, changed, err)
		},
	}
	definitionFlags(cmd, &task.Definition)
	cmd.Flags().StringVar(&task.TaskID, "id", "", "the task's id (default: made by the host)")
	cmd.Flags().StringVar(&task.TargetJID, "chat", "", "another group's chat; only main may name one")
	return withEffect(cmd)
}

func (t *tools) update() *cobra.Command {
	var task agent.Definition
	cmd := &cobra.Command{
		Use: "update ID", Short: "Change a task; an empty --script or --timezone clears it", Args: cobra.ExactArgs(1),
		Example: `  ipc-bridge agent tasks update morning --cron "30 7 * * *"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			given := func(flag string, value *string) *string {
				if cmd.Flags().Changed(flag) {
					return value
				}
				return nil
			}
			changed, err := t.client(cmd).Update(cmd.Context(), agent.TaskUpdate{
				TaskID: args[0], Prompt: given("prompt", &task.Prompt), Script: given("script", &task.Script), Timezone: given("timezone", &task.Timezone),
				// The flag that gives a schedule is named for its type.
				ScheduleType: given(task.ScheduleType, &task.ScheduleType), ScheduleValue: given(task.ScheduleType, &task.ScheduleValue),
			})
			return showChange(cmd, changed, err)
		},
	}
	contentFlags(cmd, &task)
	return withEffect(cmd)
}

func (t *tools) switchTask(verb, short string, change func(agent.Client, context.Context, agent.TaskRef) (*agent.ChangedTask, error)) *cobra.Command {
	return withEffect(&cobra.Command{
		Use: verb + " ID", Short: short, Args: cobra.ExactArgs(1), Example: "  ipc-bridge agent tasks " + verb + " morning",
		RunE: func(cmd *cobra.Command, args []string) error {
			changed, err := change(t.client(cmd), cmd.Context(), agent.TaskRef{TaskID: args[0]})
			return show(cmd, changed, err, func(task *agent.ChangedTask) error { return say(cmd, "%s: %sd", task.TaskID, verb) })
		},
	})
}

func (t *tools) cancel() *cobra.Command {
	return withEffect(&cobra.Command{
		Use: "cancel ID", Short: "Remove a task, and check in the snapshot that it is gone", Args: cobra.ExactArgs(1),
		Example: "  ipc-bridge agent tasks cancel morning",
		RunE: func(cmd *cobra.Command, args []string) error {
			receipt, err := t.client(cmd).Cancel(cmd.Context(), agent.TaskRef{TaskID: args[0]})
			return show(cmd, receipt, err, func(r *ipc.Receipt) error { return say(cmd, "%s: %s at %s", r.TaskID, r.Outcome, r.ObservedAt) })
		},
	})
}
