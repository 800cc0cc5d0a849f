package owner

import (
	"errors"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/importer"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

var errNoTerminal = errors.New(
	"what needs your yes was left out, because there is no terminal to ask on; run this in one, or add --yes")

func (a *app) importCommand() *cobra.Command {
	var tasks, yes bool
	cmd := &cobra.Command{
		Use: "nanoclaw DB", Short: "Bring over the groups, chats and tasks in NanoClaw's database; safe to repeat",
		Long: `Bring over the groups, chats and tasks in NanoClaw's database, which is only read. It is safe to repeat.
Agents can write that database, so you are asked about each new main or trusted group, rebound chat
and raised tier, and about active tasks. With no terminal and no --yes, those are left out.
The exit code is 1 if anything was left out that you did not decline yourself.

It takes the registered groups, the group chats and the home zone, and with --tasks each task and your
current zone. Run logs and each task's model are not taken. A group that is gone from the database is
kept. A rebound group loses its old rules, tasks and files. A task that cannot run is listed and held,
which also makes the exit code 1. If the import stops part-way, run it again; if the database never holds
still, stop NanoClaw first.`,
		Example: `  authority import nanoclaw ~/nanoclaw/store/messages.db
  authority import nanoclaw ~/nanoclaw/store/messages.db --tasks`,
		Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			source, err := importer.Read(cmd.Context(), args[0], tasks)
			if err != nil {
				return err
			}
			hasTerminal := term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stdout.Fd()))
			owner := &prompter{cmd: cmd}
			var unasked error
			err = importer.Import(cmd.Context(), admin, source, cmd.OutOrStdout(), func(question string) bool {
				if !yes && !hasTerminal {
					unasked = errNoTerminal
					return false
				}
				return yes || owner.confirm("\n"+question, false)
			})
			return errors.Join(err, unasked)
		}),
	}
	cmd.Flags().BoolVar(&tasks, "tasks", false, "also import the tasks and your current time zone")
	cmd.Flags().BoolVar(&yes, "yes", false, "agree to all that the database holds, without being asked")
	return command.Heading("import", "Bring over another host's groups and tasks", cmd)
}
