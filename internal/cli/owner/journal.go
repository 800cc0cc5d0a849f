package owner

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// shortID is how much of a digest a table shows. Commands take any unique start.
const shortID = 12

func (a *app) journalCommand() *cobra.Command {
	var request pb.ListJournalRequest
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the controls, oldest first", Example: "  authority journal list --unresolved",
		Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListJournal(cmd.Context(), &request)
			if err != nil {
				return err
			}
			if shown := len(response.GetEntries()); shown < int(response.GetTotal()) {
				cmd.PrintErrf("These are the newest %d of %d; --limit shows more.\n", shown, response.GetTotal())
			}
			table := command.Table{
				Header: "ID\tTIME\tGROUP\tVIN\tACTION\tSTATE",
				Empty:  "No such control is on record. Refused ones are in authority log --kind tessie.",
			}
			return command.List(cmd, response.GetEntries(), table, func(e *pb.JournalEntry) []string {
				return []string{
					e.GetId()[:shortID], command.Time(e.GetTime().AsTime()),
					e.GetGroup(), e.GetVin(), e.GetAction(), outcomeOfControl(e),
				}
			})
		}),
	})
	list.Flags().BoolVar(&request.Unresolved, "unresolved", false, "only the controls that need your finding")
	list.Flags().Int32Var(&request.Limit, "limit", 1000, "at most this many, the newest")

	show := command.WithJSON(&cobra.Command{
		Use: "show ID", Short: "Show who asked which vehicle for what, and how it ended",
		Example: "  authority journal show 3fa9c2",
		Args:    cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListJournal(cmd.Context(), &pb.ListJournalRequest{IdPrefix: args[0], Limit: 1})
			if err != nil {
				return err
			}
			if response.GetTotal() != 1 {
				return fmt.Errorf("%d journal entries have an id that starts with %q; see journal list",
					response.GetTotal(), args[0])
			}
			return showControl(cmd, response.GetEntries()[0])
		}),
	})

	resolve := command.WithJSON(&cobra.Command{
		Use: "resolve ID FINDING", Short: "Record what you found out about an uncertain control",
		Long: "Record in the event log what you found out about an uncertain control. " +
			"Its intent stays, and still refuses a replay.",
		Example: `  authority journal resolve 3fa9c2 "the car is locked"`, Args: cobra.ExactArgs(2),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			request := &pb.ResolveJournalRequest{Id: args[0], Finding: args[1]}
			response, err := admin.ResolveJournal(cmd.Context(), request)
			if err != nil {
				return err
			}
			return showControl(cmd, response.GetEntry())
		}),
	})
	return command.Heading("journal", "See the controls that were sent, and settle the uncertain ones",
		list, show, resolve)
}

func outcomeOfControl(e *pb.JournalEntry) string {
	switch {
	case e.Result != nil && e.GetResult():
		return e.GetState() + ", accepted"
	case e.Result != nil:
		return e.GetState() + ", declined"
	case e.GetStatus() != 0:
		return fmt.Sprintf("%s, status %d", e.GetState(), e.GetStatus())
	}
	return e.GetState()
}

func showControl(cmd *cobra.Command, e *pb.JournalEntry) error {
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, e)
	}
	for _, line := range [][2]string{
		{"Id", e.GetId()}, {"Time", command.Time(e.GetTime().AsTime())}, {"Group", e.GetGroup()}, {"Chat", e.GetJid()},
		{"Request", e.GetRequestId()}, {"VIN", e.GetVin()}, {"Action", e.GetAction()},
		{"State", outcomeOfControl(e)}, {"Note", e.GetNote()},
	} {
		if line[1] != "" {
			command.Printf(cmd, "%-8s %s\n", line[0], printable.Line(line[1]))
		}
	}
	return nil
}
