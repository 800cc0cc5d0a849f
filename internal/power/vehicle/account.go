package vehicle

import (
	"context"

	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/upstream"
)

// FetchAccount asks Tessie for the account's vehicles, for an owner who may have
// no policy or service yet.
func FetchAccount(ctx context.Context, tessie *upstream.Client) (*fleet.Inventory, error) {
	return (&Broker{gateway: tessie}).fetchInventory(ctx)
}
