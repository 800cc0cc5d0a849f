package harness

import (
	"context"
	"errors"
	"fmt"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
)

// Health implements gate.Power.
func (b *Broker) Health() gate.Health {
	health := gate.Health{Name: "Harnesses", On: b.gate.CheckOn() == nil}
	if !health.On {
		health.Findings.Add("harnesses", gate.Off, "TALOS_CLI_ANYTHING_REGISTRY is not set", "")
	}
	return health
}

// Probe implements gate.Power. It walks the path of a run for each entry,
// without starting any harness.
func (b *Broker) Probe(ctx context.Context) (found gate.Findings) {
	if b.gate.CheckOn() != nil {
		return nil
	}
	empty := b.core.Stores.Mask // it stands in for a workspace
	sandboxErr := sandbox.Probe(ctx, sandbox.Spec{Workspace: empty})
	found.Judge("sandbox", "it starts with the real flags", sandboxErr,
		"Do as the cause says; until then every run is refused.")
	listings, err := b.registry.Load()
	found.Judge("registry", fmt.Sprintf("entries: %d", len(listings)), err,
		"Correct the file, or make it with authority harness add. No restart is needed.")
	for _, listing := range listings {
		check, err := "harness "+listing.Name, listing.Dropped
		if err == nil {
			_, err = b.bind(listing)
		}
		if err == nil && sandboxErr == nil {
			err = sandbox.Probe(ctx, Confinement(listing, empty))
		}
		if err == nil && listing.Unusable != nil {
			found.Add(check, gate.Warn, listing.Unusable, "Correct the key; until then the entry counts as without it.")
		} else if err != nil {
			found.Add(check, gate.Fail, err, "Correct the entry or its installation. No restart is needed.")
		} else if err := pin.Verify(listing.Entry, listing.Installation); errors.Is(err, pin.ErrNoWheel) {
			found.Add(check, gate.Warn, err, "Add it again with authority harness add, so that its pin can be checked.")
		} else {
			found.Judge(check, "installed as pinned", err,
				"Find out what changed it, then install it again as it was pinned.")
		}
	}
	return found
}
