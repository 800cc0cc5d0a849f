package owner

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) tasksAdd() *cobra.Command {
	t := &pb.Task{}
	cmd := command.WithJSON(&cobra.Command{
		Use: "add --group FOLDER --prompt TEXT", Short: "Schedule a task for a group", Args: cobra.NoArgs,
		Example: `  authority tasks add --group family --id morning-brief --cron "0 7 * * *" --prompt "Send the brief"`,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			if file, err := os.Stat(t.Script); err == nil && file.Mode().IsRegular() && !filepath.IsAbs(t.Script) {
				return fmt.Errorf(`--script takes the text, since the container cannot see this file; pass "$(cat %s)"`,
					shellescape.Quote(t.Script))
			}
			response, err := admin.AddTask(cmd.Context(), &pb.AddTaskRequest{Task: t})
			if err != nil {
				return err
			}
			if command.WantsJSON(cmd) {
				return command.JSON(cmd, response.Task)
			}
			command.Printf(cmd, "Added %s. Next run: %s.\n", response.Task.Id, nextRun(response.Task))
			return nil
		}),
	})
	flags := cmd.Flags()
	flags.StringVar(&t.Group, "group", "", "the `folder` in whose container it runs")
	flags.StringVar(&t.Id, "id", "", "the task's id (default: a new one)")
	flags.StringVar(&t.Prompt, "prompt", "", "what the agent is told when the task is due")
	flags.StringVar(&t.Script, "script", "", "the text of a bash precheck, which decides whether to wake the agent")
	flags.StringVar(&t.Timezone, "timezone", "", "an IANA `zone`, or local to follow yours (default: the host's)")
	flags.StringVar(&t.ContextMode, "context", "isolated", "isolated, or group to share the chat's history")
	for kind, help := range map[string]string{
		schedule.Cron:     "due whenever this `expression` of 5 or 6 fields matches",
		schedule.Interval: "due after each `span`, such as 90m, 1h or 7d",
		schedule.Once:     "due at this `time`, such as 2030-01-31T09:00",
	} {
		flags.Func(kind, help, func(value string) error {
			t.ScheduleType, t.ScheduleValue = kind, value
			if _, err := strconv.ParseUint(value, 10, 64); kind != schedule.Interval || err == nil {
				return nil // a bare number is milliseconds, as it is for agents
			}
			span, err := parseDuration(value)
			t.ScheduleValue = strconv.FormatInt(span.Milliseconds(), 10)
			return err
		})
	}
	cmd.MarkFlagsMutuallyExclusive(schedule.Cron, schedule.Interval, schedule.Once)
	cmd.MarkFlagsOneRequired(schedule.Cron, schedule.Interval, schedule.Once)
	_ = cmd.MarkFlagRequired("group")
	_ = cmd.MarkFlagRequired("prompt")
	return cmd
}

// taskCommand is a command that changes one task, and prints the sentence that change returns.
func (a *app) taskCommand(
	verb, short string, change func(cmd *cobra.Command, id string, admin pb.AdminServiceClient) (string, error),
) *cobra.Command {
	return &cobra.Command{
		Use: verb + " ID", Short: short, Args: cobra.ExactArgs(1),
		Example: "  authority tasks " + verb + " morning-brief",
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			done, err := change(cmd, args[0], admin)
			if err == nil {
				command.Printf(cmd, "%s\n", printable.Line(done))
			}
			return err
		}),
	}
}

func pauseTask(cmd *cobra.Command, id string, admin pb.AdminServiceClient) (string, error) {
	_, err := admin.SetTaskPaused(cmd.Context(), &pb.SetTaskPausedRequest{TaskId: id, Paused: true})
	return "Paused " + id + ".", err
}

func resumeTask(cmd *cobra.Command, id string, admin pb.AdminServiceClient) (string, error) {
	response, err := admin.SetTaskPaused(cmd.Context(), &pb.SetTaskPausedRequest{TaskId: id})
	return "Resumed " + id + ". Next run: " + nextRun(response.GetTask()) + ".", err
}

func runTask(cmd *cobra.Command, id string, admin pb.AdminServiceClient) (string, error) {
	response, err := admin.RunTask(cmd.Context(), &pb.RunTaskRequest{TaskId: id})
	waitsFor := cmp.Or(response.GetWaitsFor(), "a free runner")
	return id + " is due now, and waits for " + waitsFor + ". See how it ends with authority tasks show.", err
}

func cancelTask(cmd *cobra.Command, id string, admin pb.AdminServiceClient) (string, error) {
	_, err := admin.RemoveTask(cmd.Context(), &pb.RemoveTaskRequest{TaskId: id})
	return "Cancelled " + id + ".", err
}
