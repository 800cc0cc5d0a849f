package task

import (
	"cmp"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	zoneSetting = "timezone"
	// clockSetting is the wall clock's reading at the latest change. It shows that
	// the clock was set back, even while the authority was down.
	clockSetting = "task_clock"
)

// zones returns the zones in force.
func (b *batch) zones() (zones schedule.Zones, err error) {
	if zones.Host, err = b.hostZone(); err == nil {
		zones.Owner, err = ownerZone(b.Tx, zones.Host)
	}
	return zones, err
}

// ownerZone returns the zone that the owner chose, or nil if the host no longer
// has it. Until the owner chooses, it returns fallback.
func ownerZone(tx *state.Tx, fallback *time.Location) (*time.Location, error) {
	name, err := tx.Setting(zoneSetting)
	if name == "" {
		return fallback, err
	}
	zone, _ := schedule.LoadZone(name)
	return zone, nil
}

// schedule parses the task's stored schedule, given what ownerZone returned.
func (t *Task) schedule(owner *time.Location) (schedule.Schedule, error) {
	if t.Zone == schedule.Local && owner == nil {
		return schedule.Schedule{}, refusal.InvalidTimezone.Errorf(
			"the host no longer has the owner's time zone; set another with authority timezone")
	}
	return schedule.ParseRetained(t.Type, t.Value, t.Zone)
}

// findHeld finds the unfinished tasks whose schedules no longer parse. Each is
// left as it is and not dispatched, so that it cannot stop the others.
func (s *Scheduler) findHeld(tx *state.Tx) error {
	owner, err := ownerZone(tx, time.UTC)
	if err != nil {
		return err
	}
	held := map[string]error{}
	sound := map[[3]string]bool{} // many tasks share a schedule, and parsing one takes longer than reading it
	err = tx.Each(func(scan state.Scan) error {
		var t Task
		if err := scan(&t.ID, &t.Type, &t.Value, &t.Zone); err != nil {
			return err
		}
		text := [3]string{t.Type, t.Value, t.Zone}
		if sound[text] {
			return nil
		}
		if _, err := t.schedule(owner); err != nil {
			held[t.ID] = err
		} else {
			sound[text] = true
		}
		return nil
	}, "SELECT id, schedule_type, schedule_value, timezone FROM tasks WHERE status IN ('active', 'paused')")
	if err != nil {
		return err
	}
	for id, cause := range held {
		if s.held[id] == nil {
			s.core.Logger.Error("a task is held because its schedule cannot be read", "task", id, "error", cause)
		}
	}
	s.held = held
	return nil
}

// releaseMended forgets the held tasks that are mended or gone. It follows every
// dispatch, so it reads no other task, or one held task would make a backlog's cost quadratic.
func (s *Scheduler) releaseMended(tx *state.Tx) error {
	owner, err := ownerZone(tx, time.UTC)
	if err != nil {
		return err
	}
	for id := range s.held {
		tasks, err := find(tx, "WHERE t.id = ? AND status IN ('active', 'paused')", id)
		if err != nil {
			return err
		}
		var cause error
		if len(tasks) > 0 {
			_, cause = tasks[0].schedule(owner)
		}
		if cause == nil {
			delete(s.held, id)
		} else {
			s.held[id] = cause
		}
	}
	return nil
}

// Zone returns the name of the owner's current zone.
func (s *Scheduler) Zone() (name string, err error) {
	err = s.core.DB.Read(func(tx *state.Tx) (err error) {
		name, err = tx.Setting(zoneSetting)
		return err
	})
	if name != "" || err != nil {
		return name, err
	}
	host, err := s.hostZone()
	return host.String(), err
}

// SetZone moves the owner to an IANA zone, and returns how many local tasks
// got a new due time.
func (s *Scheduler) SetZone(name string) (moved int, err error) {
	zone, err := schedule.LoadZone(name)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err = s.transact(func(b *batch) error {
		zones, err := b.zones()
		if err != nil {
			return err
		}
		if err := b.SetSetting(zoneSetting, name); err != nil {
			return err
		}
		b.events = append(b.events,
			audit.Event{Kind: audit.KindTask, Action: zoneSetting, Effect: true, Subject: name, By: audit.ByOwner})
		from := cmp.Or(zones.Owner, zone)
		zones.Owner = zone
		moved, err = b.replan("AND timezone = 'local'", zones, func(t *Task, parsed schedule.Schedule) time.Time {
			return t.dueAfterTravel(parsed, from, zones, b.now)
		})
		return err
	})
	return moved, err
}

// dueAfterTravel is the task's due time once the owner has moved from a zone to
// zones.Owner. The occurrence that was next stays next, at its wall time in the
// new zone, so that none is skipped or repeated. If that has passed, it is due at once.
func (t *Task) dueAfterTravel(
	parsed schedule.Schedule, from *time.Location, zones schedule.Zones, now time.Time,
) time.Time {
	due := t.due()
	firstFromDue := func(owner *time.Location) time.Time {
		return parsed.First(due.Add(-time.Millisecond), schedule.Zones{Host: zones.Host, Owner: owner})
	}
	moved := schedule.Move(due, from, zones.Owner)
	// An hourly job follows real time, as it does when clocks change. A due time
	// that the schedule does not give, such as an imported one, names no occurrence.
	hourly := parsed.FollowsRealTime() && firstFromDue(zones.Owner).Sub(due) < time.Hour
	switch {
	case !parsed.Recurs():
		moved = parsed.First(now, zones)
	case hourly || !firstFromDue(from).Equal(due):
		if !due.After(now) {
			return due
		}
		return parsed.First(t.after(now), zones)
	}
	if !moved.After(t.spentUntil) {
		return earlier(due, t.after(now).Add(time.Millisecond))
	}
	return moved
}

// replan gives a new due time to the unfinished tasks that the constant
// condition selects, and returns how many that changed. It passes over held tasks.
func (b *batch) replan(
	condition string, zones schedule.Zones, dueOf func(*Task, schedule.Schedule) time.Time,
) (changed int, err error) {
	tasks, err := find(b.Tx, "WHERE status IN ('active', 'paused') AND next_run != '' "+condition)
	if err != nil {
		return 0, err
	}
	for _, t := range tasks {
		parsed, unreadable := t.schedule(zones.Owner)
		if unreadable != nil {
			continue
		}
		if due := dueOf(t, parsed); !due.Equal(t.due()) && due.After(t.spentUntil) {
			t.setDue(due)
			if err := b.save(t); err != nil {
				return 0, err
			}
			changed++
		}
	}
	return changed, nil
}

// noteClock stores the clock's reading, unless a later one is stored.
func (b *batch) noteClock() error {
	if len(b.edits) == 0 {
		return nil
	}
	_, err := b.Exec(`INSERT INTO settings (name, value) VALUES (?, ?)
		ON CONFLICT DO UPDATE SET value = max(value, excluded.value)`, clockSetting, schedule.Format(b.now))
	return err
}

// rewindIfClockWentBack brings back the runs that a clock which ran ahead had skipped.
func (b *batch) rewindIfClockWentBack() error {
	reading, err := b.Setting(clockSetting)
	if err != nil || reading <= schedule.Format(b.now) { // these texts sort as their times do
		return err
	}
	zones, err := b.zones()
	if err != nil {
		return err
	}
	b.events = append(b.events,
		audit.Event{Kind: audit.KindTask, Action: "rewind", Effect: true, Reason: "the clock was set back"})
	_, err = b.replan("AND schedule_type != 'once'", zones, func(t *Task, parsed schedule.Schedule) time.Time {
		if next := parsed.Next(t.due(), t.after(b.now), zones); next.Before(t.due()) {
			return next
		}
		return t.due()
	})
	if err != nil {
		return err
	}
	return b.SetSetting(clockSetting, schedule.Format(b.now))
}
