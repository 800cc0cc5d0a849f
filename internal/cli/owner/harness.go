package owner

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func (a *app) harnessCommand() *cobra.Command {
	return command.Heading("harness", "Curate the command-line tools that agents may ask to run",
		a.harnessAdd(), a.harnessSet(), a.harnessRemove(), a.harnessList(), a.harnessVerify(),
		a.harnessAllow(), a.harnessRenew())
}

// listedHarness is one object of harness list.
type listedHarness struct {
	registry.Entry
	Usable      bool     `json:"usable"`
	Dropped     string   `json:"dropped,omitempty"`
	IgnoredKeys []string `json:"ignored_keys,omitempty"`
	LeftOut     string   `json:"left_out,omitempty"`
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
					LeftOut: oneLine(listing.Unusable),
				}
			}
			table := command.Table{
				Header: "NAME\tPACKAGE\tVERSION\tNETWORK\tSTATE",
				Empty:  "The registry is empty. Add a harness with authority harness add.",
			}
			return command.List(cmd, rows, table, listedHarness.cells)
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
	if h.LeftOut != "" {
		state += "; leaves out " + h.LeftOut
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
	pinnedTo string
}

func (a *app) harnessVerify() *cobra.Command {
	var wheel string
	cmd := command.WithJSON(&cobra.Command{
		Use: "verify [NAME]", Short: "Check that each harness is installed as it was pinned",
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
		err, pinnedTo := listing.Dropped, "wheel"
		if err == nil {
			entry := *listing.Entry
			entry.Wheel = cmp.Or(wheel, entry.Wheel)
			err = pin.Verify(&entry, listing.Installation)
			if entry.Wheel == "" {
				pinnedTo = "pinned files"
			}
		}
		if errors.Is(err, pin.ErrNoWheel) {
			err = fmt.Errorf("%w; give --wheel", err)
		}
		rows[i] = verifiedHarness{Name: listing.Name, Verified: err == nil, Problem: oneLine(err), pinnedTo: pinnedTo}
		if err != nil {
			failed++
		}
	}
	table := command.Table{
		Header: "NAME\tRESULT",
		Empty:  "The registry is empty. Add a harness with authority harness add.",
	}
	err := command.List(cmd, rows, table, func(row verifiedHarness) []string {
		return []string{row.Name, cmp.Or(row.Problem, "matches its "+row.pinnedTo)}
	})
	if err == nil && failed > 0 {
		return fmt.Errorf("%d of %d did not verify", failed, len(rows))
	}
	return err
}
