package vehicle

import (
	"context"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const maxFindingBytes = 1000

// withPrefix selects the ids that start with ?1. An id is hex digits, which sort before g.
// Unless a query names another index, SQLite then reads every row for an empty prefix.
const withPrefix = "WHERE id >= ?1 AND id < ?1 || 'g' "

// Journal returns the newest limit entries whose id has the prefix, oldest
// first, and how many there are in all.
func (b *Broker) Journal(
	prefix string, onlyUnresolved bool, limit int,
) (entries []*JournalEntry, total int, err error) {
	if onlyUnresolved {
		const uncertain = "INDEXED BY controls_uncertain " + withPrefix + "AND state = 'uncertain' "
		entries, err = b.history.find(uncertain+"ORDER BY asked_at, id", prefix)
		entries = slices.DeleteFunc(entries, func(c *JournalEntry) bool { return !c.needsFinding() })
		return entries[max(0, len(entries)-limit):], len(entries), err
	}
	selection, count := withPrefix, "SELECT count(*) FROM controls "+withPrefix
	if prefix == "" {
		selection, count = "INDEXED BY controls_by_time "+withPrefix, "SELECT count(*) FROM controls"
	}
	entries, err = b.history.find(selection+"ORDER BY asked_at DESC, id DESC LIMIT ?2", prefix, limit)
	if err != nil {
		return nil, 0, err
	}
	slices.Reverse(entries)
	err = b.core.DB.Read(func(tx *state.Tx) (err error) {
		total, _, err = state.Value[int](tx, count, prefix)
		return err
	})
	return entries, total, err
}

// Resolve records what the owner found out about an uncertain control. The
// intent stays, and goes on refusing that request.
func (b *Broker) Resolve(prefix, finding string) (*JournalEntry, error) {
	if strings.TrimSpace(finding) == "" || len(finding) > maxFindingBytes {
		return nil, refusal.InvalidRequest.Errorf("a finding is 1 to %d bytes of text", maxFindingBytes)
	}
	entries, total, err := b.Journal(prefix, false, 1)
	if err != nil {
		return nil, err
	}
	if total != 1 || prefix == "" {
		return nil, refusal.InvalidRequest.Errorf("%d journal entries have an id that starts with %q; see journal list",
			total, prefix)
	}
	c := entries[0]
	if !c.needsFinding() && c.State != Resolved {
		return nil, refusal.InvalidRequest.Errorf("entry %s is %s, so there is nothing to resolve", prefix, c.State)
	}
	c.State, c.Note = Resolved, finding
	return c, b.core.DB.Change(func(tx *state.Tx) ([]audit.Event, error) {
		event := audit.Event{
			Kind: audit.KindJournal, Action: "resolve", Verdict: audit.Done, Effect: true, By: audit.ByOwner,
			Ref: c.ID, Reason: finding, Group: c.Folder, JID: c.JID, Request: c.RequestID, Subject: c.VIN,
		}
		return []audit.Event{event}, setState(tx, c.ID, Resolved, finding)
	})
}

// Vehicles returns those that the policy names or, if it admits all, those that
// Tessie lists. Like Probe, it uses neither the database nor the event log of a
// data directory that is open only for reading.
func (b *Broker) Vehicles(ctx context.Context) ([]policy.Vehicle, error) {
	current, err := b.policies.Current()
	if err != nil {
		return nil, err
	}
	if !current.NonArchived {
		return current.Vehicles, nil
	}
	list, err := b.fetchList(ctx)
	if err != nil {
		return nil, err
	}
	return list.Admit(current).Vehicles, nil
}

// CurrentPolicy is the policy in force, for the owner's own commands. It checks no caller.
func (b *Broker) CurrentPolicy() (*policy.Policy, error) { return b.policies.Current() }

// FetchAccount asks Tessie for the account's vehicles, for an owner who may have
// no policy or service yet.
func FetchAccount(ctx context.Context, tessie *upstream.Client) (*fleet.List, error) {
	return (&Broker{tessie: tessie}).fetchList(ctx)
}
