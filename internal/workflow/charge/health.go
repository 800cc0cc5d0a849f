package charge

import (
	"fmt"
	"maps"
	"slices"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	check      = "charging"
	timeLayout = "Mon 2 Jan 15:04 MST"
	filesFix   = "Keep the file. If it is for another chat or zone, run authority charging enroll. " +
		"Or else check each car's limit, and move it out of the store at a time before the evening."
)

// Diagnose says how each car stands and why any is held, from the files and the
// last poll. It asks no provider, and has nothing to say without a valid enrollment.
func (c *Charger) Diagnose() (found gate.Findings) {
	current, err := c.vehicles.CurrentPolicy()
	if err != nil || current.Enrollment == nil || !c.host.Core.Settings.TessieEnabled {
		return nil
	}
	if c.host.CheckEnrollment(current.Enrollment) != nil { // the host's own Diagnose says why
		return nil
	}
	all, err := c.store.readAll(current.Enrollment)
	if err != nil {
		found.Add(check, gate.Fail, fmt.Errorf("every car is held: %w", err), filesFix)
		return found
	}
	last := c.last.Load()
	if last != nil && last.enrollmentID != current.Enrollment.ID {
		last = nil
	}
	c.diagnosePolls(&found, last, len(all.records) > 0)
	shown := map[string]bool{}
	for _, vin := range slices.Sorted(maps.Keys(all.records)) {
		c.diagnoseRecord(&found, nameOf(vin, current, last), all.records[vin])
		shown[vin] = all.records[vin].HoldReason != nil
	}
	if last == nil {
		return found
	}
	for _, o := range last.outcomes {
		if o.Kind == ipc.ChargeHeld && (!shown[o.vin] || o.Reason == string(notDispatched)) {
			found.Add(check, gate.Warn, "at the last poll, "+o.ForOwner(), o.Fix)
		}
	}
	return found
}

func (c *Charger) diagnosePolls(found *gate.Findings, last *lastPoll, hasRecords bool) {
	switch {
	case last != nil:
		when := "the last poll was on " + last.at.Format(timeLayout)
		if last.err != nil {
			found.Add(check, gate.Warn, fmt.Errorf("%s, and failed: %w", when, last.err), "Each poll tries again.")
		} else {
			found.Add(check, gate.OK, when, "")
		}
	case c.host.Core.Settings.Poll.Has(workflowName):
		found.Add(check, gate.OK, "the authority polls while it runs", "")
	case !hasRecords:
		found.Add(check, gate.Warn, "nothing has polled under this enrollment yet",
			"Set AUTHORITY_POLL=charging and restart the authority, or schedule ipc-bridge agent charging poll.")
	}
}

func (c *Charger) diagnoseRecord(found *gate.Findings, name string, r record) {
	switch isPolling := len(c.turn) > 0; {
	case r.Phase == idle:
		found.Add(check, gate.OK, fmt.Sprintf("%s: at its daily limit of %d%%", name, r.Baseline), "")
	case r.Phase == active:
		const format = "%s: raised from %d%% to %d%%, until the drives of %s are cancelled or over"
		found.Add(check, gate.OK, fmt.Sprintf(format, name, r.Baseline, r.limit(), r.Day), "")
	case r.isHeldFor(uncertain) && isPolling:
		found.Add(check, gate.OK, name+": a poll is at work on its limit", "")
	default:
		o, result := heldOutcome(name, r.hold()), gate.Warn
		if r.isHeldFor(uncertain) || r.isHeldFor(refused) {
			result = gate.Fail
		}
		found.Add(check, result, fmt.Sprintf("%s Its daily limit was %d%%.", o.ForOwner(), r.Baseline), o.Fix)
	}
}

// nameOf asks Tessie nothing, so a car goes by its VIN unless the policy or a poll has named it.
func nameOf(vin string, current *policy.Policy, last *lastPoll) string {
	if listed, ok := current.Listed(vin); ok {
		return listed.Alias
	}
	if last != nil {
		if i := slices.IndexFunc(last.outcomes, func(o Outcome) bool { return o.vin == vin }); i >= 0 {
			return last.outcomes[i].Vehicle
		}
	}
	return vin
}
