package drive

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/energy"
)

// awayMeters is how far from a car a drive may start or end, and still be that car's.
const awayMeters = 150_000

// Forecast is how one car's charge stands to a distance.
type Forecast struct {
	Car workflow.Car
	// Drives are the car's own, Routed and in order. If a Forecast from Plan has
	// none and no Err, the car needs nothing, and nothing else is set.
	Drives []Drive
	// Err is why there is no forecast. workflow.IsUnknown tells what kind it is.
	Err error

	Km        float64
	Departure time.Time
	Measured  energy.Measured
	Need      energy.Need
	// ExpectedPercent is the charge at Departure, if the car stays as it is until then.
	ExpectedPercent workflow.Maybe[float64]
}

// ShortfallKWh is the energy that will be missing at departure. It is known to be
// zero for a parked car that has enough already, whether or not it will charge.
func (f Forecast) ShortfallKWh() (kWh float64, known bool) {
	if f.ExpectedPercent.Known {
		return f.Need.ShortfallKWh(f.ExpectedPercent.Value), true
	}
	battery := f.Car.Battery
	return 0, f.Err == nil && battery.Known && !f.Car.InGear && f.Need.ShortfallKWh(battery.Value.Percent) == 0
}

// Plan returns a Forecast for each of cars, which must be all that are admitted.
// It fails if a drive cannot be given to a car, since it could be any car's. It
// takes one round trip, and asks Tessie only about the cars that have drives.
func Plan(ctx context.Context, run *workflow.Run, schedule Schedule, cars []workflow.Car) ([]Forecast, error) {
	enrollment, err := run.Enrollment()
	if err != nil {
		return nil, err
	}
	forecasts := make([]Forecast, len(cars))
	for _, d := range schedule.Drives {
		i, err := carFor(d, enrollment, cars)
		if err != nil && d.Kind == RoundTrip && !schedule.overlaps(d.Start, d.End) {
			continue // an event of another day holds only that day's plan
		}
		if err != nil {
			return nil, err
		}
		forecasts[i].Drives = append(forecasts[i].Drives, d)
	}
	var planning sync.WaitGroup
	for i := range forecasts {
		f := &forecasts[i]
		if f.Car = cars[i]; len(f.Drives) > 0 {
			planning.Go(func() { f.Err = f.plan(ctx, run, enrollment, schedule.Period) })
		}
	}
	planning.Wait()
	return forecasts, nil
}

// Estimate is the forecast for one distance, whatever the calendar holds.
func Estimate(ctx context.Context, run *workflow.Run, car workflow.Car, km float64, departure time.Time) Forecast {
	f := Forecast{Car: car, Km: km, Departure: departure}
	enrollment, err := run.Enrollment()
	if err == nil {
		f.Measured, err = measure(ctx, run, car)
	}
	if f.Err = err; err == nil {
		f.estimate(enrollment, run.Now())
	}
	return f
}

// Find returns the index of the car whose alias or VIN is exactly selector, if there is just one.
func Find(cars []workflow.Car, selector string) (index int, found bool) {
	matches := func(car workflow.Car) bool { return car.Alias == selector || car.VIN == selector }
	i := slices.IndexFunc(cars, matches)
	return i, i >= 0 && !slices.ContainsFunc(cars[i+1:], matches)
}

// carFor never goes by a drive's attendees or its title. No block names a driver,
// so the enrollment's person_vehicles selects nothing.
func carFor(d Drive, enrollment *policy.Enrollment, cars []workflow.Car) (chosen int, err error) {
	var selectors []string
	for _, id := range d.eventIDs {
		if selector, ok := enrollment.EventVehicles[id]; ok {
			selectors = append(selectors, selector)
		}
	}
	if len(selectors) == 0 && enrollment.DefaultVehicle == "" {
		return 0, d.unknownf("is not in event_vehicles, and the enrollment has no default_vehicle")
	}
	if len(selectors) == 0 {
		selectors = []string{enrollment.DefaultVehicle}
	}
	for n, selector := range selectors {
		i, found := Find(cars, selector)
		if !found { // check: unknown-selector-holds
			return 0, d.unknownf("is enrolled for a vehicle that is not admitted")
		}
		if n > 0 && i != chosen {
			return 0, d.unknownf("is enrolled for two vehicles")
		}
		chosen = i
	}
	return chosen, nil
}

func (f *Forecast) plan(ctx context.Context, run *workflow.Run, enrollment *policy.Enrollment, period Period) error {
	var measuring sync.WaitGroup
	var measureErr error
	measuring.Go(func() { f.Measured, measureErr = measure(ctx, run, f.Car) })
	drives, err := routeAll(ctx, run, f.Drives, period)
	measuring.Wait()
	if measureErr != nil && !workflow.IsUnknown(measureErr) {
		return measureErr
	}
	if err != nil {
		return err
	}
	if f.Drives = withinReach(drives, f.Car); len(f.Drives) == 0 {
		return nil
	}
	now, first := run.Now(), f.Drives[0]
	if !first.Start.After(now) { // check: running-drive-is-unknown
		return first.unknownf("is under way, and how much of it is left is not known")
	}
	if measureErr != nil {
		return measureErr
	}
	f.Departure = first.Start
	for _, d := range f.Drives {
		f.Km += d.Km
	}
	f.estimate(enrollment, now)
	return nil
}

func (f *Forecast) estimate(e *policy.Enrollment, now time.Time) {
	allowances := energy.Allowances{Cold: e.ColdBuffer, Highway: e.HighwayBuffer, ReservePercent: e.ReservePercent}
	f.Need = f.Measured.Need(f.Km, allowances)
	if f.Car.Battery.Known && !f.Car.InGear {
		percent, known := f.Measured.PercentAfter(f.Car.Battery.Value, f.Departure.Sub(now), e.ChargeRateKW)
		f.ExpectedPercent = workflow.Maybe[float64]{Value: percent, Known: known}
	}
}

// routeAll routes the drives at once, and returns those that fall in the period, in order.
func routeAll(ctx context.Context, run *workflow.Run, drives []Drive, period Period) (inPeriod []Drive, err error) {
	routed, errs := make([]Drive, len(drives)), make([]error, len(drives))
	var routing sync.WaitGroup
	for i, d := range drives {
		routing.Go(func() { routed[i], errs[i] = d.Routed(ctx, run) })
	}
	routing.Wait()
	for i, d := range routed {
		isInPeriod := period.overlaps(d.Start, d.End)
		if errs[i] != nil && (isInPeriod || !errors.Is(errs[i], google.ErrNoRoute)) {
			return nil, errs[i]
		}
		if isInPeriod {
			inPeriod = append(inPeriod, d)
		}
	}
	sortByStart(inPeriod)
	return inPeriod, nil
}

// withinReach leaves out the drives in a place that the owner flies to, which
// have blocks like any other. A drive is the car's if either of its ends is near
// the car, or near an end of one of the car's earlier drives.
func withinReach(drives []Drive, car workflow.Car) (own []Drive) {
	if !car.Position.Known {
		return drives
	}
	reached := []geo.Position{car.Position.Value}
	for _, d := range drives {
		isNear := func(p geo.Position) bool {
			return min(p.MetersTo(d.Origin), p.MetersTo(d.Destination)) <= awayMeters
		}
		if slices.ContainsFunc(reached, isNear) {
			own = append(own, d)
			reached = append(reached, d.Origin, d.Destination)
		}
	}
	return own
}
