// Package schedule parses cron, interval and once schedules and says when they
// are due. It opens no store, so both ends of the file protocol use it.
//
// Its errors are refusal.InvalidSchedule or refusal.InvalidTimezone.
package schedule

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The types of schedule.
const (
	Cron     = "cron"
	Interval = "interval"
	Once     = "once"
)

// Limits on a schedule.
const (
	MaxValueBytes = 512
	MinInterval   = time.Minute
	MaxInterval   = 100 * 365 * 24 * time.Hour

	// A once value stays a year inside what four digits can print, in any zone.
	firstYear, lastYear = 1000, 9998
	maxSafeInteger      = 1<<53 - 1
)

// Schedule is a valid schedule. Only Parse and ParseRetained make one.
type Schedule struct {
	zone  *time.Location // nil unless the schedule names an IANA zone
	local bool

	cron      *expression
	every     time.Duration
	at        time.Time // an instant if hasOffset, else a wall time carried in UTC
	hasOffset bool
}

// Parse accepts what may be scheduled today. The zone is an IANA name, Local,
// or empty for the host's.
func Parse(kind, value, zone string) (Schedule, error) { return parse(kind, value, zone, false) }

// ParseRetained is Parse, and also accepts the historical forms that a
// version-3 snapshot may retain: a bare date or a time after a space, an offset
// together with an IANA zone, and an interval that only starts with a number.
func ParseRetained(kind, value, zone string) (Schedule, error) { return parse(kind, value, zone, true) }

func parse(kind, value, zone string, retained bool) (s Schedule, err error) {
	if len(value) > MaxValueBytes {
		return s, refusal.InvalidSchedule.Errorf("the schedule is %d bytes and the limit is %d",
			len(value), MaxValueBytes)
	}
	s.local = zone == Local
	if zone != "" && !s.local {
		s.zone, err = LoadZone(zone)
		if err != nil {
			return s, err
		}
	}
	switch kind {
	case Cron:
		s.cron, err = parseCron(value)
		if err != nil {
			err = refusal.InvalidSchedule.Errorf("cron %q: %w", value, err)
		}
	case Interval:
		s.every, err = parseInterval(value, retained)
		if err == nil && zone != "" {
			err = refusal.InvalidTimezone.Errorf("an interval takes no time zone")
		}
	case Once:
		s.at, s.hasOffset, err = parseOnce(value, retained && zone == "")
		if s.hasOffset && (s.local || s.zone != nil && !retained) {
			err = refusal.InvalidTimezone.Errorf("once %q has an offset, so it takes no time zone", value)
		}
	default:
		err = refusal.InvalidSchedule.Errorf("schedule type %.40q is not cron, interval or once", kind)
	}
	return s, err
}

// leadingInteger is the part of a string that JavaScript's parseInt reads.
var leadingInteger = regexp.MustCompile(`^\s*\+?(\d+)`)

func parseInterval(value string, retained bool) (time.Duration, error) {
	var ms int64
	if match := leadingInteger.FindStringSubmatch(value); match != nil {
		ms, _ = strconv.ParseInt(match[1], 10, 64) // an overflow gives the greatest value
	}
	bounded := min(max(ms, MinInterval.Milliseconds()), MaxInterval.Milliseconds())
	if value == strconv.FormatInt(bounded, 10) || retained && ms > 0 && ms <= maxSafeInteger {
		return time.Duration(bounded) * time.Millisecond, nil
	}
	return 0, refusal.InvalidSchedule.Errorf("interval %q is not a whole number of milliseconds from %d to %d",
		value, MinInterval.Milliseconds(), MaxInterval.Milliseconds())
}

var onceForm = regexp.MustCompile(
	`^(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d)(:\d\d(?:\.\d+)?)?(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)?)?$`)

func parseOnce(value string, retainedForms bool) (at time.Time, hasOffset bool, err error) {
	match := onceForm.FindStringSubmatch(value)
	if match == nil || match[2] != "T" && (!retainedForms || match[5] != "") {
		return at, false, refusal.InvalidSchedule.Errorf(
			"once %q is not a time such as 2030-01-31T09:00:00, with or without an offset", value)
	}
	date, clock, seconds, offset := match[1], match[3], match[4], match[5]
	at, err = time.Parse(time.RFC3339, date+"T"+cmp.Or(clock, "00:00")+cmp.Or(seconds, ":00")+cmp.Or(offset, "Z"))
	if err != nil || at.Year() < firstYear || at.Year() > lastYear {
		return at, false, refusal.InvalidSchedule.Errorf(
			"once %q is not on the calendar between the years %d and %d", value, firstYear, lastYear)
	}
	return at.UTC().Truncate(time.Millisecond), offset != "", nil
}

// Complete returns a new schedule as it is stored. A once value may be given with a
// space for the T, and with neither a zone nor an offset it takes the host's zone.
// Any other schedule, and one that is not valid, is returned as it is.
func Complete(kind, value, zone, hostZone string) (storedValue, storedZone string) {
	withT := strings.Replace(value, " ", "T", 1)
	_, hasOffset, err := parseOnce(withT, false)
	switch {
	case kind != Once || err != nil:
		return value, zone
	case hasOffset:
		return withT, zone
	}
	return withT, cmp.Or(zone, hostZone)
}

// FollowsRealTime reports whether the schedule is cron with a wildcard for the hour.
func (s Schedule) FollowsRealTime() bool { return s.cron != nil && s.cron.realTime }

// Zone is the zone in which the schedule is read, given the host's and the owner's.
func (s Schedule) Zone(zones Zones) *time.Location {
	if s.local {
		return zones.Owner
	}
	return cmp.Or(s.zone, zones.Host)
}

// First is when a task that is scheduled now is due. For a once value that may
// be in the past.
func (s Schedule) First(now time.Time, zones Zones) time.Time {
	switch {
	case s.Recurs():
		return s.Next(now, now, zones)
	case s.hasOffset:
		return s.at
	default:
		return resolve(s.at, s.Zone(zones))
	}
}

// Recurs reports whether the schedule is due more than once.
func (s Schedule) Recurs() bool { return s.cron != nil || s.every > 0 }

// Next is the first due time later than after, however many were missed before
// it, or the zero time if there is none. An interval keeps in step with anchor.
func (s Schedule) Next(anchor, after time.Time, zones Zones) time.Time {
	switch {
	case s.cron != nil:
		return s.cron.next(after, s.Zone(zones))
	case s.every > 0:
		step := s.every.Milliseconds()
		past := ((after.UnixMilli()-anchor.UnixMilli())%step + step) % step
		return time.UnixMilli(after.UnixMilli() - past + step).UTC()
	default:
		return time.Time{}
	}
}

// Format is the canonical form of an instant: UTC, with milliseconds.
func Format(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// ParseInstant reads an RFC 3339 time. Unlike time.Parse, it takes no one-digit
// hour, no comma and no offset of a whole day.
func ParseInstant(text string) (time.Time, bool) {
	at, hasOffset, err := parseOnce(text, false)
	if err != nil || !hasOffset || text[len("2006-01-02T15:04")] != ':' {
		return time.Time{}, false
	}
	return at, true
}
