package task

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// The wall clock's reading is stored with a change, so that the upkeep can tell
// that the clock was set back, even while the authority was down.
const (
	clockSetting = "task_clock"
	// clockGrain keeps the reading out of most commits.
	clockGrain = 30 * time.Second
)

func (s *Scheduler) loadClock(tx *state.Tx) error {
	stored, err := tx.Setting(clockSetting)
	reached, _ := schedule.ParseInstant(stored) // long ago if there is none
	s.clockReached = reached.UnixMilli()
	return err
}

func (b *batch) noteClock() error {
	if b.now.UnixMilli() < b.clockReached+clockGrain.Milliseconds() || !b.hasEffect() {
		return nil
	}
	return b.storeClock()
}

func (b *batch) storeClock() error {
	b.onCommit = append(b.onCommit, func() { b.clockReached = b.now.UnixMilli() })
	return b.SetSetting(clockSetting, schedule.Format(b.now))
}

// rewind brings back the runs that a clock which ran ahead had skipped.
func (b *batch) rewind() error {
	b.events = append(b.events, audit.Event{Kind: audit.KindTask, Action: "rewind", Effect: true, Reason: "the clock was set back"})
	_, err := b.replan("AND schedule_type != 'once'", func(t *Task, parsed schedule.Schedule) time.Time {
		if next := parsed.Next(t.due(), t.after(b.now), b.zonesInForce); next.Before(t.due()) {
			return next
		}
		return t.due()
	})
	if err != nil {
		return err
	}
	return b.storeClock()
}
