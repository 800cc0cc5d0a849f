package owner

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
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
		a.tasksList(), cancel, a.tasksPreview(), a.tasksRunner(), a.tasksDispatch())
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
