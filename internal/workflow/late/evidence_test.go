package late_test

import (
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestOnlyADriveUnderWayCostsTessieACall(t *testing.T) {
	r := newRig(t)
	meeting, block := r.meeting, r.block
	blockWith := func(name, value string) func() { return func() { r.block.Private[name] = value } }
	guests := func(guests ...simulator.Guest) func() { return func() { r.meeting.Guests = guests } }
	ownerDeclined := simulator.Guest{Email: simulator.OwnerEmail, Response: "declined"}
	r.lateBy(18)
	for name, c := range map[string]struct {
		change func()
		held   int
	}{
		"a return":            {blockWith("dengine_kind", "meeting_return"), 0},
		"an airport":          {blockWith("dengine_kind", "airport_departure"), 0},
		"an unknown kind":     {blockWith("dengine_kind", "teleport"), 0},
		"another meeting's":   {blockWith("dengine_leg", "meeting2"), 0},
		"only a title":        {func() { r.block.Private = nil }, 0},
		"not begun":           {func() { r.block.Start = r.Now().Add(5 * time.Minute) }, 0},
		"a cancelled block":   {func() { r.block.Cancelled = true }, 0},
		"a cancelled meeting": {func() { r.meeting.Cancelled = true }, 0},
		"all day":             {func() { r.meeting.AllDay = true }, 0},
		"over":                {func() { r.meeting.Start, r.meeting.End = r.Today(17), r.Today(18) }, 0},
		"version 2":           {blockWith("dengine_schema_version", "2"), 1},
		"another anchor":      {blockWith("dengine_a", r.Today(21).Format(time.RFC3339)), 1},
		"a later anchor":      {blockWith("dengine_a", r.Today(20).Format(time.RFC3339)), 1},
		"another place":       {blockWith("dengine_d", "9 Mill Rd"), 1},
		"declined":            {guests(ownerDeclined, meeting.Guests[1]), 1},
		"alone":               {guests(meeting.Guests[0]), 1},
		"the guest declined":  {guests(simulator.Guest{Email: guest, Response: "declined"}), 1},
		"only a room":         {guests(simulator.Guest{Email: "room@example.org", IsRoom: true}), 1},
		"a mailbox in prose":  {func() { r.meeting.Guests, r.meeting.Description = nil, "Email "+guest }, 1},
	} {
		r.meeting = meeting
		r.block = simulator.DriveBlock(
			block.ID, "meeting_outbound", meeting.ID, simulator.HomeAddress, venue, block.Start, block.End)
		c.change()
		r.save()
		if counts := r.poll(); counts.Attempts != 0 || counts.Held != c.held || r.Tessie.Count() != 0 {
			t.Fatalf("%s: %+v, and %d calls to Tessie", name, counts, r.Tessie.Count())
		}
	}
	r.meeting, r.block = meeting, block
	r.save()
	r.Google.SetPageSizes(1, 0)
	expect.Equal(t, r.poll().OwnerSent, 1)
	for _, request := range r.Tessie.Requests() {
		expect.Equal(t, request.Method+" "+request.Path, "GET /vehicles")
	}
}

func TestNavigationMustBeFreshAndLeadThere(t *testing.T) {
	r := newRig(t)
	aged := func(age time.Duration) func() {
		return func() {
			r.lateBy(40)
			r.report("timestamp", r.Now().Add(-age).UnixMilli())
		}
	}
	with := func(name string, value any) func() { return func() { r.report(name, value) } }
	to := func(name string, km float64) func() {
		return func() { r.Garage.Navigate(red, name, km, r.meeting.Start.Add(18*time.Minute)) }
	}
	const minutes = "active_route_minutes_to_arrival"
	for name, change := range map[string]func(){
		"stale": aged(5*time.Minute + time.Second), "from the future": aged(-2 * time.Minute),
		"undated": with("timestamp", nil), "parked": with("shift_state", "P"), "reversing": with("shift_state", "R"),
		"off": with("shift_state", nil), "no minutes": with(minutes, nil), "minutes as text": with(minutes, "38"),
		"negative minutes": with(minutes, -1), "endless minutes": with(minutes, 1e300),
		"part of the name": to("9 Mill Rd", 5), "more than the name": to(venue+", Suite 2", 5),
		"300 m away": to("Cafe", venueKm+0.3),
		"asleep":     func() { r.Tessie.Edit(red, func(car *simulator.Car) { car.Asleep = true }) },
	} {
		r.lateBy(18)
		change()
		if counts := r.poll(); counts.Attempts != 0 || counts.Held != 1 {
			t.Fatalf("%s: %+v", name, counts)
		}
	}
	r.expectHeld("no car is in gear")

	r.lateBy(18)
	r.Garage.Navigate(simulator.SharedVIN, venue, venueKm, r.meeting.Start.Add(30*time.Minute))
	expect.Equal(t, r.poll().Attempts, 0)
	r.expectHeld("more than one car")

	r.Garage.Navigate(simulator.SharedVIN, "School", 3, r.meeting.Start)
	to("Cafe", venueKm+0.2)()
	expect.Equal(t, r.poll().OwnerSent, 1)
	expect.Equal(t, r.Google.Routes.Count(), 1)
}

func TestACarsClockMayBeALittleFastAndNoCardComesWhileDriving(t *testing.T) {
	r := newRig(t)
	now := r.Now()
	r.Now = func() time.Time { return now }
	for _, c := range [][2]int{{31, 0}, {29, 1}} {
		r.lateBy(18)
		r.report("timestamp", now.Add(time.Duration(c[0])*time.Second).UnixMilli())
		r.poll()
		r.expectSent(c[1], 0)
	}
	expect.Equal(t, len(r.Core.Desk.Pending()), 0)
}

func TestEvidenceInConflictOrOutOfRangeHolds(t *testing.T) {
	for reason, arrange := range map[string]func(*rig){
		"another time or place": func(r *rig) {
			r.Google.Put(simulator.DriveBlock(
				"block2", "meeting_outbound", r.meeting.ID, simulator.HomeAddress, "School", r.block.Start, r.block.End))
		},
		"more than a day late": func(r *rig) {
			r.Garage.Advance(30 * time.Minute)
			r.lateBy(18)
			r.report("active_route_minutes_to_arrival", 1440)
		},
		"no car": func(r *rig) {
			r.report("active_route_destination", "Cafe")
			r.report("active_route_latitude", nil)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRig(t)
			r.lateBy(18)
			arrange(r)
			expect.Equal(t, r.poll().Attempts, 0)
			r.expectHeld(reason)
		})
	}
}

func TestWithNoEnrollmentTheAuthorityPollsForTheOneMainOwner(t *testing.T) {
	r := newRig(t)
	coretest.AddGroup(t, r.Core, "second", group.Main)
	r.Install(workflowtest.Enrollment, "null")
	request, err := r.ForMain()
	expect.OK(t, err)
	expect.Equal(t, request, fromMain)
	r.Install(workflowtest.Enrollment, "null", `chats":["`, `chats":["second@chat.test","`)
	_, err = r.ForMain()
	expect.Refused(t, err, refusal.Denied)
}

func TestTheNameAloneMatchesInAnyCaseAndTrafficCountsOnce(t *testing.T) {
	r := newRig(t)
	r.Garage.Advance(30 * time.Minute) // past the end of the block
	r.Garage.Navigate(red, " 9 MILL  rd, elgin", 5, r.meeting.Start.Add(18*time.Minute))
	r.Garage.Advance(4 * time.Minute)
	r.poll()
	expect.Equal(t, r.notices, []string{`You are about 18 minutes late for "Budget review".` + "\n\n" +
		"No email will be sent. Here is a text that you can send:\n" +
		`I am running about 18 minutes late for "Budget review", and expect to arrive at about 19:38 JST. ` +
		"Sorry for the wait."})
	expect.Equal(t, r.Google.Routes.Count()+r.gmail.Count(), 0)
}

func TestNoMinutesIsNoRouteEvenAfterTheStart(t *testing.T) {
	r := newRig(t)
	r.Garage.Advance(50 * time.Minute)
	r.lateBy(40)
	r.report("active_route_minutes_to_arrival", nil)
	expect.Equal(t, r.poll().Attempts, 0)
}

func TestAnOrdinaryEventIsWatchedFromTheTimeToLeave(t *testing.T) {
	r := newRig(t)
	r.Google.Purge(r.block.ID)
	r.meeting.Start = r.meeting.Start.Add(20 * time.Minute)
	r.Google.Put(r.meeting)
	r.lateBy(18)
	r.poll()
	expect.Equal(t, r.Google.Routes.Count(), 0)

	r.Core.Settings.HomeAddress = simulator.HomeAddress
	r.poll()
	expect.Equal(t, r.Tessie.Count(), 0)
	r.Garage.Advance(11 * time.Minute)
	r.lateBy(18)
	expect.Equal(t, r.poll().OwnerSent, 1)
	expect.Equal(t, r.Google.Routes.Count(), 1)
}

func TestAnEventOfSeveralDaysIsWatchedForEachDaysOwnTime(t *testing.T) {
	r := newRig(t)
	r.Core.Settings.HomeAddress = simulator.HomeAddress
	r.Google.Purge(r.block.ID)
	r.meeting.End = r.meeting.Start.Add(50 * time.Hour)
	r.Google.Put(r.meeting)
	driveFor := func(anchor time.Time) {
		day := anchor.Format(time.DateOnly)
		r.Google.Put(simulator.DriveBlock("block-"+day, "attendance_outbound", `["meeting1","`+day+`"]`,
			simulator.HomeAddress, venue, anchor.Add(-30*time.Minute), anchor))
	}
	secondDay := r.Today(24 + 9)
	r.Garage.Advance(secondDay.Add(-20 * time.Minute).Sub(r.Now()))
	r.Garage.Navigate(red, venue, venueKm, secondDay.Add(18*time.Minute))
	expect.Equal(t, r.poll().Attempts, 0) // and not 14 hours late for the first day
	driveFor(r.meeting.Start)
	expect.Equal(t, r.poll().Attempts, 0)
	driveFor(secondDay)
	r.poll()
	r.expectSent(1, 0)
	expect.Says(t, r.notices[0], "about 18 minutes late")
}

func TestEachInstanceOfASeriesHasItsOwnApprovalAndBudget(t *testing.T) {
	r := newRig(t)
	r.meeting.SeriesID = "series"
	r.save()
	r.approve(guest)
	r.lateBy(18)
	r.poll()
	r.meeting.ID, r.block.Private["dengine_leg"] = "meeting2", "meeting2"
	r.save()
	r.poll()
	r.expectSent(2, 1)
}

func TestAFailingCalendarFailsThePoll(t *testing.T) {
	r := newRig(t)
	failing(r.Google.Calendar, "/", &simulator.Fault{Status: 500, Body: simulator.Marker})
	_, err := r.Poll(t.Context(), fromMain)
	expect.Refused(t, err, refusal.Provider)
	expect.Says(t, refusal.CodeOf(err).Message(), "Google")
	found := r.Diagnose()
	expect.Equal(t, found[1].Result, gate.Warn)
	expect.Equal(t, found[1].Detail, "held: Google Calendar answered with status 500")
}

func TestOnlyMainWithTheOwnerRoleMayAsk(t *testing.T) {
	r := newRig(t)
	proposal := r.approve(guest)
	r.lateBy(18)
	coretest.AddGroup(t, r.Core, "family", group.Trusted)
	r.Install(`"owner_chats":["owner@chat.test"]`, `"owner_chats":["owner@chat.test","family@chat.test"]`)
	family := gate.Request{Folder: "family"}
	_, prepareErr := r.Prepare(t.Context(), family, r.meeting.ID, guest)
	_, pollErr := r.Poll(t.Context(), family)
	_, statusErr := r.Status(t.Context(), family)
	_, cancelErr := r.Cancel(t.Context(), family, proposal.ProposalID)
	for _, err := range []error{prepareErr, pollErr, statusErr, cancelErr} {
		expect.Refused(t, err, refusal.Denied)
		expect.Equal(t, strings.Contains(err.Error(), "main"), true)
	}
	r.expectSent(0, 0)
}

func TestOnlyACarThatHasNotArrivedIsLate(t *testing.T) {
	for name, c := range map[string]struct {
		parked   string
		parkedKm float64
		notices  int
	}{
		"back from lunch":      {red, venueKm, 0},
		"not there yet":        {red, venueKm - 1, 1},
		"another car is there": {simulator.SharedVIN, venueKm, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.meeting.End = r.meeting.Start.Add(4 * time.Hour)
			r.save()
			r.Garage.DriveTo(c.parked, c.parkedKm)
			r.Garage.Advance(r.meeting.Start.Add(time.Minute).Sub(r.Now()))
			r.poll()
			r.restart()
			r.Garage.Advance(2 * time.Hour)
			r.lateBy(130)
			r.poll()
			r.expectSent(c.notices, 0)
			for _, finding := range r.Diagnose() {
				expect.Equal(t, finding.Result, gate.OK)
			}
		})
	}
}
