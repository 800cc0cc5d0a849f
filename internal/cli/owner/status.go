package owner

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/server"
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
	line("Sockets", "admin "+s.GetAdminSocket(), "agent "+s.GetAgentSocket())
	line("Groups", fmt.Sprint(s.GetGroups()))
	if len(s.GetBridges()) == 0 {
		line("Bridge", "NOT ATTACHED")
	}
	for _, bridge := range s.GetBridges() {
		problems := bridge.GetProblems()
		line("Bridge", "attached", when(len(problems) > 0, "DEGRADED: "+strings.Join(problems, "\n")))
	}
	for _, power := range s.GetPowers() {
		parts := []string{"off", when(power.GetFault() != "", "UNUSABLE: "+power.GetFault())}
		if power.GetEnabled() {
			parts[0] = "on"
		}
		for _, count := range power.GetCounts() {
			parts = append(parts, when(count.GetValue() > 0, fmt.Sprintf("%d %s", count.GetValue(), count.GetLabel())))
		}
		line(power.GetName(), parts...)
	}
	if advice := s.GetRestoreAdvice(); advice != "" {
		command.Printf(cmd, "\n%s\n%s\n", advice, server.RestoreFix)
	}
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
