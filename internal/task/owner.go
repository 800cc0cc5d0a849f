package task

import (
	"github.com/host-authority/host-authority/internal/audit"
	"github.com/host-authority/host-authority/internal/refusal"
	"github.com/host-authority/host-authority/internal/state"
)

// List returns the folder's tasks, or all of them if it is empty.
func (s *Scheduler) List(folder string) (tasks []*Task, err error) {
	if folder != "" && s.core.Groups.ByFolder(folder) == nil {
		return nil, refusal.UnknownGroup.Errorf("no group is registered for folder %q", folder)
	}
	defer s.takeTurn()()
	err = s.core.DB.Read(func(tx *state.Tx) error {
		return eachTask(tx, func(t *Task) error {
			if _, running := s.running[t.LastRun.ID]; running {
				t.LastRun.Outcome = Running
			}
			s.discountAuthors(t)
			tasks = append(tasks, t)
			return nil
		}, "WHERE ?1 IN ('', g.folder) ORDER BY g.folder, seq", folder)
	})
	return tasks, err
}

// discountAuthors lowers the task's tier if the owner now trusts one of its
// authors less than when it wrote.
func (s *Scheduler) discountAuthors(t *Task) {
	for _, folder := range t.authors {
		if author := s.core.Groups.ByFolder(folder); author != nil {
			t.AuthorTier = min(t.AuthorTier, author.Tier)
		}
	}
}

// Remove cancels any group's task for the owner.
func (s *Scheduler) Remove(id string) error {
	defer s.takeTurn()()
	return s.transact(func(b *batch) error {
		t, err := b.get(id)
		if err != nil {
			return err
		}
		b.intend(t, audit.Event{Kind: audit.KindTask, Action: string(Cancel), By: audit.ByOwner})
		return b.delete(t)
	})
}
