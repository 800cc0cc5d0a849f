// Package agentcmd is the command ipc-bridge agent.
package agentcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/agent/mcpserver"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
)

var exitCodes = map[agent.Outcome]int{agent.Failed: 1, agent.Unconfirmed: 3, agent.Denied: 4, agent.Held: 5}

// tools holds the flags that all the commands share.
type tools struct{ config agent.Config }

// Command is ipc-bridge agent.
func Command() *cobra.Command {
	t := &tools{}
	cmd := command.Heading("agent", "Use the host's powers from inside a container",
		t.vehicles(), t.operations("read", "Read from a vehicle, without waking it", false),
		t.operations("control", "Control a vehicle, once", true), t.harness(), t.tasks(), t.mcp())
	cmd.Example = "  ipc-bridge agent vehicles\n  ipc-bridge agent control lock\n  ipc-bridge agent tasks list"
	cmd.Long = cmd.Short + `.

Exit codes:
  0  success: a control was confirmed, or accepted if no state can show it
  1  failed: it was not done, or it ran and failed
  2  the command line was not understood
  3  unconfirmed: it may have happened, so do not send it again
  4  denied: the owner does not allow it
  5  hold: the snapshot proves nothing either way`
	flags := cmd.PersistentFlags()
	flags.Bool("json", false, "print JSON")
	flags.DurationVar(&t.config.Timeout, "timeout", 0, "how long to wait for each reply (default: as long as the host may take)")
	flags.DurationVar(&t.config.Settle, "settle", agent.DefaultSettle, "how long to keep reading state that does not show a control yet")
	flags.StringVar(&t.config.Dir, "dir", "", "outside a container, the group's IPC directory; snapshots are still read only at /workspace/ipc")
	cmd.PersistentPreRunE = func(*cobra.Command, []string) error {
		if t.config.Timeout < 0 || t.config.Settle < 0 {
			return errors.New("--timeout and --settle cannot be negative")
		}
		if t.config.Dir != "" {
			return nil
		}
		return agent.InheritIdentity()
	}
	return cmd
}

// client says on standard error what a long wait is for.
func (t *tools) client(cmd *cobra.Command) agent.Client {
	said := ""
	return agent.New(t.config).WithProgress(func(waitingFor string) {
		if waitingFor != said {
			said = waitingFor
			cmd.PrintErrln("waiting for " + waitingFor)
		}
	})
}

// show prints a call's result, if it has one, and ends as its error says. With
// --json, an error that comes alone is printed in the result's place.
func show[T any](cmd *cobra.Command, result *T, err error, plain func(*T) error) error {
	var printErr error
	switch {
	case result != nil && command.WantsJSON(cmd):
		printErr = command.JSON(cmd, result)
	case result != nil:
		printErr = plain(result)
	case command.WantsJSON(cmd):
		printErr = command.JSON(cmd, agent.Explain(err))
	}
	// An effect must not look as if it had failed because its report was lost.
	if err == nil && printErr != nil && cmd.Annotations[hasEffect] != "" {
		return &command.Exit{Code: exitCodes[agent.Unconfirmed], Err: fmt.Errorf("it was done, but the result could not be printed: %w", printErr)}
	}
	if err == nil {
		return printErr
	}
	explained := agent.Explain(err)
	return &command.Exit{Code: exitCodes[explained.Outcome], Err: explained}
}

const hasEffect = "effect"

// withEffect marks a command that changes something.
func withEffect(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{hasEffect: "true"}
	return cmd
}

// list is show for a table.
func list[T any](cmd *cobra.Command, items []T, err error, header string, row func(T) []string) error {
	if err != nil {
		return show[T](cmd, nil, err, nil)
	}
	return command.List(cmd, items, header, row)
}

// say prints a line.
func say(cmd *cobra.Command, format string, args ...string) error {
	texts := make([]any, len(args))
	for i, arg := range args {
		texts[i] = printable.Line(arg)
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", texts...)
	return err
}

func (t *tools) mcp() *cobra.Command {
	return &cobra.Command{
		Use: "mcp", Short: "Serve the same abilities as MCP tools on standard input and output", Args: cobra.NoArgs,
		Example: "  ipc-bridge agent mcp",
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := mcpserver.New(cmd.Context(), agent.New(t.config), command.Version()).Run(cmd.Context(), &mcp.StdioTransport{})
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		},
	}
}
