package charge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/drive"
	"github.com/host-authority/host-authority/internal/workflow/energy"
)

// settleTime is how long a group's own change of the limit may take to show in the cached state.
const settleTime = 3 * time.Minute

// visit is one car's part of a poll.
type visit struct {
	*poll
	// index is the car's place among those that are admitted.
	index int
	car   workflow.Car
	// record is what the car's file holds, or nil if it has none.
	record  *record
	outcome Outcome
	// isTakingOver is set if this visit made the record from an earlier enrollment's.
	isTakingOver bool
}

// run fails only for what ends the whole poll. Anything else holds this car alone.
func (v *visit) run(ctx context.Context) (Outcome, error) {
	if r, found := v.all.records[v.car.VIN]; found {
		v.record = &r
	}
	v.outcome.Kind, v.outcome.Vehicle, v.outcome.vin = ipc.ChargeUnchanged, v.car.Alias, v.car.VIN
	err := v.observe()
	if err == nil && v.record.Phase == active {
		err = v.restoreIfDue(ctx)
	}
	if err == nil && v.isEvening { // check: raise-only-in-the-evening
		err = v.prepareForTomorrow(ctx)
	}
	why, isHeld := errors.AsType[*hold](err)
	switch {
	case isHeld:
		v.outcome.setHold(why)
	case workflow.IsUnknown(err):
		v.outcome.setHold(&hold{noEvidence, err})
	case err != nil:
		return Outcome{}, err
	default:
		v.describe()
	}
	v.outcome.isNews = v.isNews()
	if v.isPreview {
		v.addDetails(ctx)
	}
	return v.outcome, nil
}

// save stores the record, if the run still has its authority.
func (v *visit) save(next record) error { return v.swap(next, v.Recheck) }

func (v *visit) swap(next record, mayWrite func() error) error {
	if !v.isPreview { // check: plan-stores-nothing
		if err := v.store.swap(v.record, next, mayWrite); err != nil {
			return err
		}
	}
	v.record = &next
	return nil
}

// observe brings the record up to date with the car. Unless it fails, the
// record is then idle or active, and the car has the record's limit.
func (v *visit) observe() error {
	switch limit := v.car.Battery.Value.LimitPercent; {
	case v.record != nil && v.record.Phase == overridden:
		return v.record.hold()
	case !v.car.Battery.Known:
		return refusal.NoEvidence.Errorf("the car's cached charge is too old, incomplete or out of range")
	case v.record == nil:
		return v.takeBaseline(limit)
	case v.record.Phase == held && (limit == v.record.Pending.From || limit == v.record.Pending.To):
		if err := v.resolveAttempt(); err != nil {
			return err
		}
	}
	if v.record.Phase != held && v.record.limit() == v.car.Battery.Value.LimitPercent { // check: seen-change-is-sticky
		return nil
	}
	if err := v.save(v.record.override()); err != nil {
		return err
	}
	return v.record.hold()
}

// takeBaseline remembers the limit as the one to go back to, if it is the owner's daily one.
// A limit that an earlier enrollment raised stays up for its drives, and is then put back.
func (v *visit) takeBaseline(limit int) error {
	daily := v.enrollment.DailyLimitPercent
	if !v.isEnrolled() { // check: daily-limit-is-only-for-enrolled-cars
		daily = 0
	}
	first := record{
		binding: v.binding(stateKind), VIN: v.car.VIN, EnrollmentID: v.enrollment.ID, Baseline: limit,
		checkpoint: checkpoint{Day: dayOf(v.now), Phase: idle},
	}
	switch earlier, isRaised := v.earlierRaise(v.car); {
	case isRaised && daily < limit: // check: raised-limit-is-no-baseline
		first.Baseline, first.checkpoint = cmp.Or(daily, earlier.Baseline), earlier.checkpoint
		first.Phase, v.isTakingOver = active, true
	case daily != 0 && limit != daily: // check: baseline-is-the-daily-limit
		return holdf(notDaily, "the limit is %d%%, and the enrollment says %d%%", limit, daily)
	}
	// Under the store's lock, a group's control either shows here or finds the record to mark.
	return v.swap(first, func() error {
		last, err := v.Vehicles.LastByGroup(v.car.VIN, setLimit)
		if err != nil {
			return err
		}
		if v.now.Sub(last) < settleTime { // check: baseline-waits-for-manual-change
			return refusal.NoEvidence.Errorf("an agent set the limit less than %s ago", settleTime)
		}
		return v.Recheck()
	})
}

// isEnrolled is false for a car that is visited only because an earlier enrollment raised its limit.
func (v *visit) isEnrolled() bool {
	return slices.ContainsFunc(v.enrolledNames(), func(name string) bool {
		_, isThisCar := drive.Find([]workflow.Car{v.car}, name)
		return isThisCar
	})
}

func (v *visit) forecast() (drive.Forecast, error) {
	forecasts, err := v.forecasts()
	if err != nil {
		return drive.Forecast{}, err
	}
	return forecasts[v.index], forecasts[v.index].Err
}

// prepareForTomorrow raises the limit if it is what keeps the car short of tomorrow's drives.
func (v *visit) prepareForTomorrow(ctx context.Context) error {
	f, err := v.forecast()
	if err != nil || len(f.Drives) == 0 {
		return err
	}
	o, battery := &v.outcome, v.car.Battery.Value
	o.km, o.RequiredPercent, o.Stops = f.Km, f.Need.Percent(), f.Need.Stops(100)
	planned := v.record.withDrives(f.Drives)
	// A limit that is up already must now stay up for these drives too.
	if v.record.Phase == active && o.RequiredPercent > v.record.Baseline && !slices.Equal(planned.Refs, v.record.Refs) {
		if err := v.save(planned); err != nil {
			return err
		}
	}
	shortfall := f.Need.ShortfallKWh(battery.Percent)
	switch {
	case shortfall == 0, v.car.InGear:
	case battery.State == energy.Disconnected:
		o.Kind, o.ShortfallKWh = ipc.ChargeUnplugged, shortfall
	case !energy.IsPluggedIn(battery.State):
		return refusal.NoEvidence.Errorf("the car does not say whether it is plugged in")
	case o.RequiredPercent > v.record.limit():
		planned.Day, planned.Managed = dayOf(v.tomorrow().From), new(o.RequiredPercent)
		return v.change(ctx, planned, raise, v.recheckRaise)
	default:
		if o.ShortfallKWh, _ = f.ShortfallKWh(); o.ShortfallKWh > 0 || o.Stops > 0 {
			o.Kind = ipc.ChargeShort
		}
	}
	return nil
}

// withDrives adds drives to those that an active record waits for, or puts them in the place of an idle one's.
func (r record) withDrives(drives []drive.Drive) record {
	refs := slices.Clone(r.Refs)
	if r.Phase == idle {
		refs, r.LastEnd = nil, 0
	}
	for _, d := range drives {
		r.LastEnd = max(r.LastEnd, float64(d.End.UnixMilli()))
		if added := (eventRef{d.Event.ID, d.Key()}); !slices.Contains(refs, added) {
			refs = slices.DeleteFunc(refs, func(old eventRef) bool {
				return old.ID == added.ID || old.LegKey == added.LegKey
			})
			refs = append(refs, added)
		}
	}
	return r.withRefs(refs)
}

// recheckRaise refuses if the plan no longer holds for the car as it is now.
func (v *visit) recheckRaise(ctx context.Context, car workflow.Car) error {
	planned, _ := v.schedule() // the plan was made from it
	current, err := drive.Read(ctx, v.Run, v.tomorrow())
	if err != nil {
		return err
	}
	isSame := func(a, b drive.Drive) bool { return a.Event.ID == b.Event.ID && a.Event.ETag == b.Event.ETag }
	switch {
	case !slices.EqualFunc(planned.Drives, current.Drives, isSame): // check: calendar-rechecked-before-raise
		return errors.New("tomorrow's drives changed")
	case !energy.IsPluggedIn(car.Battery.Value.State):
		return errors.New("the car was unplugged")
	case !v.Now().Before(v.tomorrow().From):
		return errors.New("the evening is over")
	}
	return nil
}
