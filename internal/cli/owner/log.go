package owner

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
)

func (a *app) logCommand() *cobra.Command {
	var filter audit.Filter
	var follow, all, refused bool
	log := command.WithJSON(&cobra.Command{
		Use: "log", Short: "Show the event log, oldest first",
		Long: `Show the event log, oldest first. Mount plans and snapshot reads that went well are
left out, unless --all, --kind or --json is given. A long record goes on over further
lines. With --json each has one line: of an array, or by itself when following.`,
		Example: `  authority log --group family --kind tessie --since 24h
  authority log --follow`,
		Args: cobra.NoArgs,
		RunE: a.withLogDir(func(cmd *cobra.Command, dir *heldfs.Dir) error {
			return printLog(cmd, audit.NewReader(dir, filter), follow, all || filter.Kind != "", refused)
		}),
	})
	flags := log.Flags()
	flags.StringVar(&filter.Group, "group", "", "only this `folder`")
	flags.Func("kind", fmt.Sprintf("only this `kind`, one of %v", audit.Kinds), func(name string) (err error) {
		filter.Kind, err = audit.ParseKind(name)
		return err
	})
	flags.Func("since", "only from this `time`: RFC 3339, a date, or a span such as 90m", instant(&filter.Since))
	flags.Func("until", "only before this `time`", instant(&filter.Until))
	flags.BoolVar(&filter.EffectsOnly, "effects", false, "only effects and their outcomes")
	flags.BoolVar(&refused, "refused", false, "only requests that ended in an error, each with its cause")
	flags.BoolVar(&all, "all", false, "routine records too")
	flags.BoolVarP(&follow, "follow", "f", false, "go on with new events")

	log.AddCommand(command.WithJSON(&cobra.Command{
		Use: "verify", Short: "Check the event log's hash chains", Example: "  authority log verify",
		Args: cobra.NoArgs,
		RunE: a.withLogDir(func(cmd *cobra.Command, dir *heldfs.Dir) error {
			summary, err := audit.Verify(dir)
			switch {
			case err != nil:
				return fmt.Errorf("the event log is damaged: %w", err)
			case command.WantsJSON(cmd):
				return command.JSON(cmd, summary)
			case summary.Records == 0:
				command.Printf(cmd, "The event log is empty.\n")
			default:
				command.Printf(cmd, "The chain holds: %d records (%d to %d), %d of them effects.\nHead: %s\n",
					summary.Records, summary.First, summary.Last, summary.Effects, summary.Head)
			}
			return nil
		}),
	}))
	return log
}

// withLogDir reads the files themselves, so it works whatever state the authority is in.
func (a *app) withLogDir(run func(*cobra.Command, *heldfs.Dir) error) runFunc {
	return func(cmd *cobra.Command, _ []string) error {
		if err := a.initialized(); err != nil {
			return err
		}
		dir, err := heldfs.Open(filepath.Join(a.DataDir, state.AuthorityDir))
		if err != nil {
			return err
		}
		defer dir.Close()
		return run(cmd, dir)
	}
}

func instant(into *time.Time) func(string) error {
	return func(text string) (err error) {
		if ago, err := time.ParseDuration(text); err == nil {
			*into = time.Now().Add(-ago)
			return nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if *into, err = time.ParseInLocation(layout, text, time.Local); err == nil {
				return nil
			}
		}
		return errors.New("give an RFC 3339 time, a date such as 2030-01-31, or a span such as 90m")
	}
}

// printLog streams, since the log can be far larger than memory should be.
func printLog(cmd *cobra.Command, reader *audit.Reader, follow, all, refused bool) error {
	unbuffered := cmd.OutOrStdout()
	buffer := bufio.NewWriterSize(unbuffered, 64<<10)
	cmd.SetOut(buffer)
	visit := func(r *audit.Record) (err error) {
		if all || !isRoutine(r) {
			cells := []string{command.Time(r.Time), string(r.Kind), r.Action, string(r.Verdict), r.Group}
			err = printLogRow(cmd, cells, details(r)...)
		}
		return err
	}
	var ending string
	switch {
	case !command.WantsJSON(cmd):
		header := []string{"TIME", "KIND", "ACTION", "VERDICT", "GROUP"}
		_ = printLogRow(cmd, header, "DETAILS") // Flush reports a failure
	case follow:
		visit = func(r *audit.Record) error { return command.JSONLine(cmd, r) }
	default:
		command.Printf(cmd, "[")
		ending = "]\n"
		separator := ""
		visit = func(r *audit.Record) error {
			command.Printf(cmd, "%s", separator)
			separator = ","
			return command.JSONLine(cmd, r)
		}
	}
	if show := visit; refused {
		visit = func(r *audit.Record) error {
			if r.Code == "" {
				return nil
			}
			return show(r)
		}
	}
	readErr := reader.Read(visit)
	if readErr == nil { // or the array stays open, so that nobody takes it for whole
		command.Printf(cmd, "%s", ending)
	}
	flushErr := buffer.Flush()
	cmd.SetOut(unbuffered)
	if err := cmp.Or(readErr, flushErr); err != nil || !follow {
		return err
	}
	if err := reader.Follow(cmd.Context(), visit); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func printLogRow(cmd *cobra.Command, cells []string, details ...string) error {
	widths := []int{len(time.DateTime), 8, 14, 9, 8}
	_, err := io.WriteString(cmd.OutOrStdout(), command.Flow(cells, widths, details))
	return err
}

// isRoutine is true of what every container's start and every look at the tasks leaves.
func isRoutine(r *audit.Record) bool {
	return r.Code == "" && (r.Kind == audit.KindMount || r.Kind == audit.KindTask && r.Action == "snapshot")
}

func details(r *audit.Record) (parts []string) {
	add := func(label, text string) {
		if text != "" {
			parts = append(parts, label+text)
		}
	}
	add("", r.Subject)
	if r.Kind == audit.KindMount && len(r.Args) > 0 {
		add("mounts=", strconv.Itoa(len(r.Args))) // --json lists them
	} else {
		for _, arg := range r.Args {
			add("", printable.Quote(arg))
		}
	}
	add("workflow=", r.Workflow)
	add("by=", r.By)
	add("via=", r.Via)
	if r.Status != 0 {
		add("status=", strconv.Itoa(r.Status))
	}
	if r.RC != nil {
		add("rc=", strconv.Itoa(*r.RC))
	}
	add("code=", string(r.Code))
	add("- ", r.Reason)
	return parts
}
