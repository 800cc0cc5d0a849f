package owner

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) tasksCommand() *cobra.Command {
	return command.Heading("tasks", "See, schedule and run tasks",
		a.tasksList(), a.tasksShow(), a.tasksAdd(),
		a.taskCommand("pause", "Keep a task from running until it is resumed", pauseTask),
		a.taskCommand("resume", "Let a paused task run again", resumeTask),
		a.taskCommand("run", "Run a task once now, and leave its schedule as it is", runTask),
		a.taskCommand("cancel", "Remove any group's task, with its history", cancelTask),
		a.tasksPreview(), a.tasksRunner(), a.tasksDispatch())
}

const tasksPerPage = 5000

func (a *app) tasksList() *cobra.Command {
	var folder string
	cmd := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the tasks, and how each one's last run ended",
		Example: "  authority tasks list --group family", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			request := &pb.ListTasksRequest{Group: folder, PageSize: tasksPerPage}
			nextPage := func() (tasks []*pb.Task, more bool, err error) {
				response, err := admin.ListTasks(cmd.Context(), request)
				request.PageToken = response.GetNextPageToken()
				return response.GetTasks(), request.PageToken != "", err
			}
			table := command.Table{
				Header: "ID\tGROUP\tSTATUS\tNEXT RUN\tLAST RUN\tTASK",
				Empty:  "There are no tasks. Add one with authority tasks add.",
			}
			return command.ListPages(cmd, nextPage, table, taskRow)
		}),
	})
	cmd.Flags().StringVar(&folder, "group", "", "only the tasks of this `folder`")
	return cmd
}

func taskRow(t *pb.Task) []string {
	last := cmp.Or(t.LastRun.GetOutcome(), "-")
	return []string{t.Id, t.Group, t.Status, nextRun(t), last, scheduleText(t) + ": " + printable.Cut(t.Prompt, 40)}
}

func nextRun(t *pb.Task) string {
	if at, ok := schedule.ParseInstant(t.GetNextRun()); ok && (t.Status == "active" || t.Status == "paused") {
		return command.Time(at)
	}
	return "-"
}

var zeroUnits = regexp.MustCompile(`(?:(h)0m|(m))0s$`)

func scheduleText(t *pb.Task) string {
	if span, err := time.ParseDuration(t.ScheduleValue + "ms"); err == nil && t.ScheduleType == schedule.Interval {
		return "every " + zeroUnits.ReplaceAllString(span.String(), "$1$2")
	}
	return strings.TrimSpace(t.ScheduleType + " " + t.ScheduleValue + " " + t.Timezone)
}

func (a *app) tasksShow() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "show ID", Short: "Show a task, and how its last runs ended",
		Example: "  authority tasks show morning-brief", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListTaskRuns(cmd.Context(), &pb.ListTaskRunsRequest{TaskId: args[0]})
			if err != nil {
				return err
			}
			if command.WantsJSON(cmd) {
				return command.JSON(cmd, response)
			}
			printTask(cmd, response.Task, response.Runs)
			return nil
		}),
	})
}

func printTask(cmd *cobra.Command, t *pb.Task, runs []*pb.PastRun) {
	for _, field := range [][2]string{
		{"Task", t.Id}, {"Group", t.Group}, {"Schedule", scheduleText(t)}, {"Status", t.Status},
		{"Next run", nextRun(t)}, {"Context", t.ContextMode}, {"Author", t.AuthorTier},
		{"Prompt", t.Prompt}, {"Script", cmp.Or(t.Script, "-")},
	} {
		// The margin keeps a line of an agent's text from passing for a field.
		command.Printf(cmd, "%-9s %s\n", field[0], strings.ReplaceAll(field[1], "\n", "\n        | "))
	}
	if len(runs) == 0 {
		command.Printf(cmd, "\nIt has not run.\n")
	}
	for _, run := range runs {
		at, _ := time.Parse(time.RFC3339, cmp.Or(run.StartedAt, run.ScheduledFor))
		shown := ipc.PastRun{DurationMS: run.DurationMs, Outcome: run.Outcome, Detail: run.Detail, Output: run.Output}
		command.Printf(cmd, "\n%s", shown.Text(command.Time(at)))
	}
}

// maxPreviewed is the greatest --count that tasks preview takes.
const maxPreviewed = 10_000

func (a *app) tasksPreview() *cobra.Command {
	var expression, zone, after string
	var count int
	cmd := &cobra.Command{
		Use: "preview --cron EXPR", Short: "Print when a cron expression is due, in UTC",
		Example: `  authority tasks preview --cron "30 2 * * *" --zone America/New_York ` +
			`--after 2027-03-13T12:00:00Z --count 3`,
		Args: cobra.NoArgs,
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
