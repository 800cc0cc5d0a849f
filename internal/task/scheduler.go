// Package task stores agents' scheduled tasks, shows them in snapshots, and
// hands each to a runner when it is due.
package task

import (
	"context"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/audit"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/group"
	"github.com/host-authority/host-authority/internal/refusal"
	"github.com/host-authority/host-authority/internal/state"
	"github.com/host-authority/host-authority/internal/task/schedule"
	"github.com/host-authority/host-authority/internal/task/snapshot"
)

// Scheduler holds the tasks. The database is their only copy, apart from the
// encoded rows that the snapshots are written from.
type Scheduler struct {
	core       *core.Core
	background sync.WaitGroup
	stop       context.CancelFunc

	queueing sync.Mutex
	queue    []*call

	// turn is the lock on all below and on every change. It is a channel so
	// that a caller can stop waiting once another has done its work.
	turn    chan struct{}
	views   *snapshot.Writer // nil until load
	ledger  ledger
	runners map[*Runner]bool
	running map[string]run // by dispatch id
	// clockReached is the wall clock's highest reading at a change, in milliseconds.
	clockReached int64
	// zonesInForce has no Host until zones is first asked.
	zonesInForce schedule.Zones
}

// New returns the scheduler for an open data directory. It reads nothing yet.
func New(c *core.Core) (*Scheduler, error) {
	s := &Scheduler{
		core: c, stop: func() {}, turn: make(chan struct{}, 1),
		ledger: newLedger(), runners: map[*Runner]bool{}, running: map[string]run{},
	}
	c.Groups.Observe(s.regroup)
	c.Pause.OnResume(func() {
		defer s.takeTurn()()
		s.wakeRunners()
	})
	return s, nil
}

func (s *Scheduler) takeTurn() (release func()) {
	s.turn <- struct{}{}
	return s.releaseTurn
}

func (s *Scheduler) releaseTurn() { <-s.turn }

// Start publishes every snapshot, and does the upkeep until ctx ends.
func (s *Scheduler) Start(ctx context.Context) error {
	if !s.core.Settings.TasksEnabled {
		return nil
	}
	defer s.takeTurn()()
	if err := s.core.DB.Read(s.loadZones); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	s.views.TouchAll()
	s.publish()
	ctx, s.stop = context.WithCancel(ctx)
	s.background.Go(func() { s.keepUp(ctx) })
	return nil
}

// Close ends the upkeep, once no call is under way.
func (s *Scheduler) Close() {
	s.stop()
	s.background.Wait()
}

func (s *Scheduler) checkEnabled() error {
	if !s.core.Settings.TasksEnabled {
		return refusal.Disabled.Errorf("tasks are off; set TASKS_ENABLED=true and restart the authority")
	}
	return nil
}

// load encodes every task's row, the first time that they are needed.
func (s *Scheduler) load() error {
	if s.views != nil {
		return nil
	}
	views := snapshot.NewWriter(s.core.Stores.IPC, s.core.Groups, s.core.Logger)
	err := s.core.DB.Read(func(tx *state.Tx) error {
		return eachTask(tx, func(t *Task) error {
			row, err := t.row()
			views.Add(t.Owner, row)
			return err
		}, "ORDER BY seq")
	})
	if err == nil {
		views.Settle()
		s.views = views
	}
	return err
}

// publish writes the views that changed and tells the runners. While tasks are
// off, the snapshot files are the host's own.
func (s *Scheduler) publish() {
	if !s.core.Settings.TasksEnabled {
		s.views.Settle()
		return
	}
	s.views.Publish()
	s.wakeRunners()
}

func (s *Scheduler) regroup(change group.Change) error {
	defer s.takeTurn()()
	enabled := s.core.Settings.TasksEnabled
	if s.views == nil && !enabled {
		return nil
	}
	if err := s.load(); err != nil {
		return err
	}
	s.views.Regroup(change)
	if change.Before != nil && change.After == nil {
		s.ledger.forget(change.Before.ID)
		if enabled {
			s.views.WithdrawRemoved(change.Before.Folder)
		}
	}
	s.publish()
	return nil
}

// Snapshot publishes the caller's two snapshots afresh and returns their bytes.
func (s *Scheduler) Snapshot(folder string) (tasks, groups []byte, err error) {
	event := audit.Event{Kind: audit.KindTask, Action: "snapshot", Group: folder}
	defer s.takeTurn()()
	g, err := s.viewer(folder)
	if err == nil {
		event.JID = g.JID
		err = s.core.Log.Record(event)
	}
	if err == nil {
		tasks, groups, err = s.views.Refresh(g)
	}
	if err != nil {
		return nil, nil, s.core.Log.Refuse(event, err)
	}
	return tasks, groups, nil
}

func (s *Scheduler) viewer(folder string) (*group.Group, error) {
	if err := s.checkEnabled(); err != nil {
		return nil, err
	}
	g, err := s.core.Groups.Identify(folder)
	if err != nil {
		return nil, err
	}
	if g.Tier == group.Untrusted {
		return nil, refusal.Denied.Errorf("an untrusted group has no snapshot")
	}
	return g, s.load()
}

// Summary is the scheduler at a glance.
type Summary struct {
	Stored int
	// Due counts the active tasks whose time has come, and DueSince is the
	// earliest of those times, or zero.
	Due      int
	DueSince time.Time
	Runners  int
	Running  int
	// Uncertain counts the tasks whose last dispatch was never reported.
	Uncertain int
}

// Summary reads only indexes, so it suits a metrics scrape.
func (s *Scheduler) Summary() (summary Summary, err error) {
	defer s.takeTurn()()
	summary.Runners, summary.Running = len(s.runners), len(s.running)
	err = s.core.DB.Read(func(tx *state.Tx) error {
		var since int64
		err := tx.Each(func(scan state.Scan) error { return scan(&summary.Stored, &summary.Due, &since) },
			"SELECT (SELECT count(*) FROM tasks), count(*), coalesce(min(due_at), 0) FROM tasks WHERE due_at <= ?", time.Now().UnixMilli())
		if summary.Due > 0 {
			summary.DueSince = time.UnixMilli(since)
		}
		if err != nil {
			return err
		}
		return tx.Each(func(scan state.Scan) error {
			var id string
			err := scan(&id)
			if _, running := s.running[id]; !running {
				summary.Uncertain++
			}
			return err
		}, "SELECT run_id FROM tasks WHERE run_outcome = 'uncertain'")
	})
	return summary, err
}
