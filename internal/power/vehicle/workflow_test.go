package vehicle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// workflow begins a run for the owner, and returns its cars. Red is the first.
func (r *rig) workflow() (*vehicle.Workflow, []vehicle.Car) {
	r.t.Helper()
	w, err := r.Workflow("charging", "owner")
	expect.OK(r.t, err)
	cars, err := w.Cars(r.t.Context())
	expect.OK(r.t, err)
	return w, cars
}

func raiseLimit() vehicle.Order {
	args := map[string]string{"percent": "95", "max_attempts": "1"}
	return vehicle.Order{ID: ipc.NewID(), Action: "set_charge_limit", Args: args}
}

func TestAWorkflowReadsManyCarsAtOnceFromOneList(t *testing.T) {
	r := newRig(t, nonArchived)
	r.sim.AddCars(97)
	w, cars := r.workflow()
	expect.Equal(t, len(cars), 100)
	expect.Says(t, cars[0].State, `"charge_limit_soc":80`, red)

	held, release := coretest.Hold(r.t, r.sim, "/tire_pressure")
	var reads errgroup.Group
	for _, car := range cars {
		reads.Go(func() error { return expect.ErrorOf(w.Read(t.Context(), car, "tire_pressure", nil)) })
	}
	for range 32 {
		<-held
	}
	r.succeeds(get("owner", "/"+red+"/battery")) // main's own limit is untouched
	expect.Equal(t, len(held), 0)
	release()
	expect.OK(t, reads.Wait())
	expect.Equal(t, len(r.sim.Requests()), 1+100+2)
	for _, event := range r.events() {
		expect.Equal(t, event.Workflow == "charging", event.Action != "battery")
	}
}

func TestAWorkflowsReadIsOnlyEverARead(t *testing.T) {
	r := newRig(t, explicit)
	w, cars := r.workflow()
	for _, name := range []string{"unlock", "wake", "vehicles"} {
		expect.Refused(t, expect.ErrorOf(w.Read(t.Context(), cars[0], name, nil)), refusal.InvalidRequest)
	}
	expect.Refused(t, expect.ErrorOf(w.Read(t.Context(), vehicle.Car{Vehicle: cars[0].Vehicle}, "state", nil)), refusal.InvalidRequest)
	expect.Equal(t, len(r.sim.Requests()), 1)
	r.sim.InterceptPath("/states", simulator.Always(&simulator.Fault{Status: 503, Body: "{}"}))
	expect.Refused(t, expect.ErrorOf(w.Read(t.Context(), cars[0], "states", nil)), refusal.Provider)
}

func TestAWorkflowNeedsMainAndTheOwnerRoleThroughout(t *testing.T) {
	for name, revoke := range map[string]func(*rig){
		"role":    func(r *rig) { r.install(strings.Replace(explicit, "owner@", "other@", 1)) },
		"vehicle": func(r *rig) { r.install(strings.Replace(explicit, red, simulator.SharedVIN, 1)) },
		"tier": func(r *rig) {
			expect.OK(r.t, expect.ErrorOf(r.core.Groups.Update("owner", func(g *group.Group) { g.Tier = group.Trusted })))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, explicit)
			expect.Refused(t, expect.ErrorOf(r.Workflow("brief", "control")), refusal.Denied)
			w, cars := r.workflow()
			r.sim.Intercept(func(simulator.Request) *simulator.Fault {
				revoke(r)
				return nil
			})
			for range 2 { // revoked during the first read, and before the second
				body, err := w.Read(t.Context(), cars[0], "location", nil)
				expect.Refused(t, err, refusal.Denied)
				expect.Equal(t, len(body), 0)
			}
			expect.Equal(t, w.Control(t.Context(), cars[0], raiseLimit()).Outcome, vehicle.NotDispatched)
			expect.Equal(t, len(r.sim.Requests()), 2)
			expect.Equal(t, expect.ErrorOf(w.Policy()) == nil, name == "vehicle")
		})
	}
}

func TestAWorkflowLosesACarThatThePolicyNoLongerAdmits(t *testing.T) {
	shared := strings.Replace(explicit, `"Red","shared":false`, `"Red","shared":true`, 1)
	r := newRig(t, shared)
	r.sim.Edit(red, func(car *simulator.Car) { car.Access = "DRIVER" })
	w, cars := r.workflow()
	r.install(explicit)
	expect.Refused(t, expect.ErrorOf(w.Read(t.Context(), cars[0], "location", nil)), refusal.Denied)
}

func TestHowAWorkflowsControlEnds(t *testing.T) {
	for name, c := range map[string]struct {
		answer        *simulator.Fault
		want, recalls vehicle.Outcome
	}{
		"confirmed":           {nil, vehicle.Confirmed, vehicle.Accepted},
		"accepted":            {&simulator.Fault{Body: `{"result":true}`}, vehicle.Accepted, vehicle.Accepted},
		"declined":            {&simulator.Fault{Body: `{"result":false}`}, vehicle.Refused, vehicle.Refused},
		"401":                 {&simulator.Fault{Status: 401}, vehicle.Refused, vehicle.Refused},
		"408":                 {&simulator.Fault{Status: 408}, vehicle.Unknown, vehicle.Unknown},
		"acted despite a 503": {&simulator.Fault{Status: 503, Act: true}, vehicle.Confirmed, vehicle.Unknown},
		"lost":                {&simulator.Fault{Drop: true, Act: true}, vehicle.Unknown, vehicle.Unknown},
		"gateway's own":       {simulator.RateLimited(), vehicle.NotDispatched, vehicle.NotDispatched},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, explicit)
			r.addRule(approval.Rule{Verdict: approval.Ask, Control: "set_charge_limit"})
			w, cars := r.workflow()
			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
				if request.Method == "POST" {
					return c.answer
				}
				if strings.HasSuffix(request.Path, "/state") && c.want != vehicle.Confirmed {
					giveUp()
				}
				return nil
			})
			order := raiseLimit()
			expect.Equal(t, w.Control(ctx, cars[0], order).Outcome, c.want)

			r.restart()
			w, cars = r.workflow()
			expect.Equal(t, w.Recall(order.ID).Outcome, c.recalls)
			expect.Equal(t, w.Recall(ipc.NewID()).Outcome, vehicle.NotDispatched)
			order.Args["percent"] = "96"
			expect.Equal(t, w.Control(t.Context(), cars[0], order).Outcome, vehicle.Unknown)
			expect.Equal(t, r.sim.Posts(), 1)
		})
	}
}

func TestWhatStopsAWorkflowsControl(t *testing.T) {
	errMoved := errors.New("the drive has moved")
	for code, lastCheck := range map[string]func(*rig) error{
		"its own check": func(*rig) error { return refusal.Uncertain.Wrap(errMoved) },
		"the pause":     func(r *rig) error { return r.core.Pause.Set(true) },
		"a deny rule": func(r *rig) error {
			r.addRule(approval.Rule{Verdict: approval.Deny, Control: "set_charge_limit"})
			return nil
		},
	} {
		t.Run(code, func(t *testing.T) {
			r := newRig(t, nonArchived)
			w, cars := r.workflow()
			r.sim.Edit(red, func(car *simulator.Car) { car.ChargeLimit = 70 })
			order := raiseLimit()
			order.LastCheck = func(car vehicle.Car) error {
				expect.Says(t, car.State, `"charge_limit_soc":70`)
				return lastCheck(r)
			}
			result := w.Control(t.Context(), cars[0], order)
			expect.Equal(t, result.Outcome, vehicle.NotDispatched)
			expect.Equal(t, errors.Is(result.Cause, errMoved), code == "its own check")
			expect.Equal(t, w.Recall(order.ID).Outcome, vehicle.NotDispatched)
			expect.Equal(t, r.sim.Posts(), 0)
		})
	}
}

func (r *rig) forgetRows() {
	expect.OK(r.t, r.core.DB.Write(func(tx *state.Tx) error { return expect.ErrorOf(tx.Exec("DELETE FROM controls")) }))
}

func TestAGroupsControlIsToldFromAWorkflows(t *testing.T) {
	r := newRig(t, explicit)
	w, cars := r.workflow()
	lastSet := func(vin string) time.Time {
		last, err := w.LastByGroup(vin, "set_charge_limit")
		expect.OK(t, err)
		return last
	}
	order := raiseLimit()
	expect.Equal(t, w.Control(t.Context(), cars[0], order).Outcome, vehicle.Confirmed)
	expect.Says(t, fmt.Sprintf("%+v", r.events()), "By:workflow charging")
	r.succeeds(control("owner", "lock"))
	r.forgetRows()
	expect.Equal(t, w.Recall(order.ID).Outcome, vehicle.Unknown) // a missing row proves nothing
	r.restart()                                                  // the event log restores the rows
	w, _ = r.workflow()
	expect.Equal(t, lastSet(red).IsZero(), true)

	before, manual := time.Now(), control("owner", "set_charge_limit")
	manual.Query = map[string]string{"percent": "60"}
	r.succeeds(manual)
	expect.Equal(t, lastSet(red).After(before), true)
	expect.Equal(t, lastSet(simulator.AsleepVIN).IsZero(), true)
}
