package harness

import (
	"context"
	"errors"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// Health is what Check found. A nil error is a pass.
type Health struct {
	// Registry is why there are no entries. It is registry.ErrOff while harnesses are off.
	Registry error
	Sandbox  error
	Entries  []EntryHealth
}

// EntryHealth is what Check found of one entry.
type EntryHealth struct {
	Name string
	// Unusable is why the entry was dropped, or why its sandbox cannot start.
	Unusable error
	// Pin is why a usable entry does not verify. It is pin.ErrNoWheel if nothing could be checked.
	Pin error
}

// Check walks the path of a run for each entry, without starting any harness.
func (r *Runner) Check(ctx context.Context) Health {
	listings, err := r.registry.Load()
	health := Health{Registry: err}
	if errors.Is(err, registry.ErrOff) {
		return health
	}
	empty := r.core.Stores.Mask // it stands in for a workspace
	health.Sandbox = sandbox.Probe(ctx, sandbox.Spec{Workspace: empty})
	for _, listing := range listings {
		entry := EntryHealth{Name: listing.Name, Unusable: listing.Dropped}
		if entry.Unusable == nil {
			_, entry.Unusable = r.bind(listing)
		}
		if entry.Unusable == nil && health.Sandbox == nil {
			entry.Unusable = sandbox.Probe(ctx, Confinement(listing, empty))
		}
		if entry.Unusable == nil {
			entry.Pin = pin.Verify(listing.Entry, listing.Installation)
		}
		health.Entries = append(health.Entries, entry)
	}
	return health
}
