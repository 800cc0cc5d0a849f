package energy

import (
	"errors"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

const day = 24 * time.Hour

var now = time.Date(2027, 3, 2, 7, 0, 0, 0, time.UTC)

func TestMeasure(t *testing.T) {
	history := History{
		Capacities: []Capacity{
			{now.Add(-40 * day), 76}, {now.Add(-9 * day), 75}, {now.Add(-20 * day), 77},
			{now.Add(time.Hour), 90}, {now.Add(-day), 0},
		},
		Drives: []Usage{
			{now.Add(-31 * day), 100, 90},
			{now.Add(-5 * day), 10, 4},
			{now.Add(-4 * day), 70, 10},
			{now.Add(-3 * day), 5, -1},
			{now.Add(-day), 20, 6}, // counted in SinceCharge
		},
		SinceCharge: Usage{now.Add(-2 * day), 20, 6},
	}
	measured, err := Measure(history, now)
	expect.OK(t, err)
	expect.Equal(t, measured, Measured{CapacityKWh: 75, KWhPerKm: 0.2, At: now.Add(-9 * day)})

	history.Drives = nil
	measured, err = Measure(history, now)
	expect.OK(t, err)
	expect.Equal(t, measured.KWhPerKm, 0.3)

	_, err = Measure(history, now.Add(28*day+time.Second))
	expect.Equal(t, errors.Is(err, ErrNoConsumption), true)
	_, err = Measure(history, now.Add(91*day))
	expect.Equal(t, errors.Is(err, ErrNoCapacity), true)
}

func TestNeed(t *testing.T) {
	car := Measured{CapacityKWh: 75, KWhPerKm: 0.2}
	margins := Allowances{Cold: 0.25, Highway: 0.2, ReservePercent: 10}
	need := car.Need(200, margins) // 60 kWh and 7.5 in reserve
	expect.Equal(t, need.Percent(), 90)
	expect.Equal(t, need.ShortfallKWh(80), 7.5)
	expect.Equal(t, []int{need.Stops(90), need.Stops(80)}, []int{0, 1})

	far := car.Need(700, margins)
	expect.Equal(t, []int{far.Percent(), far.Stops(100)}, []int{100, 3})
	expect.Equal(t, car.Need(8.5, Allowances{}).ShortfallKWh(0), 1.7)
}

func TestPercentAfter(t *testing.T) {
	const unknown = -1
	for _, c := range []struct {
		battery        Battery
		fallback, want float64
	}{
		{Battery{40, 80, Disconnected, 0}, 11, 40},
		{Battery{79, 80, Complete, 0}, 11, 79},
		{Battery{40, 80, Charging, 5}, 11, 60},
		{Battery{40, 80, Charging, 0}, 2.5, 50},
		{Battery{40, 80, Starting, 0}, 50, 80},
		{Battery{40, 80, Charging, 0}, 0, unknown},
		{Battery{40, 80, Charging, math.NaN()}, 0, unknown},
		{Battery{40, 80, "Stopped", 7}, 11, unknown},
		{Battery{40, 80, "NoPower", 0}, 11, unknown},
		{Battery{40, 80, "", 0}, 11, unknown},
		{Battery{85, 80, "Stopped", 0}, 0, 85},
	} {
		got, known := Measured{CapacityKWh: 50}.PercentAfter(c.battery, 2*time.Hour, c.fallback)
		if !known {
			got = unknown
		}
		if got != c.want {
			t.Errorf("%+v with a fallback of %v kW: got %v, want %v", c.battery, c.fallback, got, c.want)
		}
	}
}

func TestAnyHistoryGivesValuesInRangeOrNone(t *testing.T) {
	number := rapid.OneOf(rapid.Float64Range(1, 120), rapid.Float64(),
		rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), 0}))
	date := rapid.Map(rapid.IntRange(-100, 2), func(days int) time.Time { return now.AddDate(0, 0, days) })
	usage := rapid.Custom(func(t *rapid.T) Usage {
		return Usage{date.Draw(t, "start"), number.Draw(t, "km"), number.Draw(t, "kWh")}
	})
	capacity := rapid.Custom(func(t *rapid.T) Capacity { return Capacity{date.Draw(t, "at"), number.Draw(t, "kWh")} })
	expect.Property(t, func(t *rapid.T) {
		h := History{
			rapid.SliceOf(capacity).
				Draw(t, "capacities"),
			rapid.SliceOf(usage).Draw(t, "drives"),
			usage.Draw(t, "since"),
		}
		m, err := Measure(h, now)
		if err != nil {
			return
		}
		if !within(m.CapacityKWh, 0.001, 1000) || !within(m.KWhPerKm, 0.000001, 10) || !isRecent(m.At, now, 90*day) {
			t.Fatalf("out of range: %+v", m)
		}
		h.Capacities = rapid.Permutation(h.Capacities).Draw(t, "other capacities")
		h.Drives = rapid.Permutation(h.Drives).Draw(t, "other drives")
		other, _ := Measure(h, now)
		if other.CapacityKWh != m.CapacityKWh || other.At != m.At || math.Abs(other.KWhPerKm-m.KWhPerKm) > 1e-9 {
			t.Fatalf("the order matters: %+v and %+v", m, other)
		}
	})
}

func drawCar(t *rapid.T) Measured {
	return Measured{
		CapacityKWh: rapid.Float64Range(0.001, 1000).Draw(t, "capacity"),
		KWhPerKm:    rapid.Float64Range(0.000001, 10).Draw(t, "consumption"),
	}
}

func TestPercentShortfallAndStopsAgree(t *testing.T) {
	expect.Property(t, func(t *rapid.T) {
		car, fraction := drawCar(t), rapid.Float64Range(0, 2)
		margins := Allowances{
			fraction.Draw(t, "cold"),
			fraction.Draw(t, "highway"),
			rapid.Float64Range(0, 50).Draw(t, "reserve"),
		}
		km, level := rapid.Float64Range(0, 100_000).Draw(t, "km"), rapid.Float64Range(0, 100).Draw(t, "level")
		need := car.Need(km, margins)
		percent, stops := float64(need.Percent()), float64(need.Stops(level))
		perStop := car.CapacityKWh * (1 - margins.ReservePercent/100)
		missing := need.KWh - car.CapacityKWh*level/100
		const slack = 0.001
		switch {
		case percent < 100 && need.ShortfallKWh(percent) > 0:
			t.Fatalf("%v%% does not suffice", percent)
		case percent > 0 && need.ShortfallKWh(percent-1) == 0:
			t.Fatalf("less than %v%% suffices", percent)
		case stops*perStop < missing-slack, stops > 0 && (stops-1)*perStop > missing+slack:
			t.Fatalf("%v stops of %v kWh for %v kWh", stops, perStop, missing)
		case car.Need(km+1, margins).ShortfallKWh(level) < need.ShortfallKWh(level):
			t.Fatal("a longer drive is short of less")
		}
	})
}

func TestAForecastStaysBetweenTheLevelAndTheLimit(t *testing.T) {
	states := rapid.SampledFrom([]string{Disconnected, Complete, Charging, Starting, "Stopped", "NoPower", ""})
	expect.Property(t, func(t *rapid.T) {
		b := Battery{
			rapid.Float64Range(0, 100).Draw(t, "level"), rapid.IntRange(50, 100).Draw(t, "limit"),
			states.Draw(t, "state"), rapid.Float64().Draw(t, "power"),
		}
		wait := time.Duration(rapid.Int64Range(-int64(day), int64(14*day)).Draw(t, "wait"))
		percent, known := drawCar(t).PercentAfter(b, wait, rapid.Float64Range(0, 1000).Draw(t, "fallback"))
		if known && !within(percent, b.Percent, max(b.Percent, float64(b.LimitPercent))) {
			t.Fatalf("got %v", percent)
		}
		if known && percent != b.Percent && b.State != Charging && b.State != Starting {
			t.Fatalf("a car that is %q charged to %v", b.State, percent)
		}
	})
}
