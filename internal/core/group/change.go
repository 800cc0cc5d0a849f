package group

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// RemovedDir keeps what removed groups left, in the IPC root and among the workspaces.
const RemovedDir = ".removed"

// fileClockTick is the most that a file's timestamps trail the real clock.
const fileClockTick = 10 * time.Millisecond

// Add registers g and makes its directories. Adding a group again with the
// same folder, JID and tier only makes the directories.
func (r *Registry) Add(g Group) (*Group, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if err := g.Check(); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	for _, other := range r.index.Load().byFolder {
		switch {
		case other.Folder == g.Folder && other.JID == g.JID && other.Tier == g.Tier:
			return other, r.MakeDirectories(other)
		case strings.EqualFold(other.Folder, g.Folder):
			return nil, refusal.InvalidRequest.Errorf("folder %s is already registered to %s as %s; change its tier with group set, or remove it first", other.Folder, other.JID, other.Tier)
		case other.JID == g.JID:
			return nil, refusal.InvalidRequest.Errorf("%s is already registered to folder %s; a chat has one folder", g.JID, other.Folder)
		}
	}
	return r.apply("add", &g, func(tx *state.Tx) error {
		if err := r.MakeDirectories(&g); err != nil {
			return err
		}
		_, err := tx.Exec(`INSERT INTO groups (folder, jid, tier, name, added_at, container_config, requires_trigger)
			VALUES (?, ?, ?, ?, ?, ?, ?)`,
			g.Folder, g.JID, g.Tier.String(), cmp.Or(g.Name, g.Folder), time.Now().UnixNano(), g.ContainerConfig, g.RequiresTrigger)
		return err
	})
}

// Update lets edit change a group's tier, name and host settings.
func (r *Registry) Update(folder string, edit func(*Group)) (*Group, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	before, err := r.Identify(folder)
	if err != nil {
		return nil, err
	}
	g := *before
	edit(&g)
	if err := g.Check(); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	return r.apply("set", &g, func(tx *state.Tx) error {
		_, err := tx.Exec("UPDATE groups SET tier = ?, name = ?, container_config = ?, requires_trigger = ? WHERE id = ?",
			g.Tier.String(), g.Name, g.ContainerConfig, g.RequiresTrigger, before.ID)
		return err
	})
}

// Remove ends a registration. Its rules and tasks go with its row, and its
// files are set aside first, so the folder's next chat inherits nothing.
func (r *Registry) Remove(folder string) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	g, err := r.Identify(folder)
	if err != nil {
		return err
	}
	_, err = r.apply("remove", g, func(tx *state.Tx) error {
		if err := errors.Join(setAside(r.stores.IPC, g), setAside(r.stores.Workspaces, g)); err != nil {
			return refusal.Storage.Wrap(err)
		}
		if _, err := tx.Exec("DELETE FROM groups WHERE id = ?", g.ID); err != nil {
			return err
		}
		_, err := tx.Exec("INSERT OR REPLACE INTO vacated_folders VALUES (?, ?)", g.Folder, time.Now().UnixNano())
		return err
	})
	// Or the next chat's first file could be dated before the folder was vacated.
	time.Sleep(fileClockTick)
	return err
}

// apply records a change to g, makes it, and returns the group as it then stands.
func (r *Registry) apply(action string, g *Group, write func(*state.Tx) error) (*Group, error) {
	if err := r.stores.Verify(); err != nil {
		return nil, err
	}
	event := audit.Event{Kind: audit.KindGroup, Action: action, Group: g.Folder, JID: g.JID, Subject: g.Tier.String(), By: audit.ByOwner}
	if err := r.log.Intend(event); err != nil {
		return nil, err
	}
	var next *index
	err := r.db.Write(func(tx *state.Tx) (err error) {
		if err = write(tx); err == nil {
			next, err = load(tx)
		}
		return err
	})
	if err != nil {
		event.Effect = true
		return nil, r.log.Refuse(event, err)
	}
	change := Change{Before: r.index.Swap(next).byFolder[g.Folder], After: next.byFolder[g.Folder]}
	return change.After, r.notify(change)
}

// MakeDirectories makes those of the group's directories that are missing.
func (r *Registry) MakeDirectories(g *Group) error {
	return refusal.Storage.Wrap(errors.Join(
		makeTree(r.stores.IPC, g.Folder, ipc.TasksDir, ipc.MessagesDir, ipc.DefaultSession.InputDir(), ipc.MaintenanceSession.InputDir()),
		makeTree(r.stores.Workspaces, g.Folder)))
}

func makeTree(root *heldfs.Dir, name string, children ...string) error {
	dir, err := root.EnsureDir(name, 0o700)
	if err != nil {
		return err
	}
	defer dir.Close()
	for _, child := range children {
		if err := makeTree(dir, child); err != nil {
			return err
		}
	}
	return nil
}

func setAside(root *heldfs.Dir, g *Group) error {
	removed, err := root.EnsureDir(RemovedDir, 0o700)
	if err != nil {
		return err
	}
	defer removed.Close()
	name := fmt.Sprintf("%s.%s", g.Folder, time.Now().UTC().Format("20060102T150405.000Z"))
	if err := root.Rename(g.Folder, removed, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(removed.Sync(), root.Sync())
}
