// Package task stores agents' scheduled tasks, shows them in snapshots, and
// hands each to a runner when it is due.
package task

import (
	"context"
	"errors"
	"sync"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Scheduler holds the tasks. The database is their only copy, apart from the
// encoded rows that the snapshots are written from.
type Scheduler struct {
	core       *core.Core
	background sync.WaitGroup
	stop       context.CancelFunc

	gate *gate.Gate

	// mu guards all below, and every change.
	mu      sync.Mutex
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
	var off error
	if !c.Settings.TasksEnabled {
		off = errors.New("tasks are off; set TASKS_ENABLED=true and restart the authority")
	}
	s := &Scheduler{
		core: c, stop: func() {}, gate: gate.New(c, audit.KindTask, off),
		ledger: ledger{written: map[group.ID]int{}, unstored: map[requestKey]record{}}, runners: map[*Runner]bool{}, running: map[string]run{}, lastServed: map[group.ID]int64{},
	}
	c.Groups.Observe(s.regroup)
	c.Pause.OnResume(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.wakeRunners()
	})
	return s
}

// Start publishes every snapshot, and does the upkeep until ctx ends.
func (s *Scheduler) Start(ctx context.Context) error {
	if !s.core.Settings.TasksEnabled {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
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
	s.mu.Lock()
	defer s.mu.Unlock()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	call := s.gate.Begin(gate.Request{Folder: folder}, "snapshot")
	both, err := gate.Read(call, func() (both [2][]byte, err error) {
		if err = s.load(); err == nil {
			both[0], both[1], err = s.views.Refresh(call.Caller)
		}
		return both, err
	})
	return both[0], both[1], err
}
