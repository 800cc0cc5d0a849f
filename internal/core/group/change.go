package group

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Add registers g and makes its directories. Adding a group again with the
// same folder, JID and tier only makes the directories.
func (r *Registry) Add(g Group) (*Group, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if same := r.ByFolder(g.Folder); same != nil && same.JID == g.JID && g.Check() == nil {
		if same.Tier != g.Tier {
			return nil, folderTaken(same)
		}
		return same, r.MakeDirectories(same)
	}
	err := r.store([]Group{g})
	return r.ByFolder(g.Folder), err
}

// Import adds each of groups, or updates the one with its folder and JID, all
// in one commit.
func (r *Registry) Import(groups []Group) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	return r.store(groups)
}

// Update lets edit change a group's tier, name and host settings. A lower tier
// is a revocation, which holds even if the rest cannot be stored.
func (r *Registry) Update(folder string, edit func(*Group)) (*Group, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	before, err := r.Find(folder)
	if err != nil {
		return nil, err
	}
	wanted := *before
	edit(&wanted)
	if err := wanted.Check(); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	if wanted.Tier <= before.Tier {
		lowered := *before
		lowered.Tier = wanted.Tier
		onlyTier := lowered == wanted
		if onlyTier || wanted.Tier < before.Tier {
			err = r.revoke(state.LowerTier, Change{Before: before, After: &lowered})
		}
		if onlyTier || err != nil {
			return &lowered, err
		}
	}
	err = r.store([]Group{wanted})
	return r.ByFolder(folder), err
}

// ErrFilesLeft is how Remove ends when the group is gone but its files are not.
// Each start tries again, and no chat gets the folder until one has succeeded.
var ErrFilesLeft = errors.New("its files are not set aside yet")

// Remove ends the registration of each folder, and its rules and tasks with it,
// all in one commit. It then sets the groups' files aside.
func (r *Registry) Remove(folders ...string) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	var changes []Change
	for _, folder := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		g, err := r.Find(folder)
		if err != nil {
			return err
		}
		changes = append(changes, Change{Before: g})
	}
	if err := r.revoke(state.RemoveGroup, changes...); err != nil {
		return err
	}
	// Without this wait, the next chat's first file could be dated before the removal.
	time.Sleep(heldfs.ClockTick)
	var faults error
	for _, change := range changes {
		faults = errors.Join(faults, r.setAside(change.Before.Folder))
	}
	if faults != nil {
		return fmt.Errorf("%w: %w", ErrFilesLeft, faults)
	}
	return nil
}

// revoke puts changes in force, and only then stores them.
func (r *Registry) revoke(kind state.RevocationKind, changes ...Change) error {
	r.index(changes...) // check: revocation-holds-at-once
	revocations := make([]state.Revocation, len(changes))
	for i, change := range changes {
		g := cmp.Or(change.After, change.Before)
		revocations[i] = state.Revocation{
			Kind: kind, Target: int64(g.ID), Value: g.Tier.String(), Event: change.event(),
		}
	}
	err := r.db.Revoke(revocations...)
	return errors.Join(err, r.notify(changes...))
}

func (c Change) event() audit.Event {
	g, action := c.After, "set"
	if c.Before == nil {
		action = "add"
	} else if c.After == nil {
		g, action = c.Before, "remove"
	}
	return audit.Event{
		Kind: audit.KindGroup, Action: action, Effect: true, By: audit.ByOwner,
		Group: g.Folder, JID: g.JID, Subject: g.Tier.String(),
	}
}

// store adds or updates groups, and only then puts them in force.
func (r *Registry) store(groups []Group) error {
	if err := r.stores.Verify(); err != nil {
		return err
	}
	changes := make([]Change, len(groups))
	for i := range groups {
		changes[i] = Change{Before: r.ByFolder(groups[i].Folder), After: &groups[i]}
	}
	if err := r.checkVacant(changes); err != nil {
		return err
	}
	if err := r.prepareFolders(changes); err != nil {
		return err
	}
	err := r.db.Change(func(tx *state.Tx) (events []audit.Event, err error) {
		for i := range changes {
			if err := changes[i].write(tx); err != nil {
				return nil, err
			}
			events = append(events, changes[i].event())
		}
		return events, nil
	})
	if err != nil {
		return err
	}
	r.index(changes...)
	// A workspace comes after its commit, because one without a group marks files to set aside.
	// The group is registered whatever happens here, so a failure is left to RemakeDirectories.
	makeWorkspace := func(change Change) error { return makeTree(r.stores.Workspaces, change.After.Folder) }
	for i, err := range overlap(changes, makeWorkspace) {
		if err != nil {
			r.incomplete[changes[i].After.Folder] = true
		}
	}
	return r.notify(changes...)
}

// checkVacant refuses a group that is malformed, or takes another's folder or chat.
func (r *Registry) checkVacant(changes []Change) error {
	folders, chats := map[string]*Group{}, map[string]*Group{}
	for _, change := range changes {
		g := change.After
		if err := g.Check(); err != nil {
			return refusal.InvalidRequest.Wrap(err)
		}
		other := cmp.Or(folders[folderKey(g.Folder)], r.byFolderInAnyCase(g.Folder))
		if other != nil && (other != change.Before || other.JID != g.JID) {
			return folderTaken(other)
		}
		if other := cmp.Or(chats[g.JID], r.ByJID(g.JID)); other != nil && other != change.Before {
			return refusal.InvalidRequest.Errorf("%s is already registered to folder %s; a chat has one folder",
				g.JID, other.Folder)
		}
		folders[folderKey(g.Folder)], chats[g.JID] = g, g
	}
	return nil
}

func folderTaken(by *Group) error {
	return refusal.InvalidRequest.Errorf(
		"folder %s is already registered to %s as %s; change its tier with group set, or remove it first",
		by.Folder, by.JID, by.Tier)
}

// write stores the change, and replaces After by the group as it then stands.
func (c *Change) write(tx *state.Tx) (err error) {
	g := c.After
	if c.Before == nil {
		_, err = tx.Exec(`INSERT INTO groups (folder, jid, tier, name, added_at, container_config, requires_trigger)
			VALUES (?, ?, ?, ?, ?, ?, ?)`,
			g.Folder, g.JID, g.Tier.String(), cmp.Or(g.Name, g.Folder), time.Now().UnixNano(),
			g.ContainerConfig, g.RequiresTrigger)
	} else {
		_, err = tx.Exec(
			"UPDATE groups SET tier = ?, name = ?, container_config = ?, requires_trigger = ? WHERE id = ?",
			g.Tier.String(), g.Name, g.ContainerConfig, g.RequiresTrigger, c.Before.ID)
	}
	if err != nil {
		return err
	}
	return eachGroup(tx, func(stored *Group) { c.After = stored }, "WHERE folder = ?", g.Folder)
}
