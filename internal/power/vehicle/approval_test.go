package vehicle_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (r *rig) addRule(rule approval.Rule) approval.Rule {
	r.t.Helper()
	rule.Control = cmp.Or(rule.Control, "unlock")
	if rule.Verdict == approval.Allow {
		rule.Group = r.core.Groups.ByFolder("owner").ID
	}
	added, err := r.core.Rules.Add("", rule)
	expect.OK(r.t, err)
	return added[0]
}

// say answers the one open question.
func (r *rig) say(answer approval.State) {
	r.t.Helper()
	pending := r.core.Desk.Pending()
	expect.Equal(r.t, len(pending), 1)
	_, err := r.core.Desk.Answer(pending[0].ID, answer, "test")
	expect.OK(r.t, err)
}

// impatient is a request that is already too old to wait for the owner.
func impatient(request vehicle.Request) vehicle.Request {
	request.WrittenAt = time.Now().Add(-30 * time.Second)
	return request
}

func TestAQuestionShowsTheControlAndHoldsUpNoOther(t *testing.T) {
	for _, policy := range []string{explicit, nonArchived} {
		t.Run("", func(t *testing.T) {
			r := newRig(t, policy)
			r.addRule(approval.Rule{Verdict: approval.Ask, Control: "share"})
			request := control("control", "share")
			request.Query = map[string]string{"value": "1 Secret St \u202e"}
			share := r.queue(request)
			expect.Says(t, r.core.Desk.Pending()[0].Text(), "control (control@chat.test", "Red ("+red, "share", `"1 Secret St \u202e"`)
			r.succeeds(control("control", "lock"))
			r.succeeds(get("control", "/"+red+"/state"))
			expect.Equal(t, r.sim.Effects("share"), 0)

			r.say(approval.Once)
			_, err := share()
			expect.OK(t, err)
			expect.Equal(t, r.sim.Effects("share"), 1)
			logged := fmt.Sprintf("%+v", r.events())
			expect.Says(t, logged, "Action:answer", "Via:test", "By:owner")
			expect.Equal(t, strings.Contains(logged, "Secret"), false)

			request.ID, request.Confirmation = ipc.NewID(), new("Blue:share")
			r.refused(request, refusal.Confirmation) // and nobody is asked
		})
	}
}

func TestALateYesSendsNothingAndLetsOneEqualRequestThrough(t *testing.T) {
	r := newRig(t, explicit)
	r.addRule(approval.Rule{Verdict: approval.Ask, Control: "set_charge_limit"})
	limit := func(folder, percent string) vehicle.Request {
		request := impatient(control(folder, "set_charge_limit"))
		request.Query = map[string]string{"percent": percent}
		return request
	}
	r.refused(limit("owner", "80"), refusal.ApprovalPending)
	r.refused(limit("owner", "80"), refusal.ApprovalPending)
	r.say(approval.Once)

	otherCar := limit("owner", "80")
	otherCar.Path, otherCar.Confirmation = "/"+simulator.AsleepVIN+"/command/set_charge_limit", new("Sleepy:set_charge_limit")
	for _, other := range []vehicle.Request{limit("owner", "90"), limit("control", "80"), otherCar} {
		r.refused(other, refusal.ApprovalPending)
	}
	expect.Equal(t, len(r.sim.Requests()), 0)
	r.succeeds(limit("owner", "80"))
	r.refused(limit("owner", "80"), refusal.ApprovalPending)
	expect.Equal(t, r.sim.Posts(), 1)
}

var changesAfterAYes = map[string]change{
	"deny":           {func(r *rig) { r.addRule(approval.Rule{Verdict: approval.Deny}) }, refusal.Denied},
	"pause":          {func(r *rig) { expect.OK(r.t, r.core.Pause.Set(true)) }, refusal.Paused},
	"demotion":       changesToAnyRequest["group demoted"],
	"changed policy": {func(r *rig) { r.install(strings.Replace(explicit, ":15,", ":16,", 1)) }, refusal.Denied},
}

func TestNoChangeBetweenTheYesAndThePostLetsItThrough(t *testing.T) {
	for what, c := range changesAfterAYes {
		for where, wait := range map[string]wait{"list": atTessie("/vehicles"), "intent": afterTheIntent} {
			t.Run(what+" "+where, func(t *testing.T) {
				r := newRig(t, explicit)
				r.addRule(approval.Rule{Verdict: approval.Ask})
				go r.core.Desk.Watch(t.Context(), func(s approval.Status) error { //nolint:errcheck // it ends with the test
					_, err := r.core.Desk.Answer(s.ID, approval.Once, "test")
					return err
				})
				expect.Refused(t, wait(r, control("owner", "unlock"), func() { c.make(r) }), c.code)
				expect.Equal(t, r.sim.Posts(), 0)
			})
		}
		t.Run(what+" late", func(t *testing.T) {
			r := newRig(t, explicit)
			r.addRule(approval.Rule{Verdict: approval.Ask})
			r.refused(impatient(control("owner", "unlock")), refusal.ApprovalPending)
			r.say(approval.Once)
			c.make(r)
			_, err := r.core.Groups.Update("owner", func(g *group.Group) { g.Tier = group.Main })
			expect.OK(t, err, r.core.Pause.Set(false))
			want := map[bool]refusal.Code{true: refusal.Denied, false: refusal.ApprovalPending}[what == "deny"]
			r.refused(impatient(control("owner", "unlock")), want)
			expect.Equal(t, r.sim.Posts(), 0)
		})
	}
}

func TestARuleIsCheckedAgainJustBeforeThePost(t *testing.T) {
	r := newRig(t, explicit)
	r.addRule(approval.Rule{Verdict: approval.Ask})
	allow := r.addRule(approval.Rule{Verdict: approval.Allow})
	expect.Refused(t, afterTheIntent(r, control("owner", "unlock"), func() {
		_, err := r.core.Rules.Revoke(fmt.Sprint(allow.ID))
		expect.OK(t, err)
	}), refusal.Denied)
	expect.Equal(t, r.sim.Posts(), 0)
}

func TestPastItsRateARuleAsksEvenInABurstAndAfterARestart(t *testing.T) {
	r := newRig(t, explicit)
	r.addRule(approval.Rule{Verdict: approval.Allow, PerHour: 3})
	var results []func() (vehicle.Reply, error)
	for range 20 {
		results = append(results, r.start(impatient(control("owner", "unlock"))))
	}
	codes := map[refusal.Code]int{}
	for _, result := range results {
		_, err := result()
		codes[refusal.CodeOf(err)]++
	}
	expect.Equal(t, codes, map[refusal.Code]int{"": 3, refusal.ApprovalPending: 17})
	r.restart()
	r.refused(impatient(control("owner", "unlock")), refusal.ApprovalPending)
	expect.Equal(t, r.sim.Posts(), 3)
}

func TestAlwaysAllowsThatGroupVehicleAndActionAloneAndGrantsNoRole(t *testing.T) {
	r := newRig(t, explicit)
	r.addRule(approval.Rule{Verdict: approval.Ask})
	r.refused(impatient(control("owner", "unlock")), refusal.ApprovalPending)
	r.say(approval.Always)
	expect.Equal(t, r.sim.Posts(), 0)
	r.succeeds(control("owner", "unlock"))
	r.succeeds(control("owner", "unlock"))
	r.refused(impatient(control("control", "unlock")), refusal.ApprovalPending)
	otherCar := impatient(control("owner", "unlock"))
	otherCar.Path, otherCar.Confirmation = "/"+simulator.AsleepVIN+"/command/unlock", new("Sleepy:unlock")
	r.refused(otherCar, refusal.ApprovalPending)
	r.install(strings.Replace(explicit, "owner@", "another@", 1))
	r.refused(control("owner", "unlock"), refusal.Denied)
	expect.Equal(t, r.sim.Posts(), 2)
}
