package charge

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/workflow"
)

// lastCheckTimeout bounds the last answers of the calendar and of Tessie, for which the car's other controls wait.
const lastCheckTimeout = 10 * time.Second

// recheck refuses if the reason for a change has gone, given the car as it is in its turn. It asks the calendar.
type recheck func(context.Context, workflow.Car) error

// args keeps Tessie, too, from trying a second time.
func (a *attempt) args() map[string]string {
	return map[string]string{"percent": strconv.Itoa(a.To), "max_attempts": "1"}
}

// change sets the limit once: to next's managed limit for a raise, or to the baseline.
// The record is uncertain from before the broker hears of it, so a crash leaves it held.
func (v *visit) change(ctx context.Context, next record, action string, stillDue recheck) error {
	if err := v.checkAllowed(); err != nil {
		return err
	}
	next.Pending = &attempt{
		RequestID: ipc.NewID(), Action: action, From: v.record.limit(), To: *next.Managed,
		AttemptedAt: float64(v.Now().UnixMilli()),
	}
	if action == restore {
		next.Pending.To = next.Baseline
	}
	next.Phase, next.HoldReason, next.Before = held, new(uncertain), new(v.record.checkpoint)
	if err := v.save(next); err != nil {
		return err
	}
	if v.isPreview { // check: plan-sends-nothing
		return v.confirm()
	}
	result := v.Vehicles.Control(ctx, v.car.Car, vehicle.Order{
		ID: next.Pending.RequestID, Action: setLimit, Args: next.Pending.args(),
		LastCheck: func(car vehicle.Car) error { return v.lastCheck(ctx, car, stillDue) },
	})
	if result.Outcome == vehicle.Confirmed {
		return v.confirm()
	}
	if err := v.saveResult(result); err != nil {
		return err
	}
	return &hold{*v.record.HoldReason, result.Cause}
}

// checkAllowed spares the record an attempt that the gate would refuse, and lets a plan show it.
func (v *visit) checkAllowed() error {
	if err := v.Core.Pause.Check(); err != nil {
		return &hold{forbidden, err}
	}
	rule, err := v.Core.Rules.ForControl(v.Vehicles.Caller().ID, setLimit, v.car.VIN)
	if err == nil && rule.Verdict == approval.Deny {
		return holdf(forbidden, "rule %d says: %s", rule.ID, rule)
	}
	return err
}

// lastCheck runs in the car's turn, just before the POST. The limit is the last thing that it asks
// a provider for, so that a change in the Tesla app has the least time to go unseen.
func (v *visit) lastCheck(ctx context.Context, listed vehicle.Car, stillDue recheck) (err error) {
	ctx, cancel := context.WithTimeout(ctx, lastCheckTimeout)
	defer cancel()
	if err := stillDue(ctx, workflow.Observe(listed, v.Now())); err != nil {
		return err
	}
	if listed.State, err = v.Vehicles.Read(ctx, listed, operation.State.Name, nil); err != nil {
		return err
	}
	battery := workflow.Observe(listed, v.Now()).Battery
	if !battery.Known || battery.Value.LimitPercent != v.record.Pending.From { // check: limit-rechecked
		return errors.New("the car no longer shows the limit that was to be changed")
	}
	if err := v.store.verify(*v.record); err != nil { // check: record-rechecked-before-post
		return err
	}
	return v.Recheck() // check: enrollment-rechecked-before-post
}

// confirm stores that the attempt took effect. What happened is stored whether
// or not the run still has its authority.
func (v *visit) confirm() error {
	kind := ipc.ChargeRaised
	if v.record.Pending.Action == restore {
		kind = ipc.ChargeRestored
	}
	from := v.record.Pending.From
	err := v.swap(v.record.confirmed(), nil)
	if err == nil {
		v.outcome.Kind, v.outcome.changed, v.outcome.changedFrom = kind, true, from
	}
	return err
}

// saveResult stores what the broker knows of an attempt that is uncertain so far.
func (v *visit) saveResult(result vehicle.Result) error {
	next, pending := *v.record, *v.record.Pending
	switch result.Outcome {
	case vehicle.NotDispatched:
		next.HoldReason = new(notDispatched)
	case vehicle.Refused:
		next.HoldReason = new(refused)
	case vehicle.Accepted:
		pending.AcceptedAt = new(max(pending.AttemptedAt, result.Receipt.DispatchedAt*1000))
		next.HoldReason, next.Pending = new(unconfirmed), &pending
	default:
		return nil
	}
	return v.swap(next, nil)
}

// resolveAttempt ends an earlier poll's attempt if that can be done by reading alone, and holds if not.
func (v *visit) resolveAttempt() error {
	recalled := v.Vehicles.Recall(v.record.Pending.RequestID)
	if v.record.isHeldFor(uncertain) { // a crash may have kept the result from the record
		if err := v.saveResult(recalled); err != nil {
			return err
		}
	}
	switch {
	// check: only-unsent-rolls-back
	case v.record.isHeldFor(notDispatched) && recalled.Outcome == vehicle.NotDispatched:
		return v.save(v.record.rolledBack())
	case v.record.isHeldFor(notDispatched):
		return &hold{uncertain, recalled.Cause}
	case v.record.isHeldFor(unconfirmed) && v.showsAttempt(): // check: charge-confirmed-by-state
		return v.confirm()
	}
	return v.record.hold() // check: attempt-never-repeated
}

// showsAttempt reports whether the car's state is from after the dispatch, and has the new limit.
func (v *visit) showsAttempt() bool {
	pending := v.record.Pending
	call, err := operation.Find(setLimit).Call(v.car.VIN, pending.args())
	return err == nil && call.ConfirmedBy(v.car.State, *pending.AcceptedAt/1000)
}
