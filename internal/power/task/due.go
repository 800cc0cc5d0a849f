package task

import (
	"cmp"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
)

// due picks up to limit tasks whose time has come and that are not running.
// Groups take turns, so that one's backlog does not hold up the others, and each
// group's tasks go longest waiting first. If it picks none, next is the first
// due time still ahead.
func (s *Scheduler) due(limit int) (ids []string, next time.Time, err error) {
	now := time.Now().UnixMilli()
	busy, running := map[string]bool{}, map[group.ID]int{}
	for _, held := range s.running {
		busy[held.task.ID] = true
		running[held.task.Owner.ID]++
	}
	err = s.core.DB.Read(func(tx *state.Tx) error {
		groups, err := state.Column[group.ID](tx, `SELECT id FROM (
			SELECT id, (SELECT min(due_at) FROM tasks WHERE group_id = g.id AND due_at <= ?) AS since FROM groups g
			) WHERE since IS NOT NULL ORDER BY since`, now)
		if err != nil {
			return err
		}
		slices.SortStableFunc(groups, func(a, b group.ID) int {
			return cmp.Or(cmp.Compare(running[a], running[b]), cmp.Compare(s.lastServed[a], s.lastServed[b]))
		})
		var queues [][]string
		for _, id := range groups {
			queue, err := state.Column[string](tx, "SELECT id FROM tasks WHERE group_id = ? AND due_at <= ? ORDER BY due_at LIMIT ?", int64(id), now, limit+running[id])
			if err != nil {
				return err
			}
			if queue = slices.DeleteFunc(queue, func(id string) bool { return busy[id] }); len(queue) > 0 {
				queues = append(queues, queue)
			}
			if len(queues) == limit {
				break
			}
		}
		if ids = inTurns(queues, limit); len(ids) > 0 {
			return nil
		}
		at, found, err := state.Value[int64](tx, "SELECT min((SELECT min(due_at) FROM tasks WHERE group_id = g.id AND due_at > ?)) FROM groups g", now)
		if found {
			next = time.UnixMilli(at)
		}
		return err
	})
	return ids, next, err
}

// inTurns takes the head of each queue, round after round.
func inTurns(queues [][]string, limit int) (taken []string) {
	for len(queues) > 0 && len(taken) < limit {
		first := queues[0]
		if taken, queues = append(taken, first[0]), queues[1:]; len(first) > 1 {
			queues = append(queues, first[1:])
		}
	}
	return taken
}
