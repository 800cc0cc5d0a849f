package drive_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

const (
	red  = simulator.OwnedVIN
	home = simulator.HomeAddress
	mill = "9 Mill Rd, Elgin" // 100 km away
)

// rig stands at 19:00, and plans for tomorrow. Red is unplugged at 64%.
type rig struct {
	*workflowtest.Rig
	t *testing.T
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{workflowtest.New(t), t}
	r.Google.AddPlace(mill, 100)
	r.Garage.DriveTo(red, 0)
	return r
}

func (r rig) block(id, kind, leg, from, to string, hour float64) simulator.Event {
	return simulator.DriveBlock(id, kind, leg, from, to, r.Today(24+hour), r.Today(25+hour))
}

func (r rig) putTrip() {
	r.Google.Put(
		r.block("out", "meeting_outbound", "mtg", home, mill, 9),
		r.block("back", "meeting_return", "mtg", mill, home, 11),
	)
}

func (r rig) meeting(id string, hour float64) simulator.Event {
	return simulator.Event{
		ID:       id,
		Title:    "Drive: Review",
		Location: mill,
		Start:    r.Today(24 + hour),
		End:      r.Today(25 + hour),
	}
}

// plan returns the forecasts of the cars that have drives or an error, by alias.
func (r rig) plan() (map[string]drive.Forecast, error) {
	byAlias := map[string]drive.Forecast{}
	return byAlias, r.Run(func(ctx context.Context, run *workflow.Run) error {
		cars, err := run.Cars(ctx)
		expect.OK(r.t, err)
		schedule, err := drive.Read(ctx, run, drive.Day(run.Now().In(run.Home), 1))
		if err != nil {
			return err
		}
		forecasts, err := drive.Plan(ctx, run, schedule, cars)
		for _, f := range forecasts {
			if len(f.Drives) > 0 || f.Err != nil {
				byAlias[f.Car.Alias] = f
			}
		}
		return err
	})
}

func (r rig) red() drive.Forecast {
	r.t.Helper()
	forecasts, err := r.plan()
	expect.OK(r.t, err)
	return forecasts["Red"]
}

// isUnknown wants an error that gives the cause, and names no place.
func (r rig) isUnknown(err error, cause string) {
	r.t.Helper()
	expect.Says(r.t, err, cause)
	if !workflow.IsUnknown(err) || strings.Contains(err.Error(), "Mill") || strings.Contains(err.Error(), home) {
		r.t.Fatalf("got %s: %v", refusal.CodeOf(err), err)
	}
}

func keys(f drive.Forecast) (keys []string) {
	for _, d := range f.Drives {
		keys = append(keys, d.Key())
	}
	return keys
}

func TestBlocksBecomeAForecast(t *testing.T) {
	r := newRig(t)
	r.putTrip()
	r.Google.Put(
		r.block("twin", "meeting_outbound", "mtg", home, mill, 9),
		r.meeting("mtg", 10),
		r.meeting("titled", 15),
		r.block(
			"today",
			"meeting_outbound",
			"a",
			home,
			mill,
			-3,
		),
		r.block("later", "meeting_outbound", "b", home, mill, 24),
	)
	r.Google.SetPageSizes(1, 0)
	f := r.red()
	shortfall, known := f.ShortfallKWh()
	expect.OK(t, f.Err)
	expect.Equal(t, keys(f), []string{"meeting_outbound:mtg", "meeting_return:mtg"})
	expect.Equal(
		t,
		fmt.Sprint(f.Km, f.Need.Percent(), f.ExpectedPercent, shortfall, known),
		"200 90 {64 true} 19.5 true",
	)
	expect.Equal(t, f.Departure, r.Today(33))
	expect.Equal(t, f.Drives[0].Anchor, r.Today(34))
	// The list, and three reads of the one car that has drives.
	expect.Equal(t, []int{r.Tessie.Count(), r.Google.Routes.Count()}, []int{4, 2})
}

func TestEachDistanceIsAskedOnceAndAllCallsOverlap(t *testing.T) {
	r := newRig(t)
	r.Install(`"event_vehicles":{}`, `"event_vehicles":{"again":"Blue"}`)
	r.putTrip()
	r.Google.Put(r.block("again", "a_kind_to_come", "x", home, mill, 14))
	// No call is answered until both routes and both cars' three reads have been asked for.
	var asked sync.WaitGroup
	asked.Add(2 + 2*3)
	meet := func(request simulator.Request) *simulator.Fault {
		if request.Path != "/vehicles" {
			asked.Done()
			asked.Wait()
		}
		return nil
	}
	r.Tessie.Intercept(meet)
	r.Google.Routes.Intercept(meet)
	forecasts, err := r.plan()
	expect.OK(t, err, forecasts["Red"].Err, forecasts["Blue"].Err)
	expect.Equal(t, []float64{forecasts["Red"].Km, forecasts["Blue"].Km}, []float64{200, 100})
}

func TestABlockThatIsNotUnderstoodHolds(t *testing.T) {
	r := newRig(t)
	for cause, spoil := range map[string]func(*simulator.Event){
		"version is not 1": func(e *simulator.Event) { e.Private["dengine_schema_version"] = "2" },
		"no valid kind":    func(e *simulator.Event) { delete(e.Private, "dengine_kind") },
		"kind and leg":     func(e *simulator.Event) { e.Private["dengine_leg"] = " " },
		"lasts all day":    func(e *simulator.Event) { e.AllDay = true },
		"disagree":         func(e *simulator.Event) { e.Private["dengine_leg"] = "mtg" },
	} {
		block := r.block("odd", "meeting_outbound", "other", home, mill, 15)
		spoil(&block)
		r.putTrip()
		r.Google.Put(block)
		_, err := r.plan()
		r.isUnknown(err, cause)
	}
	r.Google.Put(r.block("odd", "meeting_outbound", "other", home, "9 Mill Rd, Atlantis", 15))
	r.isUnknown(r.red().Err, "no driving route")
}

func TestDrivesGoToTheEnrolledCar(t *testing.T) {
	r := newRig(t)
	r.putTrip()
	meeting := r.meeting("mtg", 10)
	meeting.SeriesID, meeting.Guests = "weekly", []simulator.Guest{{Email: "second@example.org"}}
	r.Google.Put(meeting)
	install := func(events string) {
		r.Install(`"event_vehicles":{}`, `"event_vehicles":`+events, `"person_vehicles":{}`,
			`"person_vehicles":{"second@example.org":"Sleepy"}`)
	}
	for events, want := range map[string][3]int{
		`{}`: {2, 0, 0}, `{"back":"Blue"}`: {1, 1, 0}, `{"mtg":"` + simulator.SharedVIN + `","out":"Blue"}`: {0, 2, 0},
		`{"weekly":"Sleepy","elsewhere":"Nobody"}`: {0, 0, 2},
	} {
		install(events)
		got, err := r.plan()
		expect.OK(t, err)
		expect.Equal(t, [3]int{len(got["Red"].Drives), len(got["Blue"].Drives), len(got["Sleepy"].Drives)}, want)
	}
	for events, cause := range map[string]string{
		`{"mtg":"Old"}`: "not admitted", `{"mtg":"blue"}`: "not admitted", `{"mtg":"Red","out":"Blue"}`: "two vehicles",
	} {
		install(events)
		_, err := r.plan()
		r.isUnknown(err, cause)
	}
	r.Install(`"default_vehicle":"Red"`, `"default_vehicle":null`)
	_, err := r.plan()
	r.isUnknown(err, "no default_vehicle")
}

func TestDrivesAfterAFlightAreNotTheCars(t *testing.T) {
	r := newRig(t)
	for place, km := range map[string]float64{"AUS airport": 20, "LGA airport": 2400, "Hotel": 2420, "Lodge": 600, "Lake": 610} {
		r.Google.AddPlace(place, km)
	}
	r.Google.Put(
		r.block(
			"a",
			"airport_departure",
			"f",
			home,
			"AUS airport",
			6,
		),
		r.block("b", "airport_arrival", "f", "LGA airport", "Hotel", 12),
	)
	expect.Equal(t, r.red().Km, 20)
	r.Google.Put(
		r.block("a", "lodging_outbound", "l", home, "Lodge", 6),
		r.block("b", "meeting_outbound", "m", "Lodge", "Lake", 18),
	)
	expect.Equal(t, r.red().Km, 610)
}

func TestOrdinaryEventsCountOnlyWithAHomeAddress(t *testing.T) {
	r := newRig(t)
	invited := func(id, organizer, response string) simulator.Event {
		event := r.meeting(id, 15)
		event.Organizer, event.Guests = organizer, []simulator.Guest{{Email: simulator.OwnerEmail, Response: response}}
		return event
	}
	allDay, call, abroad := r.meeting("allday", 0), r.meeting("call", 8), r.meeting("abroad", -2)
	allDay.AllDay, call.Location, abroad.Location = true, "https://zoom.us/j/1", "9 Mill Rd, Atlantis"
	const stranger = "stranger@example.org"
	r.Google.Put(r.meeting("own", 10), invited("accepted", stranger, "accepted"), allDay, call, abroad,
		invited("unanswered", stranger, "needsAction"), invited("maybe", stranger, "tentative"),
		invited("declined", simulator.OwnerEmail, "declined"), r.meeting("tonight", -3), r.meeting("earlybird", 25))
	expect.Equal(t, keys(r.red()), nil)
	expect.Equal(t, r.Google.Routes.Count(), 0)

	r.Core.Settings.HomeAddress = home
	f := r.red()
	expect.OK(t, f.Err)
	// The drive to the event at 01:00 on the day after starts at 23:20.
	expect.Equal(t, keys(f), []string{"round_trip:own", "round_trip:accepted", "round_trip:earlybird"})
	expect.Equal(t, f.Km, 600)
	expect.Equal(
		t,
		[]time.Time{f.Departure, f.Drives[0].End},
		[]time.Time{r.Today(34).Add(-100 * time.Minute), r.Today(35).Add(100 * time.Minute)},
	)

	r.Google.Put(
		r.block("a", "meeting_outbound", "own", home, mill, 9),
		r.block("b", "attendance_outbound", `["accepted","2027-03-09"]`, home, mill, 14),
	)
	r.Google.Cancel("earlybird")
	expect.Equal(t, keys(r.red()), []string{"meeting_outbound:own", `attendance_outbound:["accepted","2027-03-09"]`})

	abroad.Start, abroad.End = r.Today(40), r.Today(41)
	r.Google.Put(abroad)
	r.isUnknown(r.red().Err, "no driving route")
}

func TestWhatWasNotMeasuredIsUnknown(t *testing.T) {
	r := newRig(t)
	r.putTrip()
	edit := func(edit func(*simulator.Life)) drive.Forecast {
		r.Garage.Edit(red, func(_ *simulator.Car, life *simulator.Life) { edit(life) })
		return r.red()
	}
	r.isUnknown(edit(func(l *simulator.Life) { l.MeasuredAgo = 31 * 24 * time.Hour }).Err, "no consumption")
	r.isUnknown(edit(func(l *simulator.Life) { l.MeasuredAgo, l.CapacityKWh = time.Hour, 0 }).Err, "capacity")
	expect.OK(t, edit(func(l *simulator.Life) { l.CapacityKWh = 75 }).Err)

	fail := func(routes ...string) drive.Forecast {
		r.Tessie.Intercept(func(request simulator.Request) *simulator.Fault {
			for _, route := range routes {
				if strings.HasSuffix(request.Path, route) {
					return &simulator.Fault{Status: 500}
				}
			}
			return nil
		})
		return r.red()
	}
	expect.Equal(t, []int{fail("drives").Need.Percent(), fail("since_charge").Need.Percent()}, []int{90, 90})
	r.isUnknown(fail("drives", "since_charge").Err, "status 500")
}

func TestTheForecastMatchesACarThatCharges(t *testing.T) {
	r := newRig(t)
	r.putTrip()
	r.Garage.Edit(red, func(car *simulator.Car, life *simulator.Life) {
		car.Battery, car.ChargingState, life.ChargerKW = 20, "Charging", 3
	})
	f := r.red()
	r.Until(9)
	got := float64(r.Tessie.Car(red).Battery)
	if expected := f.ExpectedPercent.Value; got < 75 || expected < got-0.1 || expected > got+1.1 {
		t.Fatalf("expected %v%%, and the car has %v%%", expected, got)
	}
	r.Until(19)
	expect.Equal(t, fmt.Sprint(r.Tessie.Car(red).Battery, r.Tessie.Car(red).ChargingState), "80Complete")
}

func TestAnEstimateReadsNoCalendar(t *testing.T) {
	r := newRig(t)
	expect.OK(t, r.Run(func(ctx context.Context, run *workflow.Run) error {
		cars, err := run.Cars(ctx)
		i, _ := drive.Find(cars, "Red")
		f := drive.Estimate(ctx, run, cars[i], 500, run.Now())
		expect.OK(t, err, f.Err)
		expect.Equal(
			t,
			fmt.Sprintf(
				"%v %.3f %v",
				f.Measured.CapacityKWh,
				f.Measured.KWhPerKm,
				f.Need.Stops(f.ExpectedPercent.Value),
			),
			"75 0.200 2",
		)
		return nil
	}))
	expect.Equal(t, r.Google.Calendar.Count()+r.Google.Routes.Count(), 0)
}
