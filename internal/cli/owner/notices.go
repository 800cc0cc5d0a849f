package owner

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/runner"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) noticesCommand() *cobra.Command {
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the notices, and what became of each", Example: "  authority notices list",
		Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListNotices(cmd.Context(), &pb.ListNoticesRequest{})
			if err != nil {
				return err
			}
			table := command.Table{
				Header: "ID\tTIME\tKIND\tSTATE\tCHANNEL\tTEXT",
				Empty:  "There are no notices. To get them on your phone, run authority telegram pair.",
			}
			return command.List(cmd, response.GetNotices(), table, noticeRow)
		}),
	})
	follow := &cobra.Command{
		Use: "follow -- CMD [ARG...]", Short: "Start a command for each notice",
		Long: `Start CMD for each notice, one at a time, with the notice as JSON on standard input.
Exit code 0 within 30 s is its receipt; otherwise the notice stays uncertain, and is not
repeated. It waits for an authority that is down, and goes on until it is stopped.
While Telegram is connected, the notices go there instead.`,
		Example: "  authority notices follow -- ./notify.sh", Args: cobra.MinimumNArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			if err := a.checkRunner(args[0]); err != nil {
				return err
			}
			return runner.Follower{Admin: admin, Logger: a.Logger(), Command: args}.Serve(cmd.Context())
		}),
	}
	follow.Flags().SetInterspersed(false)
	return command.Heading("notices", "See the authority's messages to you, or have a command deliver them",
		list, follow)
}

func noticeRow(n *pb.Notice) []string {
	first, _, _ := strings.Cut(n.GetText(), "\n")
	at := command.Time(n.GetCreatedAt().AsTime())
	return []string{n.GetId(), at, n.GetKind(), n.GetState(), cmp.Or(n.GetChannel(), "-"), printable.Cut(first, 100)}
}
