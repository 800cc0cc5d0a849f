// Package command is what the two programs' commands share: how they end and
// how they print.
package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// Exit is an error that ends the program with a particular code. If Err is
// nil, the command has already said all there is to say.
type Exit struct {
	Code int
	Err  error
}

func (e *Exit) Error() string { return fmt.Sprint(e.Err) }
func (e *Exit) Unwrap() error { return e.Err }

// exitUsage is the code for a command line that was not understood.
const exitUsage = 2

// Run runs root with the program's arguments and returns its exit code. The
// first interrupt or hang-up ends the command's context, and a second ends the program.
func Run(root *cobra.Command) int {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, restore := signal.NotifyContext(context.Background(), signals...)
	defer restore()
	context.AfterFunc(ctx, restore)

	root.SilenceErrors, root.SilenceUsage, root.Version = true, true, Version()
	understood := false
	onRun(root, func() { understood = true })
	ran, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*Exit](err)
	switch {
	case ok:
	case understood:
		exit = &Exit{Code: 1, Err: err}
	default:
		exit = &Exit{Code: exitUsage, Err: fmt.Errorf("%w\nsee %s --help", err, ran.CommandPath())}
	}
	if exit.Err != nil {
		// Convert leaves a plain error's text as it is.
		fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), printable.Text(status.Convert(exit.Err).Message()))
	}
	return exit.Code
}

// onRun has every command call started once its arguments have been accepted,
// and makes a mere heading refuse a misspelt subcommand.
func onRun(cmd *cobra.Command, started func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			started()
			return run(cmd, args)
		}
	} else if cmd.HasParent() {
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, child := range cmd.Commands() {
		onRun(child, started)
	}
}

// version is set by the linker in release archives.
var version string

// Version names this build.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

// Heading is a command that only holds others. Its example is theirs.
func Heading(use, short string, children ...*cobra.Command) *cobra.Command {
	heading := &cobra.Command{Use: use, Short: short}
	for _, child := range children {
		if heading.Example != "" {
			heading.Example += "\n"
		}
		heading.Example += child.Example
		heading.AddCommand(child)
	}
	return heading
}
