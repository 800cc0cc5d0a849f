package owner

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func (a *app) harnessCommands() []*cobra.Command {
	return []*cobra.Command{
		command.Heading("harness", "Curate the command-line tools that agents may ask to run",
			a.harnessAdd(), a.harnessList(), a.harnessVerify()),
	}
}

func (a *app) harnessAdd() *cobra.Command {
	var entry registry.Entry
	var replace bool
	cmd := &cobra.Command{
		Use:   "add [NAME] --wheel FILE --command FILE --subcommand WORDS…",
		Short: "Pin an installed harness to its wheel and list it in the registry",
		Long: "Pin an installed harness to its wheel and list it in the registry. Nothing is installed or run.\n" +
			"The name is by default the package's, without cli-anything-. Keep the wheel where it is.",
		Example: `  authority harness add --wheel ~/harnesses/cli_anything_drawio-1.0.0-py3-none-any.whl \
    --command ~/harnesses/drawio/bin/cli-anything-drawio \
    --subcommand 'project new' --subcommand 'shape add' --global-flag=--json --global-flag=--project=`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			entry.Name = strings.Join(args, "")
			if err := checkAddition(&entry); err != nil {
				return err
			}
			if err := pin.Fill(&entry); err != nil {
				return err
			}
			if err := registry.At(&a.Settings, nil).Add(&entry, replace); err != nil {
				return err
			}
			command.Printf(cmd, "Added %s: %s %s, sha256 %s.\n", entry.Name, entry.Package, entry.Version, entry.SHA256)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&entry.Wheel, "wheel", "", "the `file` that was installed")
	flags.StringVar(&entry.Command, "command", "", "the installed program's `file`")
	flags.StringArrayVar(&entry.Subcommands, "subcommand", nil,
		"one to three `words` that agents may ask for; repeat for each")
	flags.StringArrayVar(&entry.GlobalFlags, "global-flag", nil,
		"a `flag` allowed before the subcommand: --json, or --project= if it takes a value")
	flags.StringArrayVar(&entry.ReadPaths, "read-path", nil,
		"a further `path` that the harness needs to read, such as an app in /opt")
	flags.BoolVar(&entry.Network, "network", false, "let it reach the network, this host's own ports included")
	flags.IntVar(&entry.TimeoutSeconds, "timeout", registry.DefaultTimeout, "`seconds` after which a run is killed")
	flags.BoolVar(&replace, "replace", false, "replace the entry of the same name")
	for _, required := range []string{"wheel", "command", "subcommand"} {
		_ = cmd.MarkFlagRequired(required)
	}
	return cmd
}

// checkAddition refuses what the registry would take but its owner cannot have
// meant, and makes the paths absolute.
func checkAddition(entry *registry.Entry) (err error) {
	if entry.TimeoutSeconds < 1 || entry.TimeoutSeconds > registry.MaxTimeout {
		return fmt.Errorf("the timeout must be 1 to %d seconds", registry.MaxTimeout)
	}
	if slices.Contains(entry.Subcommands, "repl") {
		return errors.New("repl needs a terminal, which a harness never gets; list the commands themselves")
	}
	paths := []*string{&entry.Wheel, &entry.Command}
	for i := range entry.ReadPaths {
		paths = append(paths, &entry.ReadPaths[i])
	}
	for _, path := range paths {
		if *path == "" {
			return errors.New("a path is empty")
		}
		*path, err = filepath.Abs(*path)
		if err != nil {
			return err
		}
	}
	return nil
}

// listedHarness is one object of harness list.
type listedHarness struct {
	registry.Entry
	Usable      bool     `json:"usable"`
	Dropped     string   `json:"dropped,omitempty"`
	IgnoredKeys []string `json:"ignored_keys,omitempty"`
}

func (a *app) harnessList() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the registry's entries, and why any was dropped",
		Example: "  authority harness list", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listings, err := a.loadRegistry()
			if err != nil {
				return err
			}
			rows := make([]listedHarness, len(listings))
			for i, listing := range listings {
				rows[i] = listedHarness{
					Entry:  *cmp.Or(listing.Entry, &registry.Entry{Name: listing.Name}),
					Usable: listing.Dropped == nil, Dropped: oneLine(listing.Dropped), IgnoredKeys: listing.Ignored,
				}
			}
			return command.List(cmd, rows, "NAME\tPACKAGE\tVERSION\tNETWORK\tSTATE", listedHarness.cells)
		},
	})
}

func (h listedHarness) cells() []string {
	network, state := "closed", "runs "+strings.Join(h.Subcommands, ", ")
	if h.Network {
		network = "open"
	}
	if !h.Usable {
		network, state = "-", "dropped: "+h.Dropped
	}
	if len(h.IgnoredKeys) > 0 {
		state += fmt.Sprintf("; ignores the unknown keys %q", h.IgnoredKeys)
	}
	return []string{cmp.Or(h.Name, "-"), cmp.Or(h.Package, "-"), cmp.Or(h.Version, "-"), network, state}
}

func (a *app) loadRegistry() ([]registry.Listing, error) {
	listings, err := registry.At(&a.Settings, nil).Load()
	if err != nil && !errors.Is(err, registry.ErrOff) {
		err = fmt.Errorf("the registry counts as empty: %w", err)
	}
	return listings, err
}

func oneLine(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// verifiedHarness is one object of harness verify.
type verifiedHarness struct {
	Name     string `json:"name"`
	Verified bool   `json:"verified"`
	Problem  string `json:"problem,omitempty"`
}

func (a *app) harnessVerify() *cobra.Command {
	var wheel string
	cmd := command.WithJSON(&cobra.Command{
		Use: "verify [NAME]", Short: "Check each wheel against its hash, and the installed files against the wheel",
		Example: "  authority harness verify", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			listings, err := a.loadRegistry()
			if err != nil {
				return err
			}
			if len(args) == 1 {
				listings = slices.DeleteFunc(listings, func(l registry.Listing) bool { return l.Name != args[0] })
				if len(listings) == 0 {
					return fmt.Errorf("the registry has no harness %q; see authority harness list", args[0])
				}
			}
			if wheel != "" && len(listings) > 1 {
				return errors.New("a wheel holds one harness; give its name too")
			}
			return printVerified(cmd, listings, wheel)
		},
	})
	cmd.Flags().StringVar(&wheel, "wheel", "", "the wheel's `file`, in place of the one that the entry names")
	return cmd
}

func printVerified(cmd *cobra.Command, listings []registry.Listing, wheel string) error {
	rows, failed := make([]verifiedHarness, len(listings)), 0
	for i, listing := range listings {
		err := listing.Dropped
		if err == nil {
			entry := *listing.Entry
			entry.Wheel = cmp.Or(wheel, entry.Wheel)
			err = pin.Verify(&entry, listing.Installation)
		}
		if errors.Is(err, pin.ErrNoWheel) {
			err = fmt.Errorf("%w; give --wheel", err)
		}
		rows[i] = verifiedHarness{Name: listing.Name, Verified: err == nil, Problem: oneLine(err)}
		if err != nil {
			failed++
		}
	}
	err := command.List(cmd, rows, "NAME\tRESULT", func(row verifiedHarness) []string {
		return []string{row.Name, cmp.Or(row.Problem, "matches its wheel")}
	})
	if err == nil && failed > 0 {
		return fmt.Errorf("%d of %d did not verify", failed, len(rows))
	}
	return err
}
