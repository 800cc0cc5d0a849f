package task

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const zoneSetting = "timezone"

// loadZones finds the zones in force, the first time that they are needed.
func (s *Scheduler) loadZones(tx *state.Tx) error {
	if s.zonesInForce.Host != nil {
		return nil
	}
	name, err := tx.Setting(zoneSetting)
	if err != nil {
		return err
	}
	var zones schedule.Zones
	if zones.Host, err = schedule.HostZone(s.core.Settings.Zone); err != nil {
		return err
	}
	if zones.Owner = zones.Host; name != "" {
		if zones.Owner, err = schedule.LoadZone(name); err != nil {
			return refusal.Storage.Errorf("the owner's stored %w", err)
		}
	}
	s.zonesInForce = zones
	return nil
}

// Zone returns the owner's current zone.
func (s *Scheduler) Zone() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.core.DB.Read(s.loadZones); err != nil {
		return "", err
	}
	return s.zonesInForce.Owner.String(), nil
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
		if err := b.loadZones(b.Tx); err != nil {
			return err
		}
		from, zones := b.zonesInForce.Owner, schedule.Zones{Host: b.zonesInForce.Host, Owner: zone}
		b.events = append(b.events, audit.Event{Kind: audit.KindTask, Action: zoneSetting, Effect: true, Subject: name, By: audit.ByOwner})
		b.onCommit = append(b.onCommit, func() { s.zonesInForce = zones })
		moved, err = b.replan("AND timezone = 'local'", func(t *Task, parsed schedule.Schedule) time.Time {
			// A run that is waiting, and whose wall time has passed in the new zone
			// too, must not be lost. If that instant is spent, replan keeps the old.
			if same := schedule.Move(t.due(), from, zone); !t.due().After(b.now) && !same.After(b.now) {
				return parsed.First(same.Add(-time.Millisecond), zones)
			}
			return parsed.First(t.after(b.now), zones)
		})
		if err != nil {
			return err
		}
		return b.SetSetting(zoneSetting, name)
	})
	return moved, err
}

// replan gives a new due time to the unfinished tasks that the constant
// condition selects, and returns how many that changed.
func (b *batch) replan(condition string, dueOf func(*Task, schedule.Schedule) time.Time) (changed int, err error) {
	tasks, err := b.find("WHERE status IN ('active', 'paused') AND next_run != '' " + condition)
	if err != nil {
		return 0, err
	}
	for _, t := range tasks {
		parsed, err := t.schedule()
		if err != nil {
			return 0, err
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
