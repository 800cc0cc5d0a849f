package energy

import (
	"math"
	"slices"
	"time"
)

// Allowances are the owner's margins.
type Allowances struct {
	// Cold and Highway are fractions, each of which adds to the measured consumption.
	Cold, Highway float64
	// ReservePercent of the battery is to be left on arrival. It is below 100.
	ReservePercent float64
}

// Need is the energy that one car needs for one distance.
type Need struct {
	// KWh includes the allowances and the reserve.
	KWh float64

	capacityKWh, reserveKWh float64
}

// Need is the energy that the car needs to drive km, which is finite and not negative.
func (m Measured) Need(km float64, a Allowances) Need {
	reserve := m.CapacityKWh * a.ReservePercent / 100
	driving := km * m.KWhPerKm * (1 + a.Cold) * (1 + a.Highway)
	return Need{KWh: driving + reserve, capacityKWh: m.CapacityKWh, reserveKWh: reserve}
}

// Percent is the least whole charge level that has no shortfall, or else 100.
func (n Need) Percent() int {
	for percent := range 100 {
		if n.ShortfallKWh(float64(percent)) == 0 {
			return percent
		}
	}
	return 100
}

// ShortfallKWh is the energy that is missing if the car leaves with percent.
// It is rounded to the watt-hour, because readers round it up, and would show
// 1.7000000000000002 as 1.8.
func (n Need) ShortfallKWh(percent float64) float64 {
	return max(0, math.Round((n.KWh-n.capacityKWh*percent/100)*1000)/1000)
}

// Stops is the least number of charges on the way, each from the reserve to
// full, if the car leaves with percent. It says nothing of where chargers are.
func (n Need) Stops(percent float64) int {
	return int(math.Ceil(n.ShortfallKWh(percent) / (n.capacityKWh - n.reserveKWh)))
}

// The values of Tesla's charging_state from which a forecast follows. A car
// that is Stopped or has NoPower is plugged in, but may or may not charge.
const (
	Disconnected = "Disconnected"
	Complete     = "Complete"
	Charging     = "Charging"
	Starting     = "Starting"
)

// IsPluggedIn reports whether a car in that charging state has a cable in it.
func IsPluggedIn(state string) bool {
	return slices.Contains([]string{Charging, Starting, Complete, "Stopped", "NoPower"}, state)
}

// Battery is a car's charge as it was observed.
type Battery struct {
	Percent      float64
	LimitPercent int
	// State is Tesla's charging_state.
	State string
	// PowerKW is the charger's measured power, or zero.
	PowerKW float64
}

// maxPowerKW is more than any charger gives.
const maxPowerKW = 1000

// PercentAfter is the charge level after wait, if the car stays as it is.
// fallbackKW is the owner's own figure for their charger, or zero.
func (m Measured) PercentAfter(b Battery, wait time.Duration, fallbackKW float64) (percent float64, known bool) {
	limit := float64(b.LimitPercent)
	if b.State == Disconnected || b.State == Complete || b.Percent >= limit || wait <= 0 {
		return b.Percent, true
	}
	power := b.PowerKW
	if power == 0 || !within(power, 0, maxPowerKW) {
		power = fallbackKW
	}
	if b.State != Charging && b.State != Starting || power <= 0 { // check: no-invented-charge-rate
		return 0, false
	}
	return min(limit, b.Percent+100*power*wait.Hours()/m.CapacityKWh), true
}
