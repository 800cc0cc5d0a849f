// Package task stores agents' scheduled tasks, shows them in snapshots, and
// hands each to a runner when it is due.
package task

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/task/snapshot"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	upkeepInterval = 30 * time.Second
	// KeepCompleted is how long a one-time task stays once its run is reported.
	KeepCompleted = 24 * time.Hour
)

// Scheduler is the task power. The tasks themselves are in the database.
type Scheduler struct {
	core       *core.Core
	gate       *gate.Gate
	hostZone   func() (*time.Location, error)
	background sync.WaitGroup
	stop       context.CancelFunc
	stopping   func() error // fails once the service is stopping

	// mu guards all below, and is held from a change's start until it is published.
	mu        sync.Mutex
	snapshots *snapshot.Writer
	ledger    ledger
	runners   map[*Runner]bool
	running   map[string]run          // by dispatch id
	abandoned map[string]abandonedRun // by dispatch id
	// owed has the folders whose task snapshots are behind.
	owed map[string]bool
	// held has, by task id, why a stored schedule cannot be read. It is nil until findHeld.
	held map[string]error
	// lastServed is the value that dispatched had after each group's latest dispatch.
	lastServed map[group.ID]int64
	dispatched int64
}

// New returns the scheduler for an open data directory. It reads nothing yet.
func New(c *core.Core) *Scheduler {
	var off error
	if !c.Settings.TasksEnabled {
		off = errors.New("tasks are off; set TASKS_ENABLED=true and restart the authority")
	}
	s := &Scheduler{
		core: c, gate: gate.New(c, audit.KindTask, off), stop: func() {}, snapshots: snapshot.NewWriter(c),
		hostZone: sync.OnceValues(func() (*time.Location, error) { return schedule.HostZone(c.Settings.Zone) }),
		ledger:   ledger{written: map[group.ID]int{}, unstored: map[requestKey]record{}},
		runners:  map[*Runner]bool{}, running: map[string]run{}, lastServed: map[group.ID]int64{},
		abandoned: map[string]abandonedRun{}, owed: map[string]bool{}, stopping: context.Background().Err,
	}
	c.Groups.Observe(s.groupsChanged)
	c.Pause.OnResume(s.resumed)
	return s
}

// Start publishes the snapshots, and does the upkeep until ctx ends.
func (s *Scheduler) Start(ctx context.Context) error {
	if s.gate.CheckOn() != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.hostZone(); err != nil {
		return err
	}
	if err := s.core.DB.Read(s.findHeld); err != nil {
		return err
	}
	unreported, err := s.read(whereUnreported)
	if err != nil {
		return err
	}
	for _, t := range unreported {
		s.abandon(t) // its runner may not be the first to connect again
	}
	s.publish(s.snapshots.Overdue)
	s.stopping = ctx.Err
	ctx, s.stop = context.WithCancel(ctx)
	s.background.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(upkeepInterval):
			}
			if err := s.upkeep(); err != nil {
				s.core.Logger.Error("task upkeep failed", "error", err)
			}
		}
	})
	return nil
}

// Close ends the upkeep.
func (s *Scheduler) Close() {
	s.stop()
	s.background.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishOwed()
	clear(s.owed) // the next start writes every snapshot
}

// upkeep does what no request prompts. With nothing to do, it writes nothing.
func (s *Scheduler) upkeep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publish(s.snapshots.Overdue)
	return s.transact(func(b *batch) error {
		expired, err := find(b.Tx, "WHERE expires_at <= ?", b.now.UnixMilli())
		if err != nil {
			return err
		}
		for _, t := range expired {
			b.addEffect(t, audit.Event{Kind: audit.KindTask, Action: "expire"})
			if err := b.delete(t); err != nil {
				return err
			}
		}
		return b.rewindIfClockWentBack()
	})
}

// batch is the changes that share one log sync, one commit and one publication.
type batch struct {
	*state.Tx
	*Scheduler
	now    time.Time
	events []audit.Event
	// callers has the folders that asked.
	callers    map[string]bool
	usage      map[string]snapshot.Usage // by folder, with the changes so far
	totalBytes int
	// edits has what was saved or deleted in each folder, in order.
	edits map[string][]snapshot.Edit
	// advanced is whether a task was dispatched or skipped.
	advanced bool
}

// transact is the one way in which tasks change: work decides and writes, its
// effects are made durable in the event log, then in the database, and then
// shown in the snapshots. The caller holds s.mu.
func (s *Scheduler) transact(work func(*batch) error) (err error) {
	b := &batch{Scheduler: s, callers: map[string]bool{}, edits: map[string][]snapshot.Edit{}}
	if b.usage, b.totalBytes, err = s.snapshots.Usage(); err != nil {
		return err
	}
	if err := s.commit(b, work); err != nil {
		return err
	}
	b.publishChanges()
	return nil
}

// commit is all of transact that work needs if it changes no task. Its cost does
// not grow with the groups or their tasks.
func (s *Scheduler) commit(b *batch, work func(*batch) error) error {
	if err := s.core.Stores.Verify(); err != nil { // check: stores-verified-before-dispatch
		return err
	}
	err := s.core.DB.Change(func(tx *state.Tx) ([]audit.Event, error) {
		b.Tx, b.now = tx, time.Now()
		for _, receipt := range s.ledger.unstored {
			if err := s.ledger.store(tx, receipt); err != nil {
				return nil, err
			}
		}
		if err := work(b); err != nil {
			return nil, err
		}
		return b.events, b.noteClock()
	})
	if err == nil {
		clear(s.ledger.unstored)
	}
	return err
}

// addEffect adds the record of an effect on t.
func (b *batch) addEffect(t *Task, event audit.Event) {
	event.Effect, event.Group, event.JID, event.Subject = true, t.Group.Folder, t.Group.JID, t.ID
	b.events = append(b.events, event)
}
