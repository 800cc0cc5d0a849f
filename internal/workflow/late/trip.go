package late

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	// calendarReach is how far on either side of now a poll reads the calendar.
	calendarReach = 24 * time.Hour
	// maxLead is the longest drive to an event that has no drive block.
	maxLead = 3 * time.Hour
	// maxWatch is how long a drive counts after the owner was due, so that
	// a later day's drive to a long event is not taken for the first day's.
	maxWatch = 8 * time.Hour

	maxNavigationAge = 5 * time.Minute
	// maxAhead allows for a car's clock that is a little fast.
	maxAhead = 30 * time.Second
	// maxMinutes bounds both the time to arrival and the delay.
	maxMinutes = 24 * 60
	// venueMeters is how near to the venue a route must end.
	venueMeters = 250
	// maxRoutes bounds the routes that are kept from poll to poll.
	maxRoutes = 256
)

// errNoNavigation is the usual state of things before leaving and after arriving.
var errNoNavigation = holdf("no car is in gear with fresh navigation to the event")

// trip is a meeting that is not over, and a drive to it that may have begun. The owner is due at the drive's Anchor.
type trip struct {
	meeting google.Event
	drive   drive.Drive
	// fault is why the meeting's blocks prove no drive, if they do not.
	fault error
}

// trips asks the calendar, and nobody else.
func (p *poll) trips(ctx context.Context) (trips []trip, err error) {
	now := p.Now()
	events, err := p.Calendar.List(ctx, now.Add(-calendarReach), now.Add(calendarReach))
	if err != nil {
		return nil, err
	}
	blocks := map[string][]google.Event{}
	for _, event := range events {
		id := drive.MeetingOf(event)
		blocks[id] = append(blocks[id], event)
	}
	for _, meeting := range events {
		if !meeting.IsTimed() || !now.Before(meeting.End) { // check: trip-ends-with-the-meeting
			continue
		}
		if t, found := tripTo(meeting, blocks[meeting.ID], string(p.Core.Settings.HomeAddress), now); found {
			trips = append(trips, t)
		}
	}
	return trips, nil
}

func tripTo(meeting google.Event, blocks []google.Event, homeAddress string, now time.Time) (t trip, found bool) {
	t.meeting = meeting
	if blocks == nil {
		// Of fails only for a malformed drive block, and a block is no meeting.
		t.drive, _, _ = drive.Of(meeting, homeAddress)
		isNear := meeting.Start.Sub(now) <= maxLead && now.Sub(meeting.Start) < maxWatch // check: first-day-only
		return t, t.drive.Kind == drive.RoundTrip && isNear
	}
	for _, block := range blocks {
		kind := block.Private["dengine_kind"]
		isOutbound := kind == drive.MeetingOutbound || kind == drive.AttendanceOutbound
		// check: only-outbound-blocks, only-begun-blocks, only-recent-blocks
		if !isOutbound || now.Before(block.Start) || now.Sub(block.End) >= maxWatch {
			continue
		}
		found = true
		if t.drive, _, t.fault = drive.Of(block, ""); t.fault != nil {
			break
		}
		// check: block-has-the-meetings-time, block-has-the-meetings-place
		if !isTimedFor(t.drive, meeting) || !isSamePlace(t.drive.To, meeting.Location) {
			t.fault = holdf("the event's drive block is for another time or place")
			break
		}
	}
	return t, found
}

// isTimedFor reports whether d is planned for the meeting's start or, if that lasts several days, for a time within it.
func isTimedFor(d drive.Drive, meeting google.Event) bool {
	isWithin := d.Anchor.After(meeting.Start) && d.Anchor.Before(meeting.End)
	return d.Anchor.Equal(meeting.Start) || d.Kind == drive.AttendanceOutbound && isWithin
}

// hasBegun is false until the owner should have left for an event that has no block.
func (p *poll) hasBegun(ctx context.Context, t trip) (bool, error) {
	if t.drive.Kind != drive.RoundTrip {
		return true, nil
	}
	route, err := p.route(ctx, t)
	return err == nil && !p.Now().Before(t.meeting.Start.Add(-route.Duration)), err
}

type routeKey struct{ eventID, from, to string }

// route is kept from poll to poll, because Google charges for each, and it has no traffic on it.
func (p *poll) route(ctx context.Context, t trip) (google.Route, error) {
	key := routeKey{t.meeting.ID, t.drive.From, t.drive.To}
	if route, found := p.routes[key]; found {
		return route, nil
	}
	route, err := p.Route(ctx, key.from, key.to)
	if err != nil {
		return route, err
	}
	if len(p.routes) >= maxRoutes {
		clear(p.routes)
	}
	p.routes[key] = route
	return route, nil
}

// navigation is the route of a car that is being driven.
type navigation struct {
	reportedAt, arrival time.Time
	destination         string
	end                 workflow.Maybe[geo.Position]
}

func isFresh(reportedAt, now time.Time) bool {
	age := now.Sub(reportedAt)
	return age <= maxNavigationAge && age >= -maxAhead // check: navigation-is-recent, navigation-is-not-future
}

// navigationOf needs the time to arrival, since a route's name and end can outlast the route.
func navigationOf(car workflow.Car, now time.Time) (n navigation, isActive bool) {
	var state struct {
		Drive struct {
			Millis      workflow.Maybe[int64]   `json:"timestamp"`
			Gear        workflow.Maybe[string]  `json:"shift_state"`
			Minutes     workflow.Maybe[float64] `json:"active_route_minutes_to_arrival"`
			Destination workflow.Maybe[string]  `json:"active_route_destination"`
			Latitude    workflow.Maybe[float64] `json:"active_route_latitude"`
			Longitude   workflow.Maybe[float64] `json:"active_route_longitude"`
		} `json:"drive_state"`
	}
	if json.Unmarshal(car.State, &state, jsontext.AllowInvalidUTF8(true)) != nil {
		return n, false
	}
	d := state.Drive
	n.reportedAt, n.destination = time.UnixMilli(d.Millis.Value), d.Destination.Value
	hasRoute := d.Minutes.Value > 0 && d.Minutes.Value <= maxMinutes
	// check: car-is-in-drive, route-is-active
	if d.Gear.Value != "D" || !hasRoute || car.Asleep || !isFresh(n.reportedAt, now) {
		return n, false
	}
	// The car's minutes allow for traffic already.
	n.arrival = n.reportedAt.Add(time.Duration(d.Minutes.Value * float64(time.Minute)))
	n.end = workflow.Coordinates{Latitude: d.Latitude, Longitude: d.Longitude}.Position()
	return n, true
}

// leadsTo asks Google for the venue only if the destination's name does not settle it.
func (p *poll) leadsTo(ctx context.Context, n navigation, t trip) (bool, error) {
	if isSamePlace(n.destination, t.meeting.Location) {
		return true, nil
	}
	if !n.end.Known {
		return false, nil
	}
	route, err := p.route(ctx, t)
	return err == nil && n.end.Value.MetersTo(route.End) <= venueMeters, err // check: route-ends-at-the-venue
}

// arrivalPrefix begins the reason of each hold that records an arrival.
const arrivalPrefix = "already arrived: "

// arrivalOf is the hold that keeps a car's drive back from lunch from being taken for a late arrival.
// It is looked up by its words, which name the time due because an event can move or last several days.
func (p *poll) arrivalOf(t trip, car workflow.Car) Hold {
	due := t.drive.Anchor.UTC().Format(dateLayout)
	return Hold{EventID: t.meeting.ID, Reason: arrivalPrefix + car.VIN + ", due " + due, At: p.Now()}
}

// noteArrivals stores which cars are parked at the venue once the owner is due.
func (p *poll) noteArrivals(ctx context.Context, t trip, cars []workflow.Car) (err error) {
	for _, car := range cars {
		if car.InGear || !car.Position.Known || p.Now().Before(t.drive.Anchor) {
			continue
		}
		route, routeErr := p.route(ctx, t)
		if routeErr == nil && car.Position.Value.MetersTo(route.End) <= venueMeters {
			err = errors.Join(err, p.store.hold(p.arrivalOf(t, car)))
		}
	}
	return err
}

// delay is how late the one car that drives to a meeting will be.
type delay struct {
	navigation
	// minutes is rounded, and negative for a car that will be early.
	minutes int
}

func (p *poll) delayOf(ctx context.Context, t trip, cars []workflow.Car) (none delay, err error) {
	var matching []navigation
	for _, car := range cars {
		n, isActive := navigationOf(car, p.Now())
		if !isActive {
			continue
		}
		hasArrived, err := p.store.hasHold(p.arrivalOf(t, car))
		if err != nil {
			return none, err
		}
		if hasArrived { // check: return-is-not-lateness
			continue
		}
		leadsThere, err := p.leadsTo(ctx, n, t)
		if err != nil {
			return none, err
		}
		if leadsThere {
			matching = append(matching, n)
		}
	}
	switch {
	case len(matching) == 0:
		return none, cmp.Or(p.noteArrivals(ctx, t, cars), errNoNavigation)
	case len(matching) > 1: // check: exactly-one-car
		return none, holdf("more than one car is driving to the event")
	}
	minutes := int(matching[0].arrival.Sub(t.drive.Anchor).Round(time.Minute) / time.Minute)
	if minutes > maxMinutes {
		return none, holdf("the car would be more than a day late")
	}
	return delay{matching[0], minutes}, nil
}
