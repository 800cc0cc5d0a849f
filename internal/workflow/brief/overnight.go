package brief

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/energy"
)

const (
	// The overnight check reads at most the last maxWindow. It is unknown if that
	// has more than maxSamples stored states, or two of them more than maxGap apart.
	maxWindow  = 18 * time.Hour
	minNight   = 4 * time.Hour
	maxGap     = 15 * time.Minute
	maxSamples = 1200
	// maxHistories is how many cars' histories a run holds at once.
	maxHistories = 4
)

// sample is one of the states that Tessie stored.
type sample struct {
	Seconds       int64                   `json:"timestamp"`
	ChargingState string                  `json:"charging_state"`
	Gear          workflow.Gear           `json:"shift_state"`
	Speed         workflow.Maybe[float64] `json:"speed"`
	workflow.Coordinates
}

func (s sample) at() time.Time { return time.Unix(s.Seconds, 0) }

// checkOvernight alerts for a car that is at home, unplugged and below its daily
// limit, and whose stored states show it so all night. The present state alone
// can rule that out, but never prove it.
func (c *checker) checkOvernight(ctx context.Context, car workflow.Car) (*ipc.AlertDetail, error) {
	enrollment, err := c.Enrollment()
	if err != nil {
		return nil, err
	}
	battery, limit := car.Battery.Value, enrollment.DailyLimitPercent
	switch {
	case limit == 0:
		return nil, unknownf("the enrollment has no daily_limit_percent")
	case !car.Battery.Known:
		return nil, unknownf("the car has no current state of charge")
	case battery.Percent >= float64(limit) || energy.IsPluggedIn(battery.State):
		return nil, nil
	case battery.State != energy.Disconnected:
		return nil, unknownf("the car's charging state is not a known one")
	}
	var night *ipc.AlertDetail
	var nightErr error
	var reading sync.WaitGroup
	reading.Go(func() { night, nightErr = c.readNight(ctx, car, enrollment.EveningHour) })
	isHome, err := c.IsHome(ctx, car)
	reading.Wait()
	switch {
	case nightErr != nil && !workflow.IsUnknown(nightErr):
		return nil, nightErr
	case err != nil || !isHome:
		return nil, err
	case night != nil:
		night.BatteryPercent, night.DailyLimitPercent = &battery.Percent, limit
	}
	return night, nightErr
}

// readNight judges the states from last evening until now, and keeps none of them.
func (c *checker) readNight(ctx context.Context, car workflow.Car, eveningHour int) (*ipc.AlertDetail, error) {
	to := c.now.Truncate(time.Second)
	from, midnight := workflow.HourOf(to, -1, eveningHour), workflow.HourOf(to, 0, 0)
	if earliest := to.Add(-maxWindow); from.Before(earliest) {
		from = earliest
	}
	if from.After(midnight) || to.Sub(from) < minNight {
		return nil, unknownf("the night is too far back, or has only begun")
	}
	if err := c.histories.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.histories.Release(1)
	samples, err := workflow.ReadHistory[sample](ctx, c.Run, car, workflow.History{
		Name: "states", From: from, To: to, MaxRows: maxSamples,
		Args: map[string]string{"interval": "120", "condense": "false"},
	})
	if err != nil {
		return nil, err
	}
	if samples, err = continuous(samples, from, to); err != nil {
		return nil, err
	}
	return judgeNight(samples, car, midnight)
}

// continuous returns the samples from from to to in order, if they leave no gap at
// either end or between them. There is then at least one.
func continuous(samples []sample, from, to time.Time) ([]sample, error) {
	if slices.ContainsFunc(samples, func(s sample) bool { return s.Seconds <= 0 }) {
		return nil, unknownf("a stored state has no time")
	}
	samples = slices.DeleteFunc(samples, func(s sample) bool { return s.at().Before(from) || s.at().After(to) })
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.Seconds, b.Seconds) })
	last := from
	for _, s := range append(samples, sample{Seconds: to.Unix()}) {
		if s.at().Sub(last) > maxGap { // check: no-gap-overnight
			return nil, unknownf("the stored states have a gap of more than %s", maxGap)
		}
		last = s.at()
	}
	return samples, nil
}

// judgeNight returns the stretch for which the car has stood where it is now, if that
// spans the night and no sample shows a cable. A car that came home late counts too.
func judgeNight(samples []sample, car workflow.Car, midnight time.Time) (*ipc.AlertDetail, error) {
	if slices.ContainsFunc(samples, func(s sample) bool { return energy.IsPluggedIn(s.ChargingState) }) {
		return nil, nil
	}
	arrival := 0
	for i, s := range samples {
		if s.ChargingState != energy.Disconnected || !s.Position().Known {
			return nil, unknownf("a stored state has no charging state or no position")
		}
		if !s.Gear.IsPark() || s.Speed.Value != 0 || !car.IsAt(s.Position()) { // check: parked-at-home-overnight
			arrival = i + 1
		}
	}
	stay := samples[arrival:]
	if len(stay) == 0 || stay[0].at().After(midnight) || stay[len(stay)-1].at().Sub(stay[0].at()) < minNight {
		return nil, unknownf("the stored states do not show the car at home from before midnight, for %s", minNight)
	}
	return &ipc.AlertDetail{
		Samples: len(stay), Start: schedule.Format(stay[0].at()), End: schedule.Format(stay[len(stay)-1].at()),
	}, nil
}
