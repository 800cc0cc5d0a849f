package owner

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/runner"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) taskCommands() []*cobra.Command {
	cancel := &cobra.Command{
		Use: "cancel ID", Short: "Remove any group's task",
		Example: "  authority tasks cancel morning-brief", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			if _, err := admin.RemoveTask(cmd.Context(), &pb.RemoveTaskRequest{TaskId: args[0]}); err != nil {
				return err
			}
			command.Printf(cmd, "Cancelled %s.\n", args[0])
			return nil
		}),
	}
	tasks := command.Heading("tasks", "See, cancel and run the tasks that agents scheduled",
		a.tasksList(), cancel, a.tasksPreview(), a.tasksDispatch())
	return []*cobra.Command{tasks, a.timezoneCommand()}
}

func (a *app) tasksList() *cobra.Command {
	var folder string
	cmd := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the tasks, and how each one's last run ended",
		Example: "  authority tasks list --group family", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListTasks(cmd.Context(), &pb.ListTasksRequest{Group: folder})
			if err != nil {
				return err
			}
			return command.List(cmd, response.Tasks, "ID\tGROUP\tSCHEDULE\tSTATUS\tNEXT RUN\tLAST RUN\tPROMPT", taskRow)
		}),
	})
	cmd.Flags().StringVar(&folder, "group", "", "only the tasks of this `folder`")
	return cmd
}

func taskRow(t *pb.Task) []string {
	next := "-"
	if at, ok := schedule.ParseInstant(t.NextRun); ok && (t.Status == "active" || t.Status == "paused") {
		next = command.Time(at)
	}
	when := strings.TrimSpace(t.ScheduleType + " " + t.ScheduleValue + " " + t.Timezone)
	last := cmp.Or(t.LastRun.GetOutcome(), "-")
	return []string{t.Id, t.Group, when, t.Status, next, last, printable.Cut(t.Prompt, 40)}
}

const maxPreviewed = 10_000

func (a *app) tasksPreview() *cobra.Command {
	var expression, zone, after string
	var count int
	cmd := &cobra.Command{
		Use: "preview --cron EXPR", Short: "Print when a cron expression is due, in UTC",
		Example: `  authority tasks preview --cron "30 2 * * *" --zone America/New_York --after 2027-03-13T12:00:00Z --count 3`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			at := time.Now()
			if after != "" {
				if at, err = time.Parse(time.RFC3339, after); err != nil {
					return fmt.Errorf("--after %q is not an RFC 3339 time; write it as 2027-03-13T12:00:00Z", after)
				}
			}
			if count < 1 || count > maxPreviewed {
				return fmt.Errorf("--count is %d; it must be from 1 to %d", count, maxPreviewed)
			}
			if zone == schedule.Local {
				return errors.New("preview opens no store, so it does not know your zone; " +
					`pass --zone "$(authority timezone)"`)
			}
			var zones schedule.Zones
			if zone == "" {
				if zones.Host, err = schedule.HostZone(a.Zone); err != nil {
					return err
				}
			}
			parsed, err := schedule.Parse(schedule.Cron, expression, zone)
			if err != nil {
				return err
			}
			for range count {
				at = parsed.First(at, zones)
				command.Printf(cmd, "%s\n", schedule.Format(at))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&expression, "cron", "", "the cron `expression`")
	cmd.Flags().StringVar(&zone, "zone", "", "the IANA `zone` to read it in, by default the host's")
	cmd.Flags().StringVar(&after, "after", "", "the RFC 3339 `time` to start after, by default now")
	cmd.Flags().IntVar(&count, "count", 5, "how many due times to print")
	_ = cmd.MarkFlagRequired("cron")
	return cmd
}

func (a *app) tasksDispatch() *cobra.Command {
	var r runner.Runner
	cmd := &cobra.Command{
		Use: "dispatch -- CMD [ARG...]", Short: "Start a command for each task as it falls due",
		Long: `Start CMD for each task as it falls due, with the task as JSON on standard input
and its NANOCLAW_ variables in the environment. Exit code 0 is reported as success.
The runner waits for an authority that is down, and goes on until it is stopped.`,
		Example: "  authority tasks dispatch -- ./start-agent.sh", Args: cobra.MinimumNArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			if r.MaxRunning < 1 || r.MaxRunning > task.MaxRunning || r.Timeout <= 0 {
				return fmt.Errorf("--max-running must be from 1 to %d, and --timeout longer than zero", task.MaxRunning)
			}
			if err := a.checkRunner(args[0]); err != nil {
				return err
			}
			r.Admin, r.Logger, r.Command = admin, a.Logger(), args
			return r.Serve(cmd.Context())
		}),
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().IntVar(&r.MaxRunning, "max-running", task.DefaultRunning,
		"how many tasks may run at once; the others stay due")
	cmd.Flags().DurationVar(&r.Timeout, "timeout", 30*time.Minute, "how long one run may take")
	return cmd
}

// checkRunner finds a mistyped command before it has used up a dispatch or a notice.
func (a *app) checkRunner(program string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("the command cannot be started: %w", err)
	}
	return rpc.CheckPath(a.served().AdminSocket())
}
