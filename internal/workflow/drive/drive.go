// Package drive finds the owner's drives in the calendar, gives each to a car,
// and forecasts whether that car's charge covers them.
//
// Errors name a drive by its time, and never by a title or a place.
package drive

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

// Some of the kinds of drive. A block may have any kind but RoundTrip.
const (
	MeetingOutbound = "meeting_outbound"
	// AttendanceOutbound is one day's drive to an event of several days.
	AttendanceOutbound = "attendance_outbound"
	// RoundTrip is the drive from the home address to an ordinary event, and back.
	RoundTrip = "round_trip"
)

const (
	maxDrives   = 2000
	maxKeyUnits = 1000
	// blockMargin is how far past a period the calendar is read, to find the blocks of its events.
	blockMargin = 24 * time.Hour
	// eventMargin is how far outside a period an ordinary event may lie whose drive reaches into it.
	eventMargin = 3 * time.Hour
)

// Drive is a drive block, which NanoClaw's drive engine writes to the calendar
// for each leg, or else the round trip to an ordinary event.
type Drive struct {
	// Event is the block, or the ordinary event.
	Event google.Event
	// Kind and Leg identify the drive, even if its block is made anew. The Leg of
	// a drive to or from a meeting is the meeting's event id.
	Kind, Leg string
	// From and To are free text. A block may lack them, and then has no route.
	From, To string
	// Anchor is the time that the drive is planned around, such as its meeting's
	// start. It is zero if a block gives none.
	Anchor time.Time
	// Start and End are the event's own for a RoundTrip that is not yet Routed.
	Start, End time.Time

	// These are set by Routed. Km includes a RoundTrip's way back.
	Km                  float64
	Origin, Destination geo.Position

	// eventIDs are the ids by which the enrollment can give the drive to a car.
	eventIDs []string
}

// Key is the drive's identity as one string.
func (d Drive) Key() string { return d.Kind + ":" + d.Leg }

func (d Drive) unknownf(format string, args ...any) error {
	start := d.Event.Start.Format(time.RFC3339)
	return refusal.NoEvidence.Errorf("the drive at %s %w", start, fmt.Errorf(format, args...))
}

// Period is the time from From until just before To.
type Period struct{ From, To time.Time }

// Day is the calendar day, in t's zone, that is days after t's.
func Day(t time.Time, days int) Period {
	return Period{workflow.HourOf(t, days, 0), workflow.HourOf(t, days+1, 0)}
}

func (p Period) overlaps(start, end time.Time) bool {
	return start.Before(p.To) && (end.After(p.From) || start.Equal(p.From))
}

func (p Period) widened(by time.Duration) Period { return Period{p.From.Add(-by), p.To.Add(by)} }

// Schedule is the drives of one period, from a complete list of the calendar.
type Schedule struct {
	Period
	// Drives are in order of their start. A RoundTrip may turn out, once it is
	// Routed, to lie just outside the period.
	Drives []Drive
}

// Read finds the drives of a period. It asks the calendar, and nobody else.
func Read(ctx context.Context, run *workflow.Run, period Period) (Schedule, error) {
	listed := period.widened(blockMargin)
	events, err := run.Calendar.List(ctx, listed.From, listed.To)
	if err != nil {
		return Schedule{}, err
	}
	return scheduleOf(events, period, string(run.Core.Settings.HomeAddress))
}

func scheduleOf(events []google.Event, period Period, homeAddress string) (Schedule, error) {
	s := Schedule{Period: period}
	seriesOf := map[string]string{}
	hasBlock := map[string]bool{}
	for _, event := range events {
		seriesOf[event.ID] = event.SeriesID
		hasBlock[MeetingOf(event)] = true
	}
	byKey := map[string]int{}
	for _, event := range events {
		reach := period
		if !isBlock(event) {
			reach = period.widened(eventMargin)
		}
		if hasBlock[event.ID] && !isBlock(event) || event.IsTimed() && !reach.overlaps(event.Start, event.End) {
			continue
		}
		d, isDrive, err := Of(event, homeAddress)
		if err != nil {
			return Schedule{}, err
		}
		if !isDrive {
			continue
		}
		meeting := MeetingOf(event)
		d.eventIDs = []string{event.ID, event.SeriesID, meeting, seriesOf[meeting]}
		// The engine may write a leg twice, and tidy up later.
		if i, isRepeat := byKey[d.Key()]; !isRepeat {
			byKey[d.Key()] = len(s.Drives)
			s.Drives = append(s.Drives, d)
		} else if first := &s.Drives[i]; first.isSameJourney(d) {
			first.eventIDs = append(first.eventIDs, event.ID)
		} else {
			return Schedule{}, d.unknownf("has two blocks that disagree")
		}
	}
	if len(s.Drives) > maxDrives {
		return Schedule{}, refusal.NoEvidence.Errorf("the calendar is past the limit of %d drives", maxDrives)
	}
	sortByStart(s.Drives)
	return s, nil
}

func (d Drive) isSameJourney(other Drive) bool {
	return d.From == other.From && d.To == other.To && d.Start.Equal(other.Start) && d.End.Equal(other.End)
}

func sortByStart(drives []Drive) {
	slices.SortFunc(drives, func(a, b Drive) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Key(), b.Key()))
	})
}

// Of returns the drive that one event stands for, if any. With no homeAddress,
// only a block does. It cannot tell whether an ordinary event has a block.
func Of(event google.Event, homeAddress string) (d Drive, isDrive bool, err error) {
	d = Drive{Event: event, Start: event.Start, End: event.End}
	if !isBlock(event) {
		place := streetLocation(event)
		if homeAddress == "" || place == "" || !event.IsTimed() || !ownerAttends(event) {
			return Drive{}, false, nil
		}
		d.Kind, d.Leg, d.From, d.To, d.Anchor = RoundTrip, event.ID, homeAddress, place, event.Start
		return d, true, nil
	}
	block := event.Private
	d.Kind, d.Leg, d.From, d.To = block["dengine_kind"], block["dengine_leg"], block["dengine_o"], block["dengine_d"]
	d.Anchor, _ = time.Parse(time.RFC3339, block["dengine_a"])
	switch {
	case !event.IsTimed():
		return Drive{}, false, refusal.NoEvidence.Errorf("a drive block lasts all day")
	case block["dengine_schema_version"] != "1": // check: unknown-block-holds
		return Drive{}, false, d.unknownf("has a block whose version is not 1")
	case d.Kind == "" || d.Kind == RoundTrip || d.Leg == "" || !policy.IsText(d.Key(), maxKeyUnits):
		return Drive{}, false, d.unknownf("has a block with no valid kind and leg")
	}
	return d, true, nil
}

// isBlock goes by the private properties alone, since anyone can write a title.
func isBlock(event google.Event) bool {
	for name := range event.Private {
		if strings.HasPrefix(name, "dengine_") {
			return true
		}
	}
	return false
}

// MeetingOf is the id of the event that a block leads to or from. For an event of
// several days, the leg is a JSON array of that id and a date.
func MeetingOf(block google.Event) string {
	leg := block.Private["dengine_leg"]
	var idAndDate [2]string
	if json.Unmarshal([]byte(leg), &idAndDate) == nil {
		return idAndDate[0]
	}
	return leg
}

// ownerAttends keeps an invitation that nobody answered from planning anything.
func ownerAttends(event google.Event) bool {
	response := event.OwnResponse()
	return response == google.Accepted || event.Organizer.Self && response != google.Declined // check: owner-attends
}

// Routed returns the drive with its distance and its two ends. A RoundTrip then
// starts when the car must leave home, and ends when it can be back.
func (d Drive) Routed(ctx context.Context, run *workflow.Run) (Drive, error) {
	var there, back google.Route
	var routing errgroup.Group
	routing.Go(func() (err error) {
		there, err = run.Route(ctx, d.From, d.To)
		return err
	})
	if d.Kind == RoundTrip {
		routing.Go(func() (err error) {
			back, err = run.Route(ctx, d.To, d.From)
			return err
		})
	}
	switch err := routing.Wait(); {
	case workflow.IsUnknown(err):
		return d, d.unknownf("has no distance: %w", err)
	case err != nil:
		return d, err
	}
	d.Km, d.Origin, d.Destination = there.Km+back.Km, there.Start, there.End
	if d.Kind == RoundTrip {
		d.Start, d.End = d.Event.Start.Add(-there.Duration), d.Event.End.Add(back.Duration)
	}
	return d, nil
}
