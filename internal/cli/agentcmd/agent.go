// Package agentcmd is the command ipc-bridge agent: the flags that all its
// subcommands share, and the MCP server. Package agent supplies the rest.
package agentcmd

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// Command is ipc-bridge agent.
func Command() *cobra.Command {
	client := &agent.Client{}
	cmd := command.Heading("agent", "Use the host's powers from inside a container", agent.Commands(client)...)
	cmd.AddCommand(mcpCommand(client))
	cmd.Example = "  ipc-bridge agent vehicles\n  ipc-bridge agent control lock\n  ipc-bridge agent tasks list"
	cmd.Long = cmd.Short + `.

Exit codes:
  0  success: a control was confirmed, or accepted if no state can show it
  1  failed: it was not done, or it ran and failed
  2  the command line was not understood
  3  unconfirmed: it may have happened, so do not send it again
  4  denied: the owner does not allow it
  5  hold: the snapshot proves nothing either way
  6  pending: nothing was sent; ask the same again after the owner's yes`
	flags := cmd.PersistentFlags()
	flags.Bool("json", false, "print JSON")
	flags.DurationVar(&client.Timeout, "timeout", 0,
		"how long to wait for each reply (default: as long as the host may take)")
	flags.DurationVar(&client.Settle, "settle", operation.Settle,
		"how long to keep reading state that does not show a control yet")
	flags.StringVar(&client.Dir, "dir", "",
		"outside a container, the group's IPC directory; snapshots are still read only at /workspace/ipc")
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error {
		if client.Timeout < 0 || client.Settle < 0 {
			return errors.New("--timeout and --settle cannot be negative")
		}
		if client.Dir != "" {
			return nil
		}
		return agent.InheritIdentity()
	}
	return cmd
}

func mcpCommand(client *agent.Client) *cobra.Command {
	return &cobra.Command{
		Use: "mcp", Short: "Serve the same abilities as MCP tools on standard input and output", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent mcp",
		RunE: func(cmd *cobra.Command, _ []string) error {
			server := agent.NewMCPServer(cmd.Context(), *client, command.Version())
			err := server.Run(cmd.Context(), &mcp.StdioTransport{})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
}
