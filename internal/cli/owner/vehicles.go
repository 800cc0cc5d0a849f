package owner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
)

func (a *app) vehiclesCommand() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "vehicles", Short: "List the cars in your Tessie account, and which the policy admits",
		Long: "List the cars in your Tessie account, and the alias of each that the policy admits.\n" +
			"It needs no policy or service, and wakes no car.",
		Example: "  authority vehicles", Args: cobra.NoArgs, RunE: a.listVehicles,
	})
}

func (a *app) listVehicles(cmd *cobra.Command, _ []string) error {
	stores, err := a.openStores()
	if err != nil {
		return err
	}
	defer stores.Close()
	secrets := secret.In(stores.Authority)
	list, err := a.fetchAccount(cmd.Context(), upstream.Tessie(secrets), secrets)
	if err != nil {
		return err
	}
	current := &policy.Policy{}
	if draft, err := policy.ReadDraft(stores.Tessie); err != nil {
		cmd.PrintErrln("authority: the policy admits nothing while it has a fault; see authority policy check")
	} else if !draft.IsNew {
		current = draft.Policy
	}
	table := command.Table{
		Header: "VIN\tNAME\tACCESS\tADMITTED AS",
		Empty:  "This Tessie account has no car. Add one in the Tessie app.",
	}
	return command.List(cmd, list.Listings(current), table, func(v fleet.Listing) []string {
		access := cmp.Or(strings.ToLower(v.Access), "unknown")
		if v.Archived {
			access += ", archived"
		}
		return []string{v.VIN, cmp.Or(v.Name, "-"), access, cmp.Or(v.Alias, "-")}
	})
}

// fetchAccount adds the fix to a failure on the way.
func (a *app) fetchAccount(
	ctx context.Context, tessie upstream.Provider, secrets secret.Store,
) (*fleet.List, error) {
	client := upstream.New(tessie, &a.Settings)
	defer client.Close()
	list, err := vehicle.FetchAccount(ctx, client)
	if failure, ok := errors.AsType[*upstream.Failure](err); ok {
		fix := vehicle.FixFor(failure, &a.Settings, secrets)
		return nil, fmt.Errorf("cannot ask Tessie by the route %s: %s\n%s", a.Route, failure.Detail(), fix)
	}
	return list, err
}
