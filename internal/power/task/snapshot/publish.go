package snapshot

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// maxDrafts bounds the directories that Prepare holds open.
const maxDrafts = 16

// Prepare drafts the task snapshots that Publish will put in place, while the
// caller waits for its disk. What it leaves undone, Publish does.
func (w *Writer) Prepare() {
	at := time.Now()
	for _, v := range w.stale[:min(len(w.stale), maxDrafts)] {
		if v.group.Tier != group.Untrusted {
			if v.dir, _ = w.root().OpenDir(v.group.Folder); v.dir != nil {
				v.draft, _ = v.dir.Draft(w.tasks(v, at), at)
			}
		}
	}
}

// Publish keeps the changes, and writes every view that was changed or touched.
func (w *Writer) Publish() { w.publishAt(time.Now()) }

func (w *Writer) publishAt(at time.Time) {
	for _, v := range w.stale {
		err := w.write(v, at)
		if err != nil {
			_ = withdraw(w.root(), v.group.Folder) // a full disk still allows this
			if !v.failed {
				w.logger.Warn("a group's snapshots cannot be written", "group", v.group.Folder, "error", err)
			}
		}
		if v.failed = err != nil; v.stale&taskFile != 0 {
			v.writtenAt = at
		}
	}
	w.Settle()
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
		return withdraw(w.root(), v.group.Folder)
	}
	dir := v.dir
	if dir == nil {
		if dir, err = w.root().OpenDir(v.group.Folder); err != nil {
			return err
		}
		defer dir.Close()
	}
	if v.draft != nil {
		err = v.draft.Publish(ipc.TaskSnapshot)
	} else if v.stale&taskFile != 0 {
		err = publish(dir, ipc.TaskSnapshot, w.tasks(v, at), at)
	}
	if v.stale&groupFile == 0 {
		return err
	}
	groups, groupsErr := w.groups(v, at)
	if groupsErr == nil {
		groupsErr = publish(dir, ipc.GroupSnapshot, groups, at)
	}
	return errors.Join(err, groupsErr, sweep(dir))
}

func publish(dir *heldfs.Dir, name string, data []byte, at time.Time) error {
	draft, err := dir.Draft(data, at)
	if err != nil {
		return err
	}
	return draft.Publish(name)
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
