package agent

import (
	"context"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
)

// powers is everything that an agent can ask for. Each power's file adds its own.
var powers []toolset

// toolset is a tool or a heading. It is declared once, and offered both on the
// command line and through MCP.
type toolset interface {
	commands(*Client) []*cobra.Command
	mcpTools() []mcpTool
}

// Commands returns the commands of every power. They read client when they run,
// so flags may still set it.
func Commands(client *Client) []*cobra.Command { return heading{members: powers}.commands(client) }

// heading is a command that holds others. If use is empty, they stand in its place.
type heading struct {
	use, short string
	members    []toolset
}

func (h heading) commands(client *Client) []*cobra.Command {
	var children []*cobra.Command
	for _, member := range h.members {
		children = append(children, member.commands(client)...)
	}
	if h.use == "" {
		return children
	}
	return []*cobra.Command{command.Heading(h.use, h.short, children...)}
}

// effect is what a tool may change. The zero value makes a client most careful.
type effect int

const (
	destructive effect = iota // it changes or removes what is there
	additive                  // it overwrites and removes nothing
	readOnly
)

// tool is one thing that an agent can ask for.
type tool[In, Out any] struct {
	// call may return a result beside an error, and then both are shown.
	call   func(Client, context.Context, In) (*Out, error)
	effect effect
	// openWorld says that the call reaches past the host.
	openWorld bool

	// The MCP tool, unless name is empty. Its schema comes from In.
	name, description string
	inputSchema       func() *jsonschema.Schema // optional, in place of In's

	// The command, unless use is empty. The example follows "ipc-bridge agent".
	use, short, long, example string
	bind                      func(*cobra.Command, *In) // optional: ties flags and arguments to the input
	print                     func(*cobra.Command, *Out) error
}

func (t tool[In, Out]) commands(client *Client) []*cobra.Command {
	if t.use == "" {
		return nil
	}
	var in In
	cmd := &cobra.Command{
		Use: t.use, Short: t.short, Long: t.long, Example: "  ipc-bridge agent " + t.example, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return t.run(cmd, *client, in) },
	}
	if t.bind != nil {
		t.bind(cmd, &in)
	}
	return []*cobra.Command{cmd}
}

// run makes the call, prints its result, and ends with its outcome's exit code.
func (t tool[In, Out]) run(cmd *cobra.Command, client Client, in In) error {
	lastReported := ""
	client.onProgress = func(waitingFor string) {
		if waitingFor != lastReported {
			lastReported = waitingFor
			cmd.PrintErrln("waiting for " + waitingFor)
		}
	}
	result, err := t.call(client, cmd.Context(), in)
	var printErr error
	if result != nil {
		printErr = t.print(cmd, result)
	} else if command.WantsJSON(cmd) {
		printErr = command.JSON(cmd, explain(err))
	}
	switch {
	case err != nil:
		return &command.Exit{Code: exitCodes[explain(err).Outcome], Err: explain(err)}
	case printErr != nil && t.effect != readOnly:
		// The exit code for failure would invite the agent to repeat the effect.
		err = fmt.Errorf("it was done, but the result could not be printed: %w", printErr)
		return &command.Exit{Code: exitCodes[unconfirmed], Err: err}
	}
	return printErr
}

// printResult prints result with --json, and otherwise a line in which no
// argument can act on the terminal.
func printResult(cmd *cobra.Command, result any, format string, args ...any) error {
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, result)
	}
	for i, arg := range args {
		args[i] = printable.Line(fmt.Sprint(arg))
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
	return err
}

func requireFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		_ = cmd.MarkFlagRequired(name) // fails only for a flag that is not defined
	}
}
