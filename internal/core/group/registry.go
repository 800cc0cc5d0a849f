package group

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Registry is the registered groups. Lookups touch no database.
type Registry struct {
	config *settings.Settings
	stores *state.Stores
	db     *state.DB

	changing  sync.Mutex // held for the whole of a change
	observers []func([]Change) error
	// incomplete has the folders that lack a directory, and checkedRoot is the
	// IPC root as it was when they were last looked for. changing guards both.
	incomplete  map[string]bool
	checkedRoot heldfs.Info

	mu       sync.RWMutex
	byFolder map[string]*Group // by folderKey
	byJID    map[string]*Group
}

// Change is one group's part in a change. Before is nil for a new group, and
// After for a removed one.
type Change struct{ Before, After *Group }

// folderKey ignores case, as some file systems do.
func folderKey(folder string) string { return strings.ToLower(folder) }

// CompareFolders orders folders alphabetically, whatever their case.
func CompareFolders(a, b string) int { return cmp.Compare(folderKey(a), folderKey(b)) }

// Open loads the groups.
func Open(config *settings.Settings, stores *state.Stores, db *state.DB) (*Registry, error) {
	r := &Registry{
		config: config, stores: stores, db: db,
		incomplete: map[string]bool{}, byFolder: map[string]*Group{}, byJID: map[string]*Group{},
	}
	return r, db.Read(func(tx *state.Tx) error {
		return eachGroup(tx, func(g *Group) { r.index(Change{After: g}) }, "")
	})
}

// eachGroup visits the groups that the constant clause selects.
func eachGroup(tx *state.Tx, visit func(*Group), clause string, args ...any) error {
	return tx.Each(func(scan state.Scan) error {
		var g Group
		var tier string
		var addedAt, vacatedAt int64
		err := scan(&g.ID, &g.Folder, &g.JID, &tier, &g.Name, &addedAt,
			&g.ContainerConfig, &g.RequiresTrigger, &vacatedAt)
		if err != nil {
			return err
		}
		g.AddedAt, g.vacatedAt = time.Unix(0, addedAt), time.Unix(0, vacatedAt)
		g.Tier, err = ParseTier(tier)
		visit(&g)
		return err
	}, `SELECT id, folder, jid, tier, name, added_at, container_config, requires_trigger, coalesce(vacated_at, 0)
		FROM groups LEFT JOIN vacated_folders USING (folder) `+clause, args...)
}

// index puts changes in force for every later lookup.
func (r *Registry) index(changes ...Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, change := range changes {
		if g := change.After; g != nil {
			r.byFolder[folderKey(g.Folder)], r.byJID[g.JID] = g, g
		} else {
			delete(r.byFolder, folderKey(change.Before.Folder))
			delete(r.byJID, change.Before.JID)
		}
	}
}

// Observe has observer called once changes are in force and before they are
// answered, one call at a time. It gets no changes when only the chats changed.
// Call Observe only while the authority starts.
func (r *Registry) Observe(observer func([]Change) error) {
	r.observers = append(r.observers, observer)
}

func (r *Registry) notify(changes ...Change) (err error) {
	for _, observer := range r.observers {
		err = errors.Join(err, observer(changes))
	}
	return err
}

// ByFolder returns the group registered for folder, or nil.
func (r *Registry) ByFolder(folder string) *Group {
	if g := r.byFolderInAnyCase(folder); g != nil && g.Folder == folder {
		return g
	}
	return nil
}

func (r *Registry) byFolderInAnyCase(folder string) *Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byFolder[folderKey(folder)]
}

// ByJID returns the group registered for jid, or nil.
func (r *Registry) ByJID(jid string) *Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byJID[jid]
}

// All returns the groups in order of folder.
func (r *Registry) All() []*Group {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.byFolder), func(a, b *Group) int { return cmp.Compare(a.Folder, b.Folder) })
}

// Identify returns the group registered for folder, unless the stores that
// vouch for it are unsafe.
func (r *Registry) Identify(folder string) (*Group, error) {
	if err := r.stores.Verify(); err != nil { // check: stores-verified-per-request
		return nil, err
	}
	return r.Find(folder)
}

// Find is ByFolder with a refusal in place of nil.
func (r *Registry) Find(folder string) (*Group, error) {
	g := r.ByFolder(folder)
	if g == nil {
		return nil, refusal.UnknownGroup.Errorf("no group is registered for folder %q", folder)
	}
	return g, nil
}
