package charge

import (
	"errors"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// The files' format, which the contract fixes.
const (
	fileVersion  = 2
	statePrefix  = "charge-state-"
	stateKind    = "calendar_charge"
	noticePrefix = "charge-notice-"
	noticeKind   = "calendar_charge_notice"

	// A record past any of these is invalid, and its car is held.
	maxLegs        = 2000
	maxLegKeyUnits = 1000
	maxEventID     = 512
)

type phase string

const (
	idle       phase = "idle"
	active     phase = "active"
	held       phase = "held"
	overridden phase = "owner_override"
)

// binding is what both kinds of file say of whom and where they are for.
type binding struct {
	SchemaVersion int    `json:"schema_version"`
	Kind          string `json:"kind"`
	OwnerChat     string `json:"owner_chat"`
	HomeZone      string `json:"home_timezone"`
}

// record is a charge-state file: one car under one enrollment. Its methods return
// changed copies, and nothing that it points to is ever modified.
type record struct {
	binding
	VIN          string `json:"vin"`
	EnrollmentID string `json:"enrollment_id"`
	Baseline     int    `json:"baseline_limit"`
	checkpoint
	HoldReason *reason     `json:"hold_reason"`
	Pending    *attempt    `json:"pending"`
	Before     *checkpoint `json:"before"`
}

// checkpoint is the part of a record that an attempt changes.
type checkpoint struct {
	// Day is the day of the drives for which the limit was last raised, or else the day of the baseline.
	Day     string     `json:"day"`
	Phase   phase      `json:"phase"`
	Managed *int       `json:"managed_limit"`
	LegKeys []string   `json:"leg_keys"`
	Refs    []eventRef `json:"event_refs"`
	// LastEnd is in Unix milliseconds, as an attempt's times are.
	LastEnd float64 `json:"last_end"`
}

// eventRef ties a drive to the calendar event that stands for it.
type eventRef struct {
	ID     string `json:"id"`
	LegKey string `json:"leg_key"`
}

// An attempt's actions.
const (
	raise   = "raise"
	restore = "restore"
)

// attempt is a change of the limit that is not known to be over.
type attempt struct {
	RequestID   string   `json:"request_id"`
	Action      string   `json:"action"`
	From        int      `json:"from_limit"`
	To          int      `json:"to_limit"`
	AttemptedAt float64  `json:"attempted_at"`
	AcceptedAt  *float64 `json:"accepted_at"`
}

func (r record) fileName() string { return fileName(statePrefix, r.OwnerChat, r.VIN, r.EnrollmentID) }

// limit is the charge limit that an idle or active car must have.
func (r record) limit() int {
	if r.Phase == active {
		return *r.Managed
	}
	return r.Baseline
}

func (r record) isHeldFor(why reason) bool { return r.Phase == held && *r.HoldReason == why }

func (r record) withRefs(refs []eventRef) record {
	r.Refs, r.LegKeys = refs, nil
	for _, ref := range refs {
		r.LegKeys = append(r.LegKeys, ref.LegKey)
	}
	return r
}

func (r record) override() record {
	r.Phase, r.HoldReason = overridden, new(manualChange)
	return r
}

// confirmed is the record once its attempt has shown in the car's state.
func (r record) confirmed() record {
	if r.Phase = active; r.Pending.Action == restore {
		r.Phase, r.Managed = idle, nil
	}
	r.HoldReason, r.Pending, r.Before = nil, nil, nil
	return r
}

// rolledBack is the record as it was before its attempt.
func (r record) rolledBack() record {
	r.checkpoint = *r.Before
	r.HoldReason, r.Pending, r.Before = nil, nil, nil
	return r
}

func isLimit(percent int) bool { return percent >= 50 && percent <= 100 }

func isDay(day string) bool {
	_, err := time.Parse(time.DateOnly, day)
	return err == nil
}

func (b binding) isValid(kind string) bool {
	_, err := schedule.LoadZone(b.HomeZone)
	return b.Kind == kind && err == nil && policy.IsText(b.OwnerChat, 200)
}

func (r record) validate() error {
	switch {
	case !r.binding.isValid(stateKind), !operation.IsVIN(r.VIN), !operation.IsHex(r.EnrollmentID, 32):
		return errors.New("its kind, owner, home zone, VIN or enrollment is not valid")
	case !isLimit(r.Baseline), !r.checkpoint.isValid(r.Baseline):
		return errors.New("its day, limits or drives are not valid")
	case (r.Pending == nil) != (r.Before == nil), r.Pending != nil && !r.hasValidAttempt():
		return errors.New("its pending attempt is not valid")
	case !r.hasValidPhase():
		return errors.New("its phase, hold reason and attempt do not agree")
	}
	return nil
}

func (c checkpoint) isValid(baseline int) bool {
	ids, unmatched := map[string]bool{}, map[string]bool{}
	for _, key := range c.LegKeys {
		unmatched[key] = policy.IsText(key, maxLegKeyUnits)
	}
	for _, ref := range c.Refs {
		if !unmatched[ref.LegKey] || ids[ref.ID] || !google.IsEventID(ref.ID) || len(ref.ID) > maxEventID {
			return false
		}
		ids[ref.ID], unmatched[ref.LegKey] = true, false
	}
	switch {
	case len(c.Refs) != len(c.LegKeys), len(c.Refs) > maxLegs, !isDay(c.Day), c.LastEnd < 0:
		return false
	case c.Managed == nil:
		return c.Phase != active
	case c.Phase == active:
		return isLimit(*c.Managed) && *c.Managed > baseline && len(c.Refs) > 0
	}
	return isLimit(*c.Managed) && c.Phase != idle
}

func (r record) hasValidAttempt() bool {
	a, before := r.Pending, r.rolledBack()
	switch {
	case before.Phase != idle && before.Phase != active, !before.checkpoint.isValid(r.Baseline):
		return false
	case !operation.IsHex(a.RequestID, 32), r.Managed == nil, before.limit() != a.From:
		return false
	case a.AttemptedAt < 0, a.AcceptedAt != nil && *a.AcceptedAt < a.AttemptedAt:
		return false
	case a.Action == raise:
		return a.To > a.From && *r.Managed == a.To
	}
	return a.Action == restore && a.From == *r.Managed && a.From > a.To && a.To == r.Baseline
}

func (r record) hasValidPhase() bool {
	if r.HoldReason == nil {
		return r.Pending == nil && (r.Phase == idle || r.Phase == active)
	}
	switch *r.HoldReason {
	case manualChange:
		return r.Phase == overridden
	case unconfirmed:
		return r.Phase == held && r.Pending != nil && r.Pending.AcceptedAt != nil
	case uncertain, refused, notDispatched:
		return r.Phase == held && r.Pending != nil && r.Pending.AcceptedAt == nil
	}
	return false
}

// The phases of a reservation. Each of them uses up its day.
const (
	noticeReserved  = "reserved"
	noticeSubmitted = "submitted"
	noticeUncertain = "uncertain"
)

// reservation is a charge-notice file: the one notice of a day.
type reservation struct {
	binding
	Day        string `json:"day"`
	Phase      string `json:"phase"`
	PlanSHA256 string `json:"plan_sha256"`
}

func (r reservation) fileName() string { return fileName(noticePrefix, r.OwnerChat, r.Day) }

func (r reservation) validate() error {
	isPhase := slices.Contains([]string{noticeReserved, noticeSubmitted, noticeUncertain}, r.Phase)
	if !r.isValid(noticeKind) || !isDay(r.Day) || !isPhase || !operation.IsHex(r.PlanSHA256, 64) {
		return errors.New("its kind, owner, home zone, day, phase or digest is not valid")
	}
	return nil
}
