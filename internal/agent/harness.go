package agent

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// runTimeout leaves the owner time to answer. An approval normally expires sooner.
const runTimeout = time.Hour

var harnessPower = heading{"harness", "List and run the command-line tools that the owner has curated", []toolset{
	tool[struct{}, ipc.HarnessList]{
		name: "list_harnesses", effect: readOnly,
		description: "List the command-line tools that the owner has curated, with their subcommands and flags.",
		use:         "list", short: "List the harnesses that this group may ask to run", example: "harness list",
		call: Client.listHarnesses, print: printHarnesses,
	},
	tool[harnessRun, ipc.HarnessResult]{
		name: "run_harness", effect: destructive, openWorld: true,
		description: "Run a harness in the host's sandbox once the owner approves. " +
			"It shares /workspace/harness with this container.",
		use:     "run NAME SUBCOMMAND... [-- ARG...]",
		short:   "Run a harness once the owner approves, and print its output",
		example: "harness run notes note add --global-flag=--json -- --title Groceries",
		bind:    bindRun, call: Client.runHarness, print: printRun,
	},
}}

func (c Client) listHarnesses(ctx context.Context, _ struct{}) (*ipc.HarnessList, error) {
	r := request{body: ipc.ListHarnesses{}, timeout: hostTimeout, waitingFor: "the host"}
	return askFor[ipc.HarnessList](ctx, c, r)
}

func printHarnesses(cmd *cobra.Command, list *ipc.HarnessList) error {
	const header = "NAME\tVERSION\tNETWORK\tGLOBAL FLAGS\tSUBCOMMANDS"
	return command.List(cmd, list.Harnesses, header, func(h ipc.Harness) []string {
		flags, subcommands := strings.Join(h.GlobalFlags, " "), strings.Join(h.Subcommands, ", ")
		return []string{h.Name, h.Version, strconv.FormatBool(h.Network), flags, subcommands}
	})
}

type harnessRun struct {
	Name        string   `json:"name" jsonschema:"a listed harness"`
	Subcommand  string   `json:"subcommand" jsonschema:"one of its listed subcommands"`
	Args        []string `json:"args,omitempty" jsonschema:"each is passed as one argument, after the subcommand"`
	GlobalFlags []string `json:"global_flags,omitempty" jsonschema:"listed flags, passed before the subcommand"`
}

func bindRun(cmd *cobra.Command, run *harnessRun) {
	cmd.Flags().StringArrayVar(&run.GlobalFlags, "global-flag", nil,
		"a listed flag to pass before the subcommand; may be repeated")
	cmd.Args = func(cmd *cobra.Command, words []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			words, run.Args = words[:dash], words[dash:]
		}
		if len(words) < 2 {
			return errors.New("give a harness and a subcommand, and then any arguments after --")
		}
		run.Name, run.Subcommand = words[0], strings.Join(words[1:], " ")
		return nil
	}
}

// runHarness returns the output of a run that fails beside the error.
func (c Client) runHarness(ctx context.Context, run harnessRun) (*ipc.HarnessResult, error) {
	result, err := askFor[ipc.HarnessResult](ctx, c, request{
		body: ipc.RunHarness(run), hasEffect: true, timeout: runTimeout,
		waitingFor: "the run to end",
	})
	switch {
	case err != nil:
		return nil, err
	case result.TimedOut:
		return result, unconfirmed.errorf("timed_out", "the harness was stopped at its time limit, "+
			"with some or all of its work done; check its files before you run it again")
	case result.RC != 0:
		return result, failed.errorf("harness_exit", "the harness exited with code %d", result.RC)
	}
	return result, nil
}

func printRun(cmd *cobra.Command, result *ipc.HarnessResult) error {
	if command.WantsJSON(cmd) {
		return command.JSON(cmd, result)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), printable.Text(result.Stdout))
	cmd.PrintErr(printable.Text(result.Stderr))
	if result.Truncated {
		cmd.PrintErrln("\nthe host cut this output at its limit")
	}
	return err
}
