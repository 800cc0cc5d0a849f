package workflow

import (
	"context"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow/energy"
)

const (
	// maxStateAge is how old an awake car's cached state may be.
	maxStateAge = 15 * time.Minute
	// maxAhead allows for a provider's clock that is a little fast.
	maxAhead = 30 * time.Second
	// samePlaceMeters allows for the drift in a parked car's position.
	samePlaceMeters = 50
)

// Car is an admitted vehicle, with what its cached state shows. Each part that is
// missing, malformed or too old is unknown.
type Car struct {
	vehicle.Car
	Asleep   bool
	Battery  Maybe[energy.Battery]
	Position Maybe[geo.Position]
	// InGear is true only if the state shows it.
	InGear bool
	// CannotHeat is the car's warning that its battery is too low to heat.
	CannotHeat Maybe[bool]
}

// Cars fetches the vehicle list, which wakes no car.
func (r *Run) Cars(ctx context.Context) ([]Car, error) {
	listed, err := r.Vehicles.Cars(ctx)
	cars := make([]Car, len(listed))
	for i, car := range listed {
		cars[i] = Observe(car, r.Now())
	}
	return cars, err
}

// Observe reads a car's cached state as of now.
func Observe(listed vehicle.Car, now time.Time) Car {
	var state struct {
		State  Maybe[string] `json:"state"`
		Charge Maybe[struct {
			Millis     Maybe[int64]   `json:"timestamp"`
			Level      Maybe[float64] `json:"battery_level"`
			Limit      Maybe[int]     `json:"charge_limit_soc"`
			State      Maybe[string]  `json:"charging_state"`
			PowerKW    Maybe[float64] `json:"charger_power"`
			CannotHeat Maybe[bool]    `json:"not_enough_power_to_heat"`
		}] `json:"charge_state"`
		Drive Maybe[struct {
			Millis Maybe[int64] `json:"timestamp"`
			Gear   Gear         `json:"shift_state"`
			Coordinates
		}] `json:"drive_state"`
	}
	car := Car{Car: listed}
	if decode(listed.State, &state) != nil {
		return car
	}
	car.Asleep = state.State.Value == "asleep"
	if charge := state.Charge.Value; car.IsCurrent(time.UnixMilli(charge.Millis.Value), now, maxStateAge) {
		level, limit := charge.Level.Value, charge.Limit.Value
		car.CannotHeat = charge.CannotHeat
		if charge.Level.Known && charge.State.Known && level >= 0 && level <= 100 && limit >= 50 && limit <= 100 {
			battery := energy.Battery{
				Percent: level, LimitPercent: limit, State: charge.State.Value, PowerKW: charge.PowerKW.Value,
			}
			car.Battery = Maybe[energy.Battery]{battery, true}
		}
	}
	if drive := state.Drive.Value; car.IsCurrent(time.UnixMilli(drive.Millis.Value), now, maxStateAge) {
		car.Position, car.InGear = drive.Position(), !drive.Gear.IsPark()
	}
	return car
}

// IsCurrent reports whether what the car reported at that time still holds. A car
// that is asleep reports nothing new, and would have woken for any change.
func (c Car) IsCurrent(at, now time.Time, maxAge time.Duration) bool {
	age := now.Sub(at)
	return at.Unix() > 0 && age >= -maxAhead && (age <= maxAge || c.Asleep) // check: state-is-current
}

// IsAt reports whether the car is known to be at that position.
func (c Car) IsAt(position Maybe[geo.Position]) bool {
	return c.Position.Known && position.Known && c.Position.Value.MetersTo(position.Value) <= samePlaceMeters
}

// IsHome reports whether the car is parked at a saved location that the enrollment calls home.
func (r *Run) IsHome(ctx context.Context, car Car) (bool, error) {
	_, isHome, err := r.ParkedAt(ctx, car)
	return isHome, err
}

// ParkedAt returns the saved location where the car is parked, if any, which only the
// owner may see. Tessie does not date the name of the place, so it counts only if
// its coordinates are those of the car's current state.
func (r *Run) ParkedAt(ctx context.Context, car Car) (label string, isHome bool, err error) {
	enrollment, err := r.Enrollment()
	if err != nil || car.InGear {
		return "", false, err
	}
	var location struct {
		Label Maybe[string] `json:"saved_location"`
		Coordinates
	}
	if err := r.Read(ctx, car, "location", &location); err != nil {
		return "", false, err
	}
	if !car.IsAt(location.Position()) { // check: label-needs-current-position
		return "", false, refusal.NoEvidence.Errorf("the car's location is not that of a current state")
	}
	return location.Label.Value, slices.Contains(enrollment.HomeLabels, location.Label.Value), nil
}
