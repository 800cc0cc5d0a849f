package charge

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

// reason is why a car is held.
type reason string

// The first five are the ones that a record can have.
const (
	uncertain     reason = "uncertain"
	unconfirmed   reason = "unconfirmed"
	refused       reason = "refused"
	notDispatched reason = "not_dispatched"
	manualChange  reason = "manual_limit_changed"

	noEvidence  reason = "no_evidence"
	notAdmitted reason = "not_admitted"
	notDaily    reason = "not_daily_limit"
	forbidden   reason = "forbidden"
)

const (
	enrollAgain  = "Run authority charging enroll."
	setAndEnroll = "Set the limit that you want every day in the Tesla app, then run authority charging enroll."
)

// advice has, for each reason, the words that anyone may see, and how the owner goes on.
var advice = map[reason]struct{ text, fix string }{
	uncertain: {"a change of the limit may or may not have reached the car, and is not sent again", enrollAgain},
	unconfirmed: {
		"Tessie accepted a change of the limit, and the car has not shown it yet", "If it never does: " + enrollAgain,
	},
	refused:       {"Tessie refused a change of the limit, which is not sent again", enrollAgain},
	notDispatched: {"a change of the limit was stopped before it was sent", "The next poll plans afresh."},
	manualChange:  {"someone else changed the limit, so it is left alone", setAndEnroll},
	noEvidence: {
		"something that the plan needs is missing, out of date or in conflict",
		"Each poll tries again. If the calendar has lost a drive for good, run authority charging enroll.",
	},
	notAdmitted: {"no admitted car has this name", "Compare the enrollment with authority vehicles."},
	notDaily:    {"the limit is not the daily one", "Set that in the Tesla app, or run authority charging enroll."},
	forbidden:   {"the pause or a rule forbids changing the limit", "See authority status and authority rules list."},
}

// hold is the error that stops one car, and lets the poll go on.
type hold struct {
	reason reason
	// cause is for the owner and the log, if there is more to say.
	cause error
}

func holdf(why reason, format string, args ...any) error {
	return &hold{why, fmt.Errorf(format, args...)}
}

func (h *hold) Error() string { return advice[h.reason].text }

// hold is why a record that is held or overridden stops its car.
func (r record) hold() *hold {
	if r.Phase == overridden {
		return &hold{reason: manualChange}
	}
	return &hold{*r.HoldReason, fmt.Errorf("it was from %d%% to %d%%", r.Pending.From, r.Pending.To)}
}

// Outcome is what a poll found or did for one car.
type Outcome struct {
	ipc.ChargeItem
	// Fix says how to go on from a hold.
	Fix string
	// Only a Plan has these: tomorrow's drives, and sentences on the energy and where the car is.
	Drives  []drive.Drive
	Details []string

	vin     string
	cause   error
	km      float64
	changed bool
	// changedFrom is the limit that the car had before.
	changedFrom int
	// isNews puts it in the evening's notice.
	isNews bool
}

func heldOutcome(vehicle string, why *hold) Outcome {
	o := Outcome{ChargeItem: ipc.ChargeItem{Vehicle: vehicle}}
	o.setHold(why)
	return o
}

func (o *Outcome) setHold(why *hold) {
	o.Kind, o.Reason, o.cause, o.Fix = ipc.ChargeHeld, string(why.reason), why.cause, advice[why.reason].fix
	o.setText("held, because " + why.Error() + ".")
}

// setText adds what tomorrow needs, if that is known.
func (o *Outcome) setText(text string) {
	switch {
	case o.Stops > 0:
		text += fmt.Sprintf(
			" Tomorrow's %.0f km need more than a full battery. Charging stops on the way: at least %d.", o.km, o.Stops)
	case o.RequiredPercent > 0:
		text += fmt.Sprintf(" Tomorrow's %.0f km need %d%%.", o.km, o.RequiredPercent)
	}
	o.Text = printable.Line(o.Vehicle + ": " + text)
}

// ForOwner is Text with the precise cause of a hold, which agents are not shown.
func (o Outcome) ForOwner() string {
	if o.cause == nil {
		return o.Text
	}
	return o.Text + " Cause: " + printable.Line(o.cause.Error()) + "."
}

// describe words the outcome of a car that is not held.
func (v *visit) describe() {
	o, r := &v.outcome, v.record
	o.Limit = r.limit()
	if o.Kind == ipc.ChargeUnchanged && r.Phase == active {
		o.Kind = ipc.ChargeActive
	}
	is := "is"
	if v.isPreview && o.changed {
		is = "would be"
	}
	text := fmt.Sprintf("the charge limit stays at %d%%.", o.Limit)
	switch {
	case r.Phase == active && !o.changed && o.RequiredPercent < o.Limit:
		text = fmt.Sprintf("the charge limit stays raised from %d%% to %d%% until its drives are cancelled or over.",
			r.Baseline, o.Limit)
	case r.Phase == active:
		text = fmt.Sprintf("the charge limit %s raised from %d%% to %d%%.",
			is, cmp.Or(o.changedFrom, r.Baseline), o.Limit)
	case o.changed:
		text = fmt.Sprintf("the charge limit %s back at %d%%.", is, o.Limit)
	}
	shortfall := math.Ceil(o.ShortfallKWh*10) / 10
	if o.Kind == ipc.ChargeUnplugged {
		text = fmt.Sprintf("unplugged, and %g kWh short. Plug it in before midnight. For now %s", shortfall, text)
	} else if shortfall > 0 && o.Stops == 0 {
		text += fmt.Sprintf(" As it charges now, it will be %g kWh short.", shortfall)
	}
	o.setText(text)
}

// isNews goes by the record, so that a raise is still told of if no channel was there at the time.
func (v *visit) isNews() bool {
	o, r := v.outcome, v.record
	switch {
	case !v.isEvening || r == nil:
		return false
	case r.Phase == held:
		// The broker itself tells of a control that was sent and has no receipt.
		isTodays := dayOf(time.UnixMilli(int64(r.Pending.AttemptedAt)).In(v.Home)) == dayOf(v.now)
		return isTodays && v.Vehicles.Recall(r.Pending.RequestID).Receipt != nil
	case o.Kind == ipc.ChargeHeld:
		return false
	}
	isRaised := r.Phase == active && r.Day == dayOf(v.tomorrow().From)
	return isRaised || o.Kind == ipc.ChargeUnplugged || o.Kind == ipc.ChargeShort && o.Stops > 0
}

// addDetails tells the owner what the plan rests on, even for a car that is held.
func (v *visit) addDetails(ctx context.Context) {
	o := &v.outcome
	add := func(format string, args ...any) { o.Details = append(o.Details, fmt.Sprintf(format, args...)) }
	if f, err := v.forecast(); err == nil && len(f.Drives) == 0 {
		add("It has no drive tomorrow.")
	} else if err == nil {
		o.Drives = f.Drives
		add("It needs %.1f of its %.1f kWh: a measured %.3f kWh/km, with your allowances and reserve.",
			f.Need.KWh, f.Measured.CapacityKWh, f.Measured.KWhPerKm)
	}
	if battery := v.car.Battery; battery.Known {
		add("It has %g%% now, and reports %s.", battery.Value.Percent, printable.Quote(battery.Value.State))
	}
	switch label, isHome, err := v.ParkedAt(ctx, v.car); {
	case isHome:
		add("It is at home.")
	case label != "":
		add("It is at the saved location %s. If that is home, enroll again with that name in --home.",
			printable.Quote(label))
	case err == nil:
		add("It is not parked at any of Tessie's saved locations, so it does not count as at home.")
	}
}
