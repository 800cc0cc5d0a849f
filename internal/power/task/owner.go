package task

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
)

// maxPageBytes ends a page of long tasks early.
const maxPageBytes = 4 << 20

// List returns the folder's tasks, or all of them if it is empty.
func (s *Scheduler) List(folder string) ([]*Task, error) {
	if folder == "" {
		tasks, _, err := s.Page("", 0)
		return tasks, err
	}
	g, err := s.core.Groups.Find(folder)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listGroup(g.ID)
}

// Page returns the tasks of whole groups, in order of folder and starting at
// from, until it has size of them; 0 is no limit. Unless next is empty, the
// following page starts there.
func (s *Scheduler) Page(from string, size int) (tasks []*Task, next string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := s.core.Groups.All()
	slices.SortFunc(groups, func(a, b *group.Group) int { return group.CompareFolders(a.Folder, b.Folder) })
	var bytes int
	for _, g := range groups {
		if group.CompareFolders(g.Folder, from) < 0 {
			continue
		}
		if size > 0 && (len(tasks) >= size || bytes >= maxPageBytes) {
			return tasks, g.Folder, nil
		}
		own, err := s.listGroup(g.ID)
		if err != nil {
			return nil, "", err
		}
		for _, t := range own {
			bytes += t.storedSize
		}
		tasks = append(tasks, own...)
	}
	return tasks, "", nil
}

func (s *Scheduler) listGroup(id group.ID) ([]*Task, error) {
	tasks, err := s.read("WHERE t.group_id = ? ORDER BY t.seq", id)
	for _, t := range tasks {
		s.describe(t)
	}
	return tasks, err
}

// describe adds to a stored task what only the running service knows.
func (s *Scheduler) describe(t *Task) {
	if _, running := s.running[t.LastRun.ID]; running {
		t.LastRun.Outcome = Running
	}
	t.lowerToAuthors(s.core.Groups)
}

// Add schedules a task of the owner's for a group. Its text is trusted as main's is.
func (s *Scheduler) Add(folder string, op Operation) (*Task, error) {
	if err := s.gate.CheckOn(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g, err := s.core.Groups.Find(folder)
	if err != nil {
		return nil, err
	}
	t := &Task{ID: cmp.Or(op.TaskID, deriveID(g, rand.Text())), Group: g, AuthorTier: group.Main}
	return t, s.transact(func(b *batch) error {
		b.addEffect(t, audit.Event{Kind: audit.KindTask, Action: string(Schedule), By: audit.ByOwner})
		return b.insert(t, &op)
	})
}

// Remove cancels any group's task for the owner.
func (s *Scheduler) Remove(id string) error {
	_, err := s.changeForOwner(id, string(Cancel), (*batch).delete)
	return err
}

// SetPaused pauses or resumes any group's task for the owner.
func (s *Scheduler) SetPaused(id string, paused bool) (*Task, error) {
	verb := Resume
	if paused {
		verb = Pause
	}
	return s.changeForOwner(id, string(verb), func(b *batch, t *Task) error {
		if err := t.checkNotCancelled(); err != nil {
			return err
		}
		_, err := b.setPaused(t, paused)
		return err
	})
}

// RunNow makes a task due for one run outside its schedule, even if it is paused
// or completed. It returns what that run must wait for, if anything.
func (s *Scheduler) RunNow(id string) (waitsFor string, err error) {
	if err := s.gate.CheckOn(); err != nil {
		return "", err
	}
	_, err = s.changeForOwner(id, "run", func(b *batch, t *Task) error {
		// check: held-task-is-not-run-by-hand
		if err := errors.Join(t.checkNotCancelled(), s.held[id], t.checkRunnable()); err != nil {
			return err
		}
		switch {
		case s.core.Pause.Check() != nil:
			waitsFor = "authority resume"
		case len(s.runners) == 0:
			waitsFor = "a runner to connect"
		case s.running[t.LastRun.ID].runner != nil:
			waitsFor = "its present run to end"
		}
		t.requestedAt = earlier(t.requestedAt, b.now)
		return b.save(t)
	})
	return waitsFor, err
}

func (s *Scheduler) changeForOwner(id, action string, change func(*batch, *Task) error) (t *Task, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.transact(func(b *batch) error {
		if t, err = get(b.Tx, id); err != nil {
			return err
		}
		b.addEffect(t, audit.Event{Kind: audit.KindTask, Action: action, By: audit.ByOwner})
		return change(b, t)
	})
	return t, err
}
