package vehicle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// State is what is known of a control in the journal.
type State string

// The states.
const (
	Sending    State = "sending"
	Complete   State = "complete"
	NotSent    State = "not_sent"
	Uncertain  State = "uncertain"
	Unreadable State = "unreadable"
	Resolved   State = "resolved"
)

// Command is a journal entry together with what the event log says of it. The
// journal's format has no room for who asked for what.
type Command struct {
	ID      string
	State   State
	Time    time.Time
	Asked   audit.Event
	Receipt *journal.Receipt
	Note    string
}

func (c *Command) inDoubt() bool { return c.State == Uncertain || c.State == Unreadable }

const maxFindingBytes = 1000

// Commands returns the newest limit entries whose id has the prefix, oldest
// first, and how many there are in all.
func (b *Broker) Commands(prefix string, onlyUnresolved bool, limit int) (commands []*Command, total int, err error) {
	consider := func(id string) {
		if strings.HasPrefix(id, prefix) {
			written, statErr := b.journal.Written(id)
			commands, err = append(commands, &Command{ID: id, Time: written}), cmp.Or(err, statErr)
		}
	}
	var listErr error
	if onlyUnresolved {
		var ids []string
		ids, listErr = b.Unresolved()
		for _, id := range ids {
			consider(id)
		}
	} else {
		listErr = b.journal.Each(consider)
	}
	if err := cmp.Or(listErr, err); err != nil {
		return nil, 0, err
	}
	byTime := func(a, b *Command) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(commands, byTime)
	total, commands = len(commands), commands[max(0, len(commands)-limit):]
	err = b.describe(commands)
	slices.SortFunc(commands, byTime)
	return commands, total, err
}

// describe fills in each command from its file and from the event log.
func (b *Broker) describe(commands []*Command) error {
	if len(commands) == 0 {
		return nil
	}
	byID := make(map[string]*Command, len(commands))
	for _, c := range commands {
		byID[c.ID] = c
		sending := b.doubts.isSending(c.ID)
		switch entry, err := b.journal.Read(c.ID); {
		case entry.Receipt != nil:
			c.State, c.Receipt = Complete, entry.Receipt
		case sending || b.doubts.isSending(c.ID):
			c.State = Sending
		case err != nil:
			c.State, c.Note = Unreadable, err.Error()
		default:
			c.State = Uncertain
		}
	}
	reader := audit.NewReader(b.core.Stores.Authority, audit.Filter{EffectsOnly: true})
	return refusal.Storage.Wrap(reader.Read(func(r *audit.Record) error {
		if c := byID[r.Ref]; c != nil {
			c.learn(r)
		}
		return nil
	}))
}

func (c *Command) learn(r *audit.Record) {
	switch {
	case r.Kind == audit.KindJournal && c.State != Complete:
		c.State, c.Note = Resolved, r.Reason
	case r.Kind != audit.KindTessie:
	case r.Verdict == audit.Allowed:
		c.Asked, c.Time = r.Event, r.Time
		if c.State == NotSent { // an attempt that left no intent, and this is the next
			c.State, c.Note = Uncertain, ""
		}
	case r.Verdict == audit.Refused && c.inDoubt():
		c.State, c.Note = NotSent, r.Reason
	case r.Verdict == audit.Uncertain && c.inDoubt():
		c.Note = r.Reason
	}
}

// Resolve records what the owner found out about an uncertain control. The
// intent stays, and goes on refusing that request.
func (b *Broker) Resolve(prefix, finding string) (*Command, error) {
	if strings.TrimSpace(finding) == "" || len(finding) > maxFindingBytes {
		return nil, refusal.InvalidRequest.Errorf("a finding is 1 to %d bytes of text", maxFindingBytes)
	}
	commands, total, err := b.Commands(prefix, false, 1)
	if err != nil {
		return nil, err
	}
	if total != 1 || prefix == "" {
		return nil, refusal.InvalidRequest.Errorf("%d journal entries have an id that starts with %q; see journal list", total, prefix)
	}
	c := commands[0]
	if !c.inDoubt() && c.State != Resolved {
		return nil, refusal.InvalidRequest.Errorf("entry %s is %s, so there is nothing to resolve", prefix, c.State)
	}
	err = b.core.Log.Intend(audit.Event{
		Kind: audit.KindJournal, Action: "resolve", Verdict: audit.Done, By: audit.ByOwner, Ref: c.ID, Reason: finding,
		Group: c.Asked.Group, JID: c.Asked.JID, Request: c.Asked.Request, Subject: c.Asked.Subject,
	})
	if err != nil {
		return nil, err
	}
	b.doubts.settle(c.ID)
	c.State, c.Note = Resolved, finding
	return c, nil
}
