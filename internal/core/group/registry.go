package group

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// How old and how far ahead a request with an effect may be.
const (
	MaxAge   = 45 * time.Second
	maxAhead = 5 * time.Second
)

// Registry is the registered groups. Lookups take no lock and touch no database.
type Registry struct {
	stores *state.Stores
	db     *state.DB
	log    *audit.Log
	index  atomic.Pointer[index]

	changing  sync.Mutex
	observers []func(Change) error
}

type index struct{ byFolder, byJID map[string]*Group }

// Change is what an observer is told. Before is nil for a new group, After is
// nil for a removed one, and both are nil when only the chats changed.
type Change struct{ Before, After *Group }

// Open loads the groups.
func Open(stores *state.Stores, db *state.DB, log *audit.Log) (*Registry, error) {
	r := &Registry{stores: stores, db: db, log: log}
	return r, db.Read(func(tx *state.Tx) error {
		loaded, err := load(tx)
		r.index.Store(loaded)
		return err
	})
}

func load(tx *state.Tx) (*index, error) {
	loaded := &index{byFolder: map[string]*Group{}, byJID: map[string]*Group{}}
	return loaded, tx.Each(func(scan state.Scan) error {
		var g Group
		var tier string
		var addedAt, vacatedAt int64
		err := scan(&g.ID, &g.Folder, &g.JID, &tier, &g.Name, &addedAt, &g.ContainerConfig, &g.RequiresTrigger, &vacatedAt)
		if err != nil {
			return err
		}
		g.AddedAt, g.vacatedAt = time.Unix(0, addedAt), time.Unix(0, vacatedAt)
		g.Tier, err = ParseTier(tier)
		loaded.byFolder[g.Folder], loaded.byJID[g.JID] = &g, &g
		return err
	}, `SELECT id, folder, jid, tier, name, added_at, container_config, requires_trigger, coalesce(vacated_at, 0)
		FROM groups LEFT JOIN vacated_folders USING (folder)`)
}

// Observe has observer called after each change is in force and before it is
// answered, one change at a time. Call it only while the authority starts.
func (r *Registry) Observe(observer func(Change) error) { r.observers = append(r.observers, observer) }

func (r *Registry) notify(change Change) (err error) {
	for _, observer := range r.observers {
		err = errors.Join(err, observer(change))
	}
	return err
}

// ByFolder returns the group registered for folder, or nil.
func (r *Registry) ByFolder(folder string) *Group { return r.index.Load().byFolder[folder] }

// ByJID returns the group registered for jid, or nil.
func (r *Registry) ByJID(jid string) *Group { return r.index.Load().byJID[jid] }

// All returns the groups in order of folder.
func (r *Registry) All() []*Group {
	return slices.SortedFunc(maps.Values(r.index.Load().byFolder), func(a, b *Group) int {
		return cmp.Compare(a.Folder, b.Folder)
	})
}

// Identify is the first check of every agent request. It returns the caller,
// unless the stores that vouch for it are unsafe.
func (r *Registry) Identify(folder string) (*Group, error) {
	if err := r.stores.Verify(); err != nil {
		return nil, err
	}
	g := r.ByFolder(folder)
	if g == nil {
		return nil, refusal.UnknownGroup.Errorf("no group is registered for folder %q", folder)
	}
	return g, nil
}

// IdentifyAt is Identify for a request with an effect, written at that time.
func (r *Registry) IdentifyAt(folder string, writtenAt time.Time) (*Group, error) {
	g, err := r.Identify(folder)
	switch {
	case err != nil:
		return nil, err
	case time.Until(writtenAt) > maxAhead:
		return nil, refusal.InvalidRequest.Errorf("the request is dated %s ahead", time.Until(writtenAt).Round(time.Second))
	case !writtenAt.After(g.vacatedAt) && g.vacatedAt.UnixNano() > 0:
		return nil, refusal.UnknownGroup.Errorf("the request was written under an earlier registration of folder %q", folder)
	}
	return g, nil
}

// Recheck is Identify after a wait: it returns the same registration as it now
// stands, or refuses.
func (r *Registry) Recheck(g *Group) (*Group, error) {
	now, err := r.Identify(g.Folder)
	if err == nil && now.ID != g.ID {
		return nil, refusal.UnknownGroup.Errorf("folder %q was registered anew while the request waited", g.Folder)
	}
	return now, err
}
