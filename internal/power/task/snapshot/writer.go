// Package snapshot writes what each group may see of the tasks and groups into its
// IPC directory: everything for main, its own tasks for a trusted group, and
// nothing for an untrusted one.
package snapshot

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// MaxAge is how long a task snapshot goes without being written. A reader
	// trusts its list of capabilities for a day.
	MaxAge = 6 * time.Hour
	// maxScanned bounds the entries that a cluttered directory can make removeTemporaries read.
	maxScanned = 256
)

// Writer publishes snapshots. It keeps each folder's encoded tasks, because
// main's snapshot has them all and is rewritten at every change. It is not safe
// for concurrent use, nor for use inside a transaction.
type Writer struct {
	core    *core.Core
	encoded map[string]encodedTasks
	// writtenAt is when each folder's task snapshot was last written. It is zero after a failure.
	writtenAt map[string]time.Time
}

type encodedTasks struct {
	count   int
	records []byte // oldest first, each after a separator
}

// Files chooses among a group's two snapshots.
type Files struct{ Tasks, Groups bool }

// Contents is a group's two snapshots.
type Contents struct{ Tasks, Groups []byte }

// Usage is how many tasks a folder has, and the bytes of their records.
type Usage struct{ Tasks, Bytes int }

// NewWriter returns a writer that has read nothing yet.
func NewWriter(c *core.Core) *Writer {
	return &Writer{core: c, encoded: map[string]encodedTasks{}, writtenAt: map[string]time.Time{}}
}

// Invalidate has the folder's tasks read again when they are next needed.
func (w *Writer) Invalidate(folder string) { delete(w.encoded, folder) }

// Edit is a task that was saved or deleted. Its Record is from Task.Append.
type Edit struct {
	Record  []byte
	Deleted bool
}

// Apply brings a folder's tasks up to date with committed edits, without reading them again.
func (w *Writer) Apply(folder string, edits []Edit) {
	tasks, known := w.encoded[folder]
	if !known {
		return
	}
	records := tasks.split()
	places := make(map[string]int, len(records))
	for i, record := range records {
		places[upToID(record)] = i
	}
	for _, edit := range edits {
		id := upToID(edit.Record)
		place, exists := places[id]
		switch {
		case exists && edit.Deleted:
			records[place] = nil
			delete(places, id)
		case exists:
			records[place] = edit.Record
		case !edit.Deleted:
			places[id] = len(records)
			records = append(records, edit.Record)
		}
	}
	w.encoded[folder] = encodedTasks{count: len(places), records: slices.Concat(records...)}
}

// split returns each record with its separator. JSON escapes the line breaks in
// strings, so no task's text can pass for one.
func (t encodedTasks) split() [][]byte {
	records := make([][]byte, 0, t.count)
	for rest := t.records; len(rest) > 0; {
		end := len(rest)
		if lineBreak := bytes.IndexByte(rest[len(separator):], '\n'); lineBreak >= 0 {
			end = len(separator) + lineBreak - len(",")
		}
		records, rest = append(records, rest[:end]), rest[end:]
	}
	return records
}

// upToID is the start of a record, which tells it from any other task's. JSON
// escapes the quotes in strings, so no id can cut it short.
func upToID(record []byte) string {
	start, _, _ := bytes.Cut(record, []byte(`,"groupFolder":`))
	return string(start)
}

// Usage returns what each folder's tasks take, and the bytes of all of them.
func (w *Writer) Usage() (byFolder map[string]Usage, totalBytes int, err error) {
	byFolder = map[string]Usage{}
	for _, g := range w.core.Groups.All() {
		records, err := w.recordsOf(g)
		if err != nil {
			return nil, 0, err
		}
		byFolder[g.Folder] = Usage{Tasks: w.encoded[g.Folder].count, Bytes: len(records)}
		totalBytes += len(records)
	}
	return byFolder, totalBytes, nil
}

func (w *Writer) recordsOf(g *group.Group) ([]byte, error) {
	tasks, known := w.encoded[g.Folder]
	if known {
		return tasks.records, nil
	}
	err := w.core.DB.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			t := Task{Folder: g.Folder}
			err := scan(&t.ID, &t.Prompt, &t.Script, &t.Type, &t.Value, &t.Zone, &t.Context, &t.Status, &t.NextRun)
			tasks.count, tasks.records = tasks.count+1, t.Append(tasks.records)
			return err
		}, `SELECT id, prompt, script, schedule_type, schedule_value, timezone, context_mode, status, next_run
			FROM tasks WHERE group_id = ? ORDER BY seq`, g.ID)
	})
	if err == nil {
		w.encoded[g.Folder] = tasks
	}
	return tasks.records, err
}

// Overdue chooses a group's snapshots if they are unwritten, old, or dated ahead of the clock.
func (w *Writer) Overdue(g *group.Group) Files {
	age := time.Now().Round(0).Sub(w.writtenAt[g.Folder]) // readers go by the wall clock
	overdue := age < 0 || age >= MaxAge
	return Files{Tasks: overdue, Groups: overdue}
}

// Publish writes the files that outdated chooses for each group. If that fails,
// the group's files are removed, since the old ones may show too much, and are
// then Overdue. No caller fails for it, because the change is stored.
func (w *Writer) Publish(outdated func(*group.Group) Files, at time.Time) {
	for _, g := range w.core.Groups.All() {
		files := outdated(g)
		if files == (Files{}) {
			continue
		}
		writtenAt, tried := w.writtenAt[g.Folder]
		failing := tried && writtenAt.IsZero()
		if failing {
			files = Files{Tasks: true, Groups: true}
		}
		if err := w.write(g, files, at); err != nil {
			// check: unwritable-view-withdrawn
			_ = group.RemoveSnapshots(w.core.Stores.IPC(), g.Folder) // a full disk still allows this
			w.writtenAt[g.Folder] = time.Time{}
			if !failing {
				w.core.Logger.Warn("a group's snapshots cannot be written", "group", g.Folder, "error", err)
			}
		} else if files.Tasks {
			w.writtenAt[g.Folder] = at
		}
	}
}

// Refresh publishes both files of g, and returns what they then hold.
func (w *Writer) Refresh(g *group.Group) (Contents, error) {
	at := time.Now()
	w.Publish(func(other *group.Group) Files { return Files{Tasks: other.ID == g.ID, Groups: other.ID == g.ID} }, at)
	return w.render(g, Files{Tasks: true, Groups: true}, at)
}

// render decides what g may see.
func (w *Writer) render(g *group.Group, files Files, at time.Time) (contents Contents, err error) {
	shown, listed := []*group.Group{g}, []*group.Group(nil)
	var chats []group.Chat
	if g.Tier == group.Main { // check: only-main-sees-other-groups
		shown = w.core.Groups.All()
		listed = shown
	}
	if files.Tasks {
		records := make([][]byte, len(shown))
		for i, each := range shown {
			if records[i], err = w.recordsOf(each); err != nil {
				return contents, err
			}
		}
		contents.Tasks = encodeTasks(g.Folder, records, at)
	}
	if files.Groups && g.Tier == group.Main { // check: only-main-sees-chats
		chats, err = w.core.Groups.Chats()
	}
	if files.Groups && err == nil {
		contents.Groups, err = encodeGroups(listed, chats, at)
	}
	return contents, err
}

func (w *Writer) write(g *group.Group, files Files, at time.Time) error {
	dir, err := w.core.Stores.IPC().OpenDir(g.Folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	if g.Tier == group.Untrusted { // check: untrusted-gets-no-snapshot
		return errors.Join(group.RemoveSnapshots(w.core.Stores.IPC(), g.Folder), removeTemporaries(dir))
	}
	contents, err := w.render(g, files, at)
	if files.Tasks && err == nil {
		err = dir.Publish(ipc.TaskSnapshot, contents.Tasks, at)
	}
	if files.Groups && err == nil {
		err = errors.Join(dir.Publish(ipc.GroupSnapshot, contents.Groups, at), removeTemporaries(dir))
	}
	return err
}

// removeTemporaries removes the half-published snapshots that a crash leaves.
func removeTemporaries(dir *heldfs.Dir) error {
	seen := 0
	return dir.Scan(func(name string) bool {
		if heldfs.IsTemporary(name) {
			_ = dir.Remove(name) // fails for a directory, which is not ours
		}
		seen++
		return seen < maxScanned
	})
}
