// Package snapshot writes each group's view of the tasks and groups into its
// IPC directory: everything for main, its own tasks for a trusted group, and
// nothing for an untrusted one.
package snapshot

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/group"
	"github.com/host-authority/host-authority/internal/heldfs"
	"github.com/host-authority/host-authority/internal/ipc"
)

// Writer holds every task's row and publishes the views that changed. It is
// not safe for concurrent use.
//
// A view that cannot be written is logged and tried again by Retry. It fails no
// caller, since the change is stored, and readers see that the file is stale.
type Writer struct {
	root     *heldfs.Dir
	registry *group.Registry
	logger   *slog.Logger

	views   map[string]*view
	ordered []*view // by folder
	stale   []*view
	changed bool // a row did, so main's view is stale too
	usage   Usage
	buffer  []byte
}

type view struct {
	shelf
	group *group.Group
	// stale and failed say which files need writing, and which could not be written.
	stale, failed files
}

// files is a set of a group's two snapshots.
type files uint8

const (
	taskFile files = 1 << iota
	groupFile
	bothFiles = taskFile | groupFile
)

// NewWriter returns a writer that knows the registered groups and no tasks.
func NewWriter(root *heldfs.Dir, registry *group.Registry, logger *slog.Logger) *Writer {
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

// Usage is the room that the folder's tasks take, and that all tasks take.
func (w *Writer) Usage(folder string) (own, all Usage) {
	if v := w.views[folder]; v != nil {
		own = v.usage()
	}
	return own, w.usage
}

// Add appends a new task of g.
func (w *Writer) Add(g *group.Group, row Row) { w.edit(g, func(s *shelf) { s.add(row) }) }

// Replace puts row in the place of the task with its id.
func (w *Writer) Replace(g *group.Group, row Row) { w.edit(g, func(s *shelf) { s.replace(row) }) }

// Remove forgets a task of g.
func (w *Writer) Remove(g *group.Group, id string) { w.edit(g, func(s *shelf) { s.remove(id) }) }

func (w *Writer) edit(g *group.Group, change func(*shelf)) {
	v := w.viewOf(g)
	before := v.usage()
	change(&v.shelf)
	w.usage = w.usage.Plus(v.usage()).Plus(Usage{-before.Tasks, -before.Bytes})
	w.changed = true
	w.mark(v, taskFile)
}

// Settle takes the rows added so far to be in the files already.
func (w *Writer) Settle() {
	for _, v := range w.stale {
		v.stale, v.encoded = 0, slices.Clone(v.encoded)
	}
	w.stale, w.changed = nil, false
}

// Touch has g's task snapshot written again, changed or not.
func (w *Writer) Touch(g *group.Group) { w.mark(w.viewOf(g), taskFile) }

// TouchAll has every file written again, or removed.
func (w *Writer) TouchAll() {
	for _, v := range w.ordered {
		w.mark(v, bothFiles)
	}
}

// Retry has the files that could not be written tried again. It is also when an
// idle writer gives back its buffer.
func (w *Writer) Retry() {
	w.buffer = nil
	for _, v := range w.ordered {
		w.mark(v, v.failed)
	}
}

// Regroup takes in a change to the groups or the chats.
func (w *Writer) Regroup(change group.Change) {
	if change.After != nil {
		w.mark(w.viewOf(change.After), bothFiles)
	} else if change.Before != nil {
		gone := w.viewOf(change.Before)
		w.edit(change.Before, func(s *shelf) { *s = shelf{} })
		isGone := func(v *view) bool { return v == gone }
		w.ordered, w.stale = slices.DeleteFunc(w.ordered, isGone), slices.DeleteFunc(w.stale, isGone)
		delete(w.views, change.Before.Folder)
	}
	w.markMains(groupFile)
}

func (w *Writer) mark(v *view, stale files) {
	if v.stale == 0 && stale != 0 {
		w.stale = append(w.stale, v)
	}
	v.stale |= stale
}

func (w *Writer) markMains(stale files) {
	for _, v := range w.ordered {
		if v.group.Tier == group.Main {
			w.mark(v, stale)
		}
	}
}

// Publish writes every view that was changed or touched since the last time.
func (w *Writer) Publish() { w.publishAt(time.Now()) }

func (w *Writer) publishAt(at time.Time) {
	if w.changed {
		w.markMains(taskFile)
	}
	for _, v := range w.stale {
		err := w.write(v, at)
		if err == nil {
			v.failed &^= v.stale
		} else {
			if v.failed == 0 {
				w.logger.Warn("a group's snapshots cannot be written", "group", v.group.Folder, "error", err)
			}
			v.failed |= v.stale
		}
		v.stale = 0
	}
	w.stale, w.changed = w.stale[:0], false
}

// Refresh publishes both files of g, and returns what they then hold.
func (w *Writer) Refresh(g *group.Group) (tasks, groups []byte, err error) {
	v, at := w.viewOf(g), time.Now()
	w.mark(v, bothFiles)
	w.publishAt(at)
	groups, err = w.groups(v, at)
	return slices.Clone(w.tasks(v, at)), groups, err
}

// tasks returns a buffer that its next call overwrites. Copying main's view
// together costs far less than a write for each group.
func (w *Writer) tasks(v *view, at time.Time) []byte {
	shown := []*view{v}
	if v.group.Tier == group.Main {
		shown = w.ordered
	}
	w.buffer = appendEnvelope(w.buffer[:0], v.group.Folder, at, shown...)
	return w.buffer
}

func (w *Writer) groups(v *view, at time.Time) ([]byte, error) {
	if v.group.Tier != group.Main {
		return encodeGroups(nil, nil, at)
	}
	chats, err := w.registry.Chats()
	if err != nil {
		return nil, err
	}
	return encodeGroups(w.registry.All(), chats, at)
}

func (w *Writer) write(v *view, at time.Time) (err error) {
	if v.group.Tier == group.Untrusted {
		return withdraw(w.root, v.group.Folder)
	}
	dir, err := w.root.OpenDir(v.group.Folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	if v.stale&taskFile != 0 {
		err = dir.PublishDated(ipc.TaskSnapshot, at, w.tasks(v, at))
	}
	if v.stale&groupFile == 0 {
		return err
	}
	groups, groupsErr := w.groups(v, at)
	if groupsErr == nil {
		groupsErr = dir.PublishDated(ipc.GroupSnapshot, at, groups)
	}
	return errors.Join(err, groupsErr, sweep(dir))
}

// WithdrawRemoved takes the snapshots out of the directories that were set
// aside when folder was removed. A running container still has one mounted.
func (w *Writer) WithdrawRemoved(folder string) {
	removed, err := w.root.OpenDir(group.RemovedDir)
	if err == nil {
		defer removed.Close()
		var names []string
		names, err = removed.Names()
		for _, name := range names {
			if strings.HasPrefix(name, folder+".") {
				err = errors.Join(err, withdraw(removed, name))
			}
		}
	}
	if err != nil {
		w.logger.Warn("a removed group's snapshots cannot be deleted", "group", folder, "error", err)
	}
}

func withdraw(parent *heldfs.Dir, name string) error {
	dir, err := parent.OpenDir(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return errors.Join(dir.RemoveAll(ipc.TaskSnapshot), dir.RemoveAll(ipc.GroupSnapshot), sweep(dir))
}

// maxSwept bounds the entries that a cluttered directory can make sweep read.
const maxSwept = 256

// sweep removes the half-published snapshots that a crash leaves.
func sweep(dir *heldfs.Dir) error {
	seen := 0
	return dir.Scan(func(name string) bool {
		if heldfs.IsTemporary(name) {
			_ = dir.Remove(name) // what is not a file is not ours
		}
		seen++
		return seen < maxSwept
	})
}
