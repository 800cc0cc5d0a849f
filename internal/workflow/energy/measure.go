// Package energy estimates, with pure functions, whether a car's charge covers
// a distance. It works from measurements alone: what was not measured is
// unknown, and the car's rated range never stands in for it.
package energy

import (
	"errors"
	"time"
)

// How old a measurement may be.
const (
	MaxCapacityAge    = 90 * 24 * time.Hour
	MaxConsumptionAge = 30 * 24 * time.Hour
)

// KmPerMile converts the distances that Tessie gives in miles.
const KmPerMile = 1.609344

// The range of values that are taken for measurements. Readers of an estimate refuse any other.
const (
	minCapacityKWh, maxCapacityKWh = 0.001, 1000
	minKWhPerKm, maxKWhPerKm       = 0.000001, 10
	maxUsage                       = 1e6 // in km or kWh; keeps every sum finite
)

// The reasons why Measure has no result.
var (
	ErrNoCapacity    = errors.New("the battery's capacity was not measured in the last 90 days")
	ErrNoConsumption = errors.New("no consumption was measured while driving in the last 30 days")
)

// Capacity is one measurement of a battery's usable capacity.
type Capacity struct {
	At  time.Time
	KWh float64
}

// Usage is the energy that some driving took.
type Usage struct {
	Start   time.Time
	Km, KWh float64
}

// History is what was recorded of one car, in any order.
type History struct {
	Capacities []Capacity
	Drives     []Usage
	// SinceCharge starts at the last charge, so it includes the drives since then.
	SinceCharge Usage
}

// Measured is what a car was found to hold and to use.
type Measured struct {
	CapacityKWh float64
	// KWhPerKm has no allowance in it.
	KWhPerKm float64
	// At is the date of the older of the two measurements.
	At time.Time
}

// Measure takes the latest capacity, and the consumption weighted by distance.
// It leaves out records that are too old, dated ahead, or not positive.
func Measure(history History, now time.Time) (Measured, error) {
	var latest Capacity
	for _, c := range history.Capacities {
		usable := isRecent(c.At, now, MaxCapacityAge) && within(c.KWh, minCapacityKWh, maxCapacityKWh)
		// Of two with one date the lesser counts, so that their order does not matter.
		if usable && (c.At.After(latest.At) || c.At.Equal(latest.At) && c.KWh < latest.KWh) {
			latest = c
		}
	}
	if latest.At.IsZero() {
		return Measured{}, ErrNoCapacity
	}
	total := history.totalUsage(now)
	rate := total.KWh / total.Km
	if !within(rate, minKWhPerKm, maxKWhPerKm) {
		return Measured{}, ErrNoConsumption
	}
	measured := Measured{CapacityKWh: latest.KWh, KWhPerKm: rate, At: latest.At}
	if total.Start.Before(latest.At) {
		measured.At = total.Start
	}
	return measured, nil
}

// totalUsage counts each kilometre once. Its Start is that of the latest record.
func (h History) totalUsage(now time.Time) (total Usage) {
	hasSinceCharge := h.SinceCharge.isUsable(now)
	if hasSinceCharge {
		total = h.SinceCharge
	}
	for _, drive := range h.Drives {
		if !drive.isUsable(now) || hasSinceCharge && !drive.Start.Before(h.SinceCharge.Start) {
			continue
		}
		total.Km += drive.Km
		total.KWh += drive.KWh
		if drive.Start.After(total.Start) {
			total.Start = drive.Start
		}
	}
	return total
}

func (u Usage) isUsable(now time.Time) bool {
	return isRecent(u.Start, now, MaxConsumptionAge) && u.Km > 0 && u.Km <= maxUsage && u.KWh > 0 && u.KWh <= maxUsage
}

func isRecent(at, now time.Time, maxAge time.Duration) bool {
	return !at.After(now) && now.Sub(at) <= maxAge
}

// within is false for NaN.
func within(value, least, most float64) bool { return value >= least && value <= most }
