// Package task stores agents' scheduled tasks, shows them in snapshots, and
// hands each to a runner when it is due.
package task

import (
	"context"
	"sync"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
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
	// lastServed is the count of all dispatches as of each group's latest.
	lastServed map[group.ID]int64
	dispatched int64
	// clockReached is the stored reading of the wall clock, in milliseconds.
	clockReached int64
	// zonesInForce has no Host until zones is first asked.
	zonesInForce schedule.Zones
}

// New returns the scheduler for an open data directory. It reads nothing yet.
func New(c *core.Core) *Scheduler {
	s := &Scheduler{
		core: c, stop: func() {}, turn: make(chan struct{}, 1),
		ledger: newLedger(), runners: map[*Runner]bool{}, running: map[string]run{}, lastServed: map[group.ID]int64{},
	}
	c.Groups.Observe(s.regroup)
	c.Pause.OnResume(func() {
		defer s.takeTurn()()
		s.wakeRunners()
	})
	return s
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
		if err := s.loadClock(tx); err != nil {
			return err
		}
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

func (s *Scheduler) regroup(changes []group.Change) error {
	defer s.takeTurn()()
	enabled := s.core.Settings.TasksEnabled
	if s.views == nil && !enabled {
		return nil
	}
	if err := s.load(); err != nil {
		return err
	}
	s.views.Regroup(group.Change{})
	for _, change := range changes {
		s.views.Regroup(change)
		if change.After == nil {
			delete(s.ledger.written, change.Before.ID)
			delete(s.lastServed, change.Before.ID)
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
