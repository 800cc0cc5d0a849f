package task

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
)

const (
	// catchUpDelay is how long a task snapshot that is owed waits to be written.
	catchUpDelay = time.Second
	// Up to this size, main's snapshot is rewritten at every dispatch.
	smallSnapshotBytes = 256 << 10
)

// publishChanges writes the snapshots that show a committed batch, and those of its callers.
func (b *batch) publishChanges() {
	for folder, edits := range b.edits {
		b.snapshots.Apply(folder, edits)
	}
	// Main's snapshot has every task, so to rewrite it at each dispatch would make a
	// backlog's cost quadratic. No proof needs that: a precheck reads its own
	// group's snapshot, and main's is rewritten whenever main asks for anything.
	mainLags := b.advanced && b.totalBytes > smallSnapshotBytes
	b.publish(func(g *group.Group) snapshot.Files {
		own := len(b.edits[g.Folder]) > 0 || b.callers[g.Folder]
		showsOthers := g.Tier == group.Main && len(b.edits) > 0
		if showsOthers && mainLags && !own {
			b.owe(g.Folder)
			return snapshot.Files{}
		}
		return snapshot.Files{Tasks: own || showsOthers}
	})
}

// publish makes a change known: it writes the outdated snapshots, releases the
// held tasks that are mended or gone, and wakes the runners.
func (s *Scheduler) publish(outdated func(*group.Group) snapshot.Files) {
	if s.gate.CheckOn() != nil {
		return // while tasks are off, the snapshot files are the host's own
	}
	s.snapshots.Publish(outdated, time.Now())
	if len(s.held) > 0 {
		_ = s.core.DB.Read(s.releaseMended) // if this fails, they stay held until the next upkeep
	}
	s.wakeRunners()
}

// owe has the folder's task snapshot written soon. The timer runs only while a snapshot is owed.
func (s *Scheduler) owe(folder string) {
	if len(s.owed) == 0 {
		time.AfterFunc(catchUpDelay, s.catchUp)
	}
	s.owed[folder] = true
}

func (s *Scheduler) catchUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishOwed()
	if len(s.owed) > 0 {
		time.AfterFunc(catchUpDelay, s.catchUp)
	}
}

// publishOwed publishes nothing from stores that may have been tampered with.
func (s *Scheduler) publishOwed() {
	if len(s.owed) > 0 && s.core.Stores.Verify() == nil {
		s.publish(func(g *group.Group) snapshot.Files { return snapshot.Files{Tasks: s.owed[g.Folder]} })
		clear(s.owed)
	}
}

func (s *Scheduler) groupsChanged(changes []group.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed, anyRemoved := map[string]bool{}, false
	for _, change := range changes {
		if change.After != nil {
			changed[change.After.Folder] = true
		} else {
			anyRemoved = true
			s.snapshots.Invalidate(change.Before.Folder)
		}
	}
	s.publish(func(g *group.Group) snapshot.Files {
		isMain := g.Tier == group.Main
		return snapshot.Files{Tasks: changed[g.Folder] || isMain && anyRemoved, Groups: changed[g.Folder] || isMain}
	})
	return nil
}

// Snapshot publishes the caller's two snapshots afresh and returns their bytes.
func (s *Scheduler) Snapshot(folder string) (snapshot.Contents, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call := s.gate.Begin(gate.Request{Folder: folder}, "snapshot")
	return gate.Read(call, func() (snapshot.Contents, error) { return s.snapshots.Refresh(call.Caller) })
}
