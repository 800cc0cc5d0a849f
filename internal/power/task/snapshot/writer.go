// Package snapshot writes each group's view of the tasks and groups into its
// IPC directory: everything for main, its own tasks for a trusted group, and
// nothing for an untrusted one.
package snapshot

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/group"
)

// Writer holds every task's row and publishes the views that changed. It is
// not safe for concurrent use. Changes are tentative until Publish or Settle.
//
// A view that cannot be written is withdrawn, since the old one may show too
// much, and is tried again by TouchOverdue. That fails no caller, because the
// change is stored.
type Writer struct {
	root     func() *heldfs.Dir
	registry *group.Registry
	logger   *slog.Logger

	views      map[string]*view
	ordered    []*view // by folder
	stale      []*view
	changed    bool // a row did, so main's view is stale too
	totalBytes int
	buffer     []byte
}

type view struct {
	shelf
	group *group.Group
	stale files // those that need writing
	// failed is set while it cannot be written, and writtenAt is when it last was.
	failed    bool
	writtenAt time.Time
	// settled is the shelf to go back to, while it has tentative changes.
	settled *shelf
	// draft is the next task snapshot in dir, between Prepare and Publish.
	draft *heldfs.Draft
	dir   *heldfs.Dir
}

// files is a set of a group's two snapshots.
type files uint8

const (
	taskFile files = 1 << iota
	groupFile
	bothFiles = taskFile | groupFile
)

// NewWriter returns a writer that knows the registered groups and no tasks.
func NewWriter(root func() *heldfs.Dir, registry *group.Registry, logger *slog.Logger) *Writer {
	w := &Writer{root: root, registry: registry, logger: logger, views: map[string]*view{}}
	for _, g := range registry.All() {
		w.viewOf(g)
	}
	return w
}

// viewOf also takes g as the group's present state.
func (w *Writer) viewOf(g *group.Group) *view {
	v := w.views[g.Folder]
	if v == nil {
		v = &view{}
		w.views[g.Folder] = v
		at, _ := slices.BinarySearchFunc(w.ordered, g.Folder, func(v *view, folder string) int { return cmp.Compare(v.group.Folder, folder) })
		w.ordered = slices.Insert(w.ordered, at, v)
	}
	v.group = g
	return v
}

// Usage is how many tasks the folder has, their bytes, and the bytes of all tasks.
func (w *Writer) Usage(folder string) (tasks, bytes, totalBytes int) {
	if v := w.views[folder]; v != nil {
		tasks, bytes = len(v.rows), len(v.encoded)
	}
	return tasks, bytes, w.totalBytes
}

// Add appends a new task of g.
func (w *Writer) Add(g *group.Group, row Row) { w.edit(g, func(s *shelf) { s.add(row) }) }

// Replace puts row in the place of the task with its id.
func (w *Writer) Replace(g *group.Group, row Row) { w.edit(g, func(s *shelf) { s.replace(row) }) }

// Remove forgets a task of g.
func (w *Writer) Remove(g *group.Group, id string) { w.edit(g, func(s *shelf) { s.remove(id) }) }

func (w *Writer) edit(g *group.Group, change func(*shelf)) {
	v := w.viewOf(g)
	if v.settled == nil {
		v.settled = &shelf{encoded: slices.Clone(v.encoded), rows: slices.Clone(v.rows)}
	}
	w.totalBytes -= len(v.encoded)
	change(&v.shelf)
	w.totalBytes += len(v.encoded)
	if !w.changed {
		w.changed = true
		w.markMains(taskFile)
	}
	w.mark(v, taskFile)
}

// Settle keeps the changes, and writes no more files for them.
func (w *Writer) Settle() {
	for _, v := range w.stale {
		if v.dir != nil {
			v.dir.Close()
		}
		v.stale, v.settled, v.draft, v.dir = 0, nil, nil, nil
	}
	w.stale, w.changed = w.stale[:0], false
}

// Revert takes back the tentative changes, if there are any.
func (w *Writer) Revert() {
	for _, v := range w.stale {
		if v.draft != nil {
			v.draft.Discard()
		}
		if v.settled != nil {
			w.totalBytes += len(v.settled.encoded) - len(v.encoded)
			v.shelf = *v.settled
		}
		if v.group.ID == 0 { // only a rehearsal knew this group
			w.drop(v)
		}
	}
	w.Settle()
}

func (w *Writer) drop(gone *view) {
	w.ordered = slices.DeleteFunc(w.ordered, func(v *view) bool { return v == gone })
	delete(w.views, gone.group.Folder)
}

// Touch has g's task snapshot written again, changed or not.
func (w *Writer) Touch(g *group.Group) { w.mark(w.viewOf(g), taskFile) }

// TouchAll has every file written again, or removed.
func (w *Writer) TouchAll() {
	for _, v := range w.ordered {
		w.mark(v, bothFiles)
	}
}

// MaxAge is how long a task snapshot goes without being written. A reader takes
// a declaration from one that is up to a day old.
const MaxAge = 6 * time.Hour

// TouchOverdue has the views written again that failed, are old, or are dated
// ahead of the clock. It is also when an idle writer gives back its buffer.
func (w *Writer) TouchOverdue() {
	w.buffer = nil
	now := time.Now().Round(0) // readers go by the wall clock
	for _, v := range w.ordered {
		if age := now.Sub(v.writtenAt); v.failed || age < 0 || age >= MaxAge {
			w.mark(v, taskFile)
		}
	}
}

// Regroup takes in a change to the groups or the chats.
func (w *Writer) Regroup(change group.Change) {
	if change.After != nil {
		w.mark(w.viewOf(change.After), bothFiles)
	} else if change.Before != nil {
		gone := w.viewOf(change.Before)
		w.edit(change.Before, func(s *shelf) { *s = shelf{} })
		w.stale = slices.DeleteFunc(w.stale, func(v *view) bool { return v == gone })
		w.drop(gone)
	}
	w.markMains(groupFile)
}

func (w *Writer) mark(v *view, stale files) {
	if v.stale == 0 {
		w.stale = append(w.stale, v)
	}
	if v.stale |= stale; v.failed {
		v.stale = bothFiles
	}
}

func (w *Writer) markMains(stale files) {
	for _, v := range w.ordered {
		if v.group.Tier == group.Main {
			w.mark(v, stale)
		}
	}
}
