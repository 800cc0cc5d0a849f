package taskproof

import (
	"strings"

	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const digits = "0123456789"

// form is how a schedule that version 3 allows was written.
type form int

const (
	usable form = iota
	// hostLocal is a once with neither offset nor zone. Legacy arrays have no
	// other way to give a wall time; from version 2 on it is historical.
	hostLocal
	historical
)

// forms remembers the schedules of one snapshot, since many rows share one.
type forms map[[3]string]form

// historical says why no version allows the task's schedule, or else whether
// only version 3 does.
func (known forms) historical(t *Task) (bool, error) {
	key := [3]string{t.ScheduleType, t.ScheduleValue, t.Timezone}
	f, ok := known[key]
	if !ok {
		if _, err := schedule.ParseRetained(t.ScheduleType, t.ScheduleValue, t.Timezone); err != nil {
			return false, err
		}
		f = formOf(t.ScheduleType, t.ScheduleValue, t.Timezone)
		known[key] = f
	}
	return f == historical || f == hostLocal && t.Version >= 2, nil
}

func formOf(kind, value, zone string) form {
	schedulable := func(zone string) bool {
		_, err := schedule.Parse(kind, value, zone)
		return err == nil
	}
	switch {
	// Any decimal interval is usable, even one that our host would find too short.
	case kind == schedule.Interval && strings.Trim(value, digits) != "":
		return historical
	case kind == schedule.Once && !schedulable(zone):
		return historical
	// Only a value without an offset can take a zone.
	case kind == schedule.Once && zone == "" && schedulable(schedule.Local):
		return hostLocal
	}
	return usable
}
