package agentcmd

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func (t *tools) harness() *cobra.Command {
	return command.Heading("harness", "List and run the command-line tools that the owner has curated", t.listHarnesses(), t.runHarness())
}

func (t *tools) listHarnesses() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the harnesses that this group may ask to run", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent harness list",
		RunE: func(cmd *cobra.Command, _ []string) error {
			var harnesses []ipc.Harness
			listed, err := t.client(cmd).Harnesses(cmd.Context())
			if err == nil {
				harnesses = listed.Harnesses
			}
			return list(cmd, harnesses, err, "NAME\tVERSION\tNETWORK\tGLOBAL FLAGS\tSUBCOMMANDS", func(h ipc.Harness) []string {
				return []string{h.Name, h.Version, strconv.FormatBool(h.Network), strings.Join(h.GlobalFlags, " "), strings.Join(h.Subcommands, ", ")}
			})
		},
	}
}

func (t *tools) runHarness() *cobra.Command {
	var run agent.Run
	cmd := &cobra.Command{
		Use: "run NAME SUBCOMMAND... [-- ARG...]", Short: "Run a harness once the owner approves, and print its output",
		Example: "  ipc-bridge agent harness run notes note add --global-flag=--json -- --title Groceries",
		Args: func(cmd *cobra.Command, words []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				words, run.Args = words[:dash], words[dash:]
			}
			if len(words) < 2 {
				return errors.New("give a harness and a subcommand, and then any arguments after --")
			}
			run.Name, run.Subcommand = words[0], strings.Join(words[1:], " ")
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := t.client(cmd).RunHarness(cmd.Context(), run)
			return show(cmd, result, err, func(r *ipc.HarnessResult) error {
				_, err := io.WriteString(cmd.OutOrStdout(), printable.Text(r.Stdout))
				if cmd.PrintErr(printable.Text(r.Stderr)); r.Truncated {
					cmd.PrintErrln("\nthe host cut this output at its limit")
				}
				return err
			})
		},
	}
	cmd.Flags().StringArrayVar(&run.GlobalFlags, "global-flag", nil, "a listed flag to pass before the subcommand; may be repeated")
	return withEffect(cmd)
}
