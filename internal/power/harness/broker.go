// Package harness runs curated command-line tools once the owner has approved.
package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/power/harness/usage"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Broker decides on harness requests and runs them.
type Broker struct {
	core      *core.Core
	gate      *gate.Gate
	registry  *registry.File
	ledger    ledger
	digesters sync.Map // of *program.Digester, by the harness's name

	limit               gate.Limit
	turns               *gate.Queue[struct{}]
	groupTurns, probing *gate.Queue[group.ID]

	// serving ends at a shutdown, and every run with it.
	serving context.Context
}

// New returns the broker for an open data directory.
func New(c *core.Core) *Broker {
	var off error
	if c.Settings.HarnessRegistry == "" {
		off = registry.ErrOff
	}
	noteDigest := func(digest string) error {
		return refusal.Storage.Wrap(c.NoteDigest(audit.KindService, "registry", digest))
	}
	b := &Broker{
		core:       c,
		gate:       gate.New(c, audit.KindHarness, off),
		registry:   registry.At(c.Settings, noteDigest),
		ledger:     ledger{c.DB},
		turns:      gate.NewQueue[struct{}](sandbox.MaxRunning),
		groupTurns: gate.NewQueue[group.ID](maxRunningPerGroup),
		probing:    gate.NewQueue[group.ID](1),
		serving:    context.Background(),
	}
	c.Groups.Observe(b.groupsChanged)
	return b
}

// Start has every run killed when ctx ends. A caller that leaves kills none.
func (b *Broker) Start(ctx context.Context) error {
	b.serving = ctx
	_, _ = b.registry.Load() // records its digest; doctor reports any fault
	b.logTidying(b.TidyHomes())
	return nil
}

// Close implements gate.Power. The broker holds nothing between calls.
func (b *Broker) Close() {}

// Described is what an agent may know of an entry.
type Described struct {
	*registry.Entry
	// Usage covers the entry's own subcommands and flags, and is empty unless it was asked for.
	Usage []usage.Topic
}

// List returns the harnesses that the folder's group may ask to run. Those that
// make up the harness with the name described come with their usage.
func (b *Broker) List(folder, described string) ([]Described, error) {
	call := b.gate.Begin(gate.Request{Folder: folder}, "list")
	call.Event.Subject = described
	return gate.Read(call, func() (entries []Described, _ error) {
		listings, err := b.registry.Load()
		if err != nil {
			call.Event.Reason = "the registry is empty: " + err.Error()
		}
		if i := slices.IndexFunc(listings, func(l registry.Listing) bool { return l.Name == described }); i >= 0 {
			described = listings[i].Harness()
		}
		for _, listing := range listings {
			if listing.Dropped != nil {
				continue
			}
			entry := Described{Entry: listing.Entry}
			if described == entry.Harness() {
				saved := usage.Load(b.registry.UsageDir(), listing.Entry)
				entry.Usage = usage.About(entry.GlobalFlags, saved.Flags)
				entry.Usage = append(entry.Usage, usage.About(entry.Subcommands, saved.Commands)...)
			}
			entries = append(entries, entry)
		}
		return entries, nil
	})
}

// bind is what an approval of the listing would be bound to as of now.
func (b *Broker) bind(listing registry.Listing) (approval.Binding, error) {
	digester, _ := b.digesters.LoadOrStore(listing.Name, new(program.Digester))
	digest, err := digester.(*program.Digester).Digest(listing.Installation)
	if errors.Is(err, heldfs.ErrChanged) {
		err = refusal.HarnessChanged.Wrap(err)
	} else {
		err = refusal.HarnessFailed.Wrap(err)
	}
	return approval.Binding{Entry: listing.Entry.Digest(), Program: digest}, err
}

// RulesFor returns a rule like common for each of the subcommands of its
// harness, bound to the entry and the program as they now are.
func (b *Broker) RulesFor(common approval.Rule, subcommands []string) (rules []approval.Rule, err error) {
	listing, err := b.registry.Find(common.Harness)
	if err != nil {
		return nil, err
	}
	// A question would warn of this, and a rule is given without one.
	if err := pin.Verify(listing.Entry, listing.Installation); err != nil && !errors.Is(err, pin.ErrNoWheel) {
		return nil, fmt.Errorf("%s is not installed as it was pinned: %w", common.Harness, err)
	}
	if common.Binding, err = b.bind(listing); err != nil {
		return nil, err
	}
	for _, subcommand := range subcommands {
		if !slices.Contains(listing.Entry.Subcommands, subcommand) {
			return nil, fmt.Errorf("%s has no subcommand %q; it has %q",
				common.Harness, subcommand, listing.Entry.Subcommands)
		}
		common.Subcommand = subcommand
		rules = append(rules, common)
	}
	return rules, nil
}

// InForce returns a test of whether a rule's entry and program are, as of now,
// the ones that it was given for.
func (b *Broker) InForce() func(approval.Rule) bool {
	current := map[approval.Binding]bool{}
	listings, _ := b.registry.Load() // under an empty registry no rule is
	for _, listing := range listings {
		if listing.Dropped == nil {
			binding, err := b.bind(listing)
			current[binding] = err == nil
		}
	}
	return func(rule approval.Rule) bool { return current[rule.Binding] }
}

// Confinement is the sandbox in which the listing runs, less its Argv.
func Confinement(listing registry.Listing, workspace *heldfs.Dir) sandbox.Spec {
	return sandbox.Spec{
		Workspace: workspace, ReadPaths: listing.Installation.ReadPaths, Hidden: listing.Hidden,
		Network: listing.Entry.Network, Timeout: listing.Entry.Timeout(),
		Path: listing.Installation.SearchPath(sandbox.SystemPath), Zone: listing.Zone,
		MemoryMiB: listing.Entry.MemoryMiB, Processes: listing.Entry.Processes,
	}
}
