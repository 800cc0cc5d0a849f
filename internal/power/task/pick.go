package task

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
)

// backlog is a group that has due tasks.
type backlog struct {
	group      group.ID
	dueSince   int64
	lastServed int64
	// runs counts the group's runs on every runner, and places those on the one that picks.
	runs, places int
	// ids is the tasks that can start, longest due first. It is read when the group first has its turn.
	ids []string
}

// pickDue picks due tasks for the runner's free places. Each place goes to the
// group with the fewest runs, then to the one served longest ago, then to the
// oldest due time. A group gets a place only while it holds fewer than are free,
// so its long runs leave room for the others. If pickDue picks none, next is
// when to look again, or zero if only a change can make a task due.
func (r *Runner) pickDue(tx *state.Tx, free int) (ids []string, next time.Time, err error) {
	now := time.Now()
	backlogs, err := r.findBacklogs(tx, now)
	if err != nil {
		return nil, next, err
	}
	blocked, next := r.s.blockedTasks(now)
	for ; free > 0; free-- {
		b, err := nextTurn(tx, &backlogs, free, blocked, now)
		if err != nil {
			return nil, next, err
		}
		if b == nil {
			break
		}
		ids, b.ids = append(ids, b.ids[0]), b.ids[1:]
		b.runs++
		b.places++
	}
	if len(ids) > 0 {
		return ids, next, nil
	}
	at, found, err := state.Value[int64](tx,
		"SELECT min((SELECT min(due_at) FROM tasks WHERE group_id = g.id AND due_at > ?)) FROM groups g",
		now.UnixMilli())
	if found {
		next = earlier(next, time.UnixMilli(at))
	}
	return nil, next, err
}

func (r *Runner) findBacklogs(tx *state.Tx, now time.Time) (backlogs []*backlog, err error) {
	runs, places := map[group.ID]int{}, map[group.ID]int{}
	for _, active := range r.s.running {
		runs[active.task.Group.ID]++
		if active.runner == r {
			places[active.task.Group.ID]++
		}
	}
	err = tx.Each(func(scan state.Scan) error {
		b := &backlog{}
		err := scan(&b.group, &b.dueSince)
		b.lastServed, b.runs, b.places = r.s.lastServed[b.group], runs[b.group], places[b.group]
		backlogs = append(backlogs, b)
		return err
	}, `SELECT g.id, t.due_at FROM groups g CROSS JOIN tasks t
		ON t.seq = (SELECT seq FROM tasks WHERE group_id = g.id AND due_at <= ? ORDER BY due_at LIMIT 1)`,
		now.UnixMilli())
	return backlogs, err
}

// nextTurn returns the group that gets the next place, or nil. It drops from
// backlogs the groups that can get no more.
func nextTurn(tx *state.Tx, backlogs *[]*backlog, free int, blocked map[string]bool, now time.Time) (*backlog, error) {
	for {
		*backlogs = slices.DeleteFunc(*backlogs, func(b *backlog) bool {
			return b.ids != nil && len(b.ids) == 0 || b.places >= free // check: group-leaves-room
		})
		if len(*backlogs) == 0 {
			return nil, nil
		}
		b := slices.MinFunc(*backlogs, func(a, b *backlog) int {
			return cmp.Or(a.runs-b.runs, cmp.Compare(a.lastServed, b.lastServed), cmp.Compare(a.dueSince, b.dueSince))
		})
		if b.ids != nil {
			return b, nil
		}
		due, err := state.Column[string](tx,
			"SELECT id FROM tasks WHERE group_id = ? AND due_at <= ? ORDER BY due_at, seq LIMIT ?",
			b.group, now.UnixMilli(), free+len(blocked))
		if err != nil {
			return nil, err
		}
		b.ids = append([]string{}, slices.DeleteFunc(due, func(id string) bool { return blocked[id] })...)
	}
}

// blockedTasks returns the tasks that are held, running or may still be running,
// and when the first of the last kind is released.
func (s *Scheduler) blockedTasks(now time.Time) (blocked map[string]bool, release time.Time) {
	blocked = map[string]bool{}
	for id := range s.held {
		blocked[id] = true
	}
	for _, active := range s.running {
		blocked[active.task.ID] = true // check: task-never-overlaps
	}
	maps.DeleteFunc(s.abandoned, func(_ string, r abandonedRun) bool { return !now.Before(r.endsBy) })
	for _, r := range s.abandoned {
		blocked[r.taskID] = true // check: abandoned-run-ends-first
		release = earlier(release, r.endsBy)
	}
	return blocked, release
}

// earlier takes a zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
