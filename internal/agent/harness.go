package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// runTimeout leaves the owner time to answer. An approval normally expires sooner.
const runTimeout = time.Hour

func init() { powers = append(powers, listedIf(hasHarnesses, harnessPower)) }

var harnessPower = heading{"harness", "List and run the command-line tools that the owner has curated", []toolset{
	tool[struct{}, ipc.HarnessList]{
		name: "list_harnesses", effect: readOnly,
		description: "List the command-line tools that the owner has curated, with their subcommands and flags.",
		use:         "list", short: "List the harnesses that this group may ask to run", example: "harness list",
		call: Client.listHarnesses, print: printHarnesses,
	},
	tool[harnessTopic, harnessDescription]{
		name: "describe_harness", effect: readOnly,
		description: "Learn what a harness's subcommands do or, given one, its arguments. It needs no approval. " +
			"The text is the tool's own help.",
		use: "describe NAME [SUBCOMMAND...]", short: "Show what a harness's subcommands do, or the arguments of one",
		example: "harness describe notes add",
		bind:    bindTopic, call: Client.describeHarness, print: printDescription,
	},
	tool[harnessRun, ipc.HarnessResult]{
		name: "run_harness", effect: destructive, openWorld: true,
		description: "Run a harness in the host's sandbox once the owner approves. " +
			"Its working directory is /workspace/harness, which this container shares.",
		use:     "run NAME SUBCOMMAND... [-- ARG...]",
		short:   "Run a harness once the owner approves, and print its output",
		example: "harness run notes note add --global-flag=--json -- --title Groceries",
		bind:    bindRun, call: Client.runHarness, print: printRun,
	},
}}

func (c Client) listHarnesses(ctx context.Context, _ struct{}) (*ipc.HarnessList, error) {
	return c.askForHarnesses(ctx, ipc.ListHarnesses{})
}

func (c Client) askForHarnesses(ctx context.Context, body ipc.ListHarnesses) (*ipc.HarnessList, error) {
	r := request{body: body, timeout: hostTimeout, waitingFor: "the host"}
	return askFor[ipc.HarnessList](ctx, c, r)
}

func printHarnesses(cmd *cobra.Command, list *ipc.HarnessList) error {
	table := command.Table{
		Header: "NAME\tVERSION\tNETWORK\tGLOBAL FLAGS\tSUBCOMMANDS",
		Empty:  "No harness is listed for this group. The owner can add one.",
	}
	return command.List(cmd, list.Harnesses, table, func(h ipc.Harness) []string {
		flags, subcommands := strings.Join(h.GlobalFlags, " "), strings.Join(h.Subcommands, ", ")
		return []string{h.Name, h.Version, strconv.FormatBool(h.Network), flags, subcommands}
	})
}

type harnessRun struct {
	Name        string   `json:"name" jsonschema:"a listed harness"`
	Subcommand  string   `json:"subcommand" jsonschema:"one of its listed subcommands"`
	Args        []string `json:"args,omitempty" jsonschema:"after the subcommand; up to 32, of 4000 characters"`
	GlobalFlags []string `json:"global_flags,omitempty" jsonschema:"before it; listed ones, such as --project=FILE"`
}

func bindRun(cmd *cobra.Command, run *harnessRun) {
	cmd.Flags().StringArrayVar(&run.GlobalFlags, "global-flag", nil,
		"a listed flag to pass before the subcommand; may be repeated")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put the subcommand's own flags and arguments after --, "+
			"and give one that goes before the subcommand as --global-flag=FLAG", err)
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if hasInput(os.Stdin) {
			return errors.New("a harness gets no standard input, so nothing was sent; write the input to a file in " +
				"/workspace/harness and name that, or add </dev/null if it is not meant for the harness")
		}
		return nil
	}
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
	if err := ipc.RunHarness(run).Check(); err != nil {
		return nil, err
	}
	result, err := askFor[ipc.HarnessResult](ctx, c, request{
		body: ipc.RunHarness(run), hasEffect: true, timeout: runTimeout,
		waitingFor: "the run to end",
	})
	switch {
	case err != nil:
		return nil, c.explainDenial(ctx, run, err)
	case result.TimedOut:
		return result, unconfirmed.errorf("timed_out", "the harness was stopped at its time limit, "+
			"with some or all of its work done; check its files before you run it again")
	case result.RC != 0:
		return result, failed.errorf("harness_exit", "the harness exited with code %d%s",
			result.RC, c.misplacedFlag(ctx, run))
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

// inputWait is how long the other end of an open pipe gets to write.
const inputWait = 200 * time.Millisecond

// hasInput reports whether a file or a pipe has something to read. It takes none of it.
func hasInput(input *os.File) bool {
	info, err := input.Stat()
	if err != nil || info.Mode()&fs.ModeDevice != 0 { // a terminal, or /dev/null
		return false
	}
	if info.Mode().IsRegular() {
		offset, _ := input.Seek(0, io.SeekCurrent)
		return offset < info.Size()
	}
	fd := int(input.Fd())
	for {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(inputWait.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			break
		}
	}
	waiting, _ := unix.IoctlGetInt(fd, bytesWaiting)
	return waiting > 0
}

// bytesWaiting is the request FIONREAD, which package unix does not name on every system.
var bytesWaiting = map[string]uint{"linux": 0x541b, "darwin": 0x4004667f}[runtime.GOOS]
