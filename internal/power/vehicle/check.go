package vehicle

import (
	"context"

	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
)

// Health is what Check found.
type Health struct {
	Policy    *policy.Policy
	PolicyErr error
	// Proxy is where the gateway opened a tunnel, if it did.
	Proxy string
	// InventoryErr is the first fault on the way to the vehicle list.
	InventoryErr error
	// Admitted is known only if both errors are nil.
	Admitted []policy.Vehicle
	// Keyless is whether the gateway gives our route to callers who have no key.
	Keyless    bool
	KeylessErr error
}

// PolicyErr says why the installed policy cannot be used, if it cannot.
func (b *Broker) PolicyErr() error {
	_, err := b.policies.Current()
	return err
}

// Check walks a request's path afresh, as far as the vehicle list.
func (b *Broker) Check(ctx context.Context) (h Health) {
	h.Policy, h.PolicyErr = b.policies.Current()
	h.Keyless, h.KeylessErr = b.gateway.Keyless(ctx)
	if h.Proxy, h.InventoryErr = b.gateway.Walk(ctx); h.InventoryErr != nil {
		return h
	}
	inventory, err := b.fetchInventory(ctx)
	if h.InventoryErr = err; err == nil && h.PolicyErr == nil {
		h.Admitted = inventory.Admit(h.Policy).Vehicles
	}
	return h
}
