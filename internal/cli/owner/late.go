package owner

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) lateCommand() *cobra.Command {
	status := command.WithJSON(&cobra.Command{
		Use: "status", Short: "Show the last week's proposals, what was sent, and why anything held",
		Example: "  authority late status", Args: cobra.NoArgs, RunE: a.withAdmin(printLateStatus),
	})
	cancel := &cobra.Command{
		Use: "cancel ID", Short: "Take back a proposal, or your yes to it",
		Example: "  authority late cancel 5f0c2a9be174", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.CancelLateProposal(cmd.Context(), &pb.CancelLateProposalRequest{Id: args[0]})
			if p := response.GetProposal(); err == nil {
				command.Printf(cmd, "Proposal %s is %s, and allows no further email.\n", p.GetShortId(), p.GetState())
			}
			return err
		}),
	}
	return command.Heading("late", "See and take back the messages about running late", status, cancel)
}

func printLateStatus(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	r, err := admin.ListLateRecords(cmd.Context(), &pb.ListLateRecordsRequest{})
	if err != nil {
		return err
	}
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, r)
	}
	return errors.Join(
		printSection(cmd, "Proposals", r.GetProposals(), "ID\tEVENT\tSTATE\tEXPIRES\tTO\tTITLE", proposalRow),
		printSection(cmd, "\nMessages", r.GetMessages(), "TIME\tEVENT\tTO\tLATE\tSTATE", lateMessageRow),
		printSection(cmd, "\nHolds", r.GetHolds(), "TIME\tEVENT\tREASON", holdRow),
	)
}

func printSection[T any](cmd *cobra.Command, title string, items []T, header string, row func(T) []string) error {
	separator := "\n"
	if len(items) == 0 {
		separator = " "
	}
	command.Printf(cmd, "%s:%s", title, separator)
	return command.List(cmd, items, command.Table{Header: header, Empty: "none"}, row)
}

func proposalRow(p *pb.LateProposal) []string {
	expires := command.Time(p.GetExpiresAt().AsTime())
	return []string{p.GetShortId(), p.GetEventId(), p.GetState(), expires, p.GetRecipient(), p.GetTitle()}
}

func lateMessageRow(m *pb.LateMessage) []string {
	state := m.GetState()
	if m.GetDetail() != "" {
		state += ": " + m.GetDetail()
	}
	at, delay := command.Time(m.GetAttemptedAt().AsTime()), fmt.Sprint(m.GetDelayMinutes(), " min")
	return []string{at, m.GetEventId(), cmp.Or(m.GetRecipient(), "you"), delay, state}
}

func holdRow(h *pb.LateHold) []string {
	return []string{command.Time(h.GetHeldAt().AsTime()), cmp.Or(h.GetEventId(), "-"), h.GetReason()}
}
