// Package harness runs curated command-line tools once the owner has approved.
package harness

import (
	"context"
	"errors"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/approval"
	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Runner decides on harness requests and runs them.
type Runner struct {
	Approvals *approval.Desk
	Rules     *approval.Rules

	core      *core.Core
	registry  *registry.File
	ledger    ledger
	traffic   *traffic
	digesters sync.Map // of *program.Digester, by the harness's name

	// serving ends at a shutdown, and every run with it.
	serving context.Context
	stop    context.CancelFunc
}

// New returns the runner for an open data directory.
func New(c *core.Core) *Runner {
	r := &Runner{
		Rules: approval.NewRules(c.DB, c.Log),
		core:  c, registry: registry.At(c.Settings, nil), ledger: ledger{c.DB}, traffic: newTraffic(),
	}
	r.Approvals = approval.NewDesk(c.Log, r.Rules, c.Settings.ApprovalTTL)
	r.serving, r.stop = context.WithCancel(context.Background())
	c.Groups.Observe(r.groupChanged)
	return r
}

// StopWith kills every run when ctx ends. A caller that leaves kills none.
func (r *Runner) StopWith(ctx context.Context) { context.AfterFunc(ctx, r.stop) }

// Close releases what the runner holds, once no call is under way.
func (r *Runner) Close() { r.stop() }

func (r *Runner) groupChanged(change group.Change) error {
	switch {
	case change.Before == nil:
	case change.After == nil:
		r.Approvals.Withdraw(change.Before.ID, refusal.UnknownGroup.Errorf("the group was removed while the request waited"))
	case change.After.Tier == group.Untrusted:
		r.Approvals.Withdraw(change.Before.ID, errUntrusted)
	}
	return nil
}

var errUntrusted = refusal.Denied.Errorf("an untrusted group may not use harnesses")

// admit takes the outcome of identifying a caller, and refuses one that may not use harnesses.
func (r *Runner) admit(g *group.Group, err error) (*group.Group, error) {
	switch {
	case r.core.Settings.HarnessRegistry == "":
		return nil, refusal.Disabled.Wrap(registry.ErrOff)
	case err != nil:
		return nil, err
	case g.Tier == group.Untrusted:
		return nil, errUntrusted
	}
	return g, nil
}

// List returns the harnesses that the folder's group may ask to run.
func (r *Runner) List(folder string) (entries []*registry.Entry, err error) {
	event := audit.Event{Kind: audit.KindHarness, Action: "list", Group: folder}
	g, err := r.admit(r.core.Groups.Identify(folder))
	if err != nil {
		return nil, r.core.Log.Refuse(event, err)
	}
	listings, err := r.registry.Load()
	if event.JID = g.JID; err != nil {
		event.Reason = "the registry is empty: " + err.Error()
	}
	for _, listing := range listings {
		if listing.Dropped == nil {
			entries = append(entries, listing.Entry)
		}
	}
	return entries, r.core.Log.Record(event)
}

// bind is what an approval of the listing would be bound to as of now.
func (r *Runner) bind(listing registry.Listing) (approval.Binding, error) {
	digester, _ := r.digesters.LoadOrStore(listing.Name, new(program.Digester))
	digest, err := digester.(*program.Digester).Digest(listing.Installation)
	if errors.Is(err, heldfs.ErrChanged) {
		err = refusal.HarnessChanged.Wrap(err)
	} else {
		err = refusal.HarnessFailed.Wrap(err)
	}
	return approval.Binding{Entry: listing.Entry.Digest(), Program: digest}, err
}

// InForce returns a test of whether a rule's entry and program are, as of now,
// the ones that it was given for.
func (r *Runner) InForce() func(approval.Rule) bool {
	current := map[approval.Binding]bool{}
	listings, _ := r.registry.Load() // under an empty registry no rule is
	for _, listing := range listings {
		if listing.Dropped == nil {
			binding, err := r.bind(listing)
			current[binding] = err == nil
		}
	}
	return func(rule approval.Rule) bool { return current[rule.Binding] }
}

// PendingApprovals is how many runs wait for the owner.
func (r *Runner) PendingApprovals() int { return len(r.Approvals.Pending()) }

// Confinement is the sandbox in which the listing runs, less its Argv.
func Confinement(listing registry.Listing, workspace *heldfs.Dir) sandbox.Spec {
	return sandbox.Spec{
		Workspace: workspace, ReadPaths: listing.Installation.ReadPaths, Hidden: listing.Hidden,
		Network: listing.Entry.Network, Timeout: listing.Entry.Timeout(),
	}
}
