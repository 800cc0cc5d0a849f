package owner

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) statusCommand() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "status", Short: "Summarise the authority on one screen",
		Long:    "Summarise the authority on one screen. The exit code is 1 if it is not running.",
		Example: "  authority status", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			s, err := admin.Status(cmd.Context(), &pb.StatusRequest{})
			switch {
			case err != nil:
				return err
			case command.WantsJSON(cmd):
				err = command.JSON(cmd, s)
			default:
				printStatus(cmd, s)
			}
			if err == nil && s.GetStartedAt() == nil {
				return &command.Exit{Code: 1}
			}
			return err
		}),
	})
}

func printStatus(cmd *cobra.Command, s *pb.StatusResponse) {
	line := func(label string, parts ...string) {
		var said []string
		for _, part := range parts {
			if part != "" {
				first, _, _ := strings.Cut(part, "\n") // doctor has the rest
				said = append(said, printable.Line(first))
			}
		}
		command.Printf(cmd, "%-10s %s\n", label, strings.Join(said, "; "))
	}
	running := "NOT RUNNING"
	if s.GetStartedAt() != nil {
		running = "running for " + time.Since(s.GetStartedAt().AsTime()).Round(time.Second).String()
	}
	line("Authority", running, when(s.GetPaused(), "PAUSED"))
	line("Data", s.GetDataDir(), when(s.GetStorageFault() != "", "UNUSABLE: "+s.GetStorageFault()))
	line("Groups", fmt.Sprint(s.GetGroups()))
	if len(s.GetBridges()) == 0 {
		line("Bridge", "NOT ATTACHED")
	}
	for _, bridge := range s.GetBridges() {
		line("Bridge", "attached", when(len(bridge.GetProblems()) > 0, "DEGRADED: "+strings.Join(bridge.GetProblems(), "\n")))
	}
	line("Vehicles", onOrOff(s.GetTessieEnabled()), when(s.GetPolicyFault() != "", "NO USABLE POLICY: "+s.GetPolicyFault()),
		count(s.GetQueueDepth(), "under way"), count(s.GetUncertainCommands(), "UNCERTAIN"))
	line("Harnesses", onOrOff(s.GetHarnessesEnabled()), count(s.GetPendingApprovals(), "WAITING FOR APPROVAL"))
	line("Tasks", onOrOff(s.GetTasksEnabled()), count(s.GetTasks(), "stored"), count(s.GetDueTasks(), "due"), count(s.GetRunningTasks(), "running"),
		count(s.GetUncertainRuns(), "UNCERTAIN"), when(s.GetTasksEnabled(), fmt.Sprint("runners: ", s.GetRunners())))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func count(n int32, what string) string { return when(n > 0, fmt.Sprintf("%d %s", n, what)) }

func onOrOff(on bool) string { return when(on, "on") + when(!on, "off") }
