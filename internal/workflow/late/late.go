// Package late tells the owner that they will be late for a meeting and, if they
// said yes beforehand, emails one person who waits. An event gets two messages at
// most, ever. The caller never supplies a word of them, and every doubt is a hold.
//
// No error or record in the event log holds a title, a mailbox, a place or a car's name.
package late

import (
	"sync"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

// name is the workflow's name in the event log.
const name = "late"

// Workflow is safe for concurrent use.
type Workflow struct {
	host  *workflow.Host
	gmail *google.Gmail
	store store

	// proposing keeps equal requests from making two proposals.
	proposing sync.Mutex
	// polling is held for the whole of a poll, and guards routes.
	polling sync.Mutex
	routes  map[routeKey]google.Route
}

// New reads and sends nothing. Call it only while the authority starts.
func New(host *workflow.Host) *Workflow {
	c := host.Core
	w := &Workflow{
		host: host, gmail: google.NewGmail(c.Settings, c.Secrets), store: store{c.DB},
		routes: map[routeKey]google.Route{},
	}
	c.Groups.Observe(w.retractOnDemotion)
	return w
}

// Start puts the proposals that still wait for the owner back on the desk.
func (w *Workflow) Start() error {
	proposals, err := w.store.unexpired(w.host.Now())
	for _, g := range w.host.Core.Groups.All() {
		for _, p := range proposals {
			if p.State == Pending && p.group == g.ID {
				w.host.Core.Desk.Reopen(w.question(p, g))
			}
		}
	}
	return err
}

// Close drops the connections to Gmail.
func (w *Workflow) Close() { w.gmail.Close() }

// retractOnDemotion only tidies the desk: the database itself cancels the proposals.
func (w *Workflow) retractOnDemotion(changes []group.Change) error {
	desk := w.host.Core.Desk
	for _, change := range changes {
		if change.After == nil || change.After.Tier == group.Main {
			continue
		}
		for _, q := range desk.Pending() {
			if q.Event.Workflow == name && q.Group.ID == change.After.ID {
				desk.Retract(q.ID, "its group is no longer the main one")
			}
		}
	}
	return nil
}

// holdf is the error for evidence that is missing or in conflict.
func holdf(format string, args ...any) error { return refusal.NoEvidence.Errorf(format, args...) }

// record begins the event log's record of something done about a calendar event.
func record(action, eventID string) audit.Event {
	return audit.Event{Kind: audit.KindTessie, Workflow: name, Action: action, Subject: eventID}
}
