package vehicle_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestEveryControlReachesTheCarAndShowsInItsState(t *testing.T) {
	r := newRig(t, explicit)
	state := func(role string) []byte { return r.succeeds(get(role, "/"+red+"/state")).Data }
	var hiddenFromControl []string
	for _, op := range operation.All {
		if !op.IsControl() {
			continue
		}
		call, err := op.Call(red, simulator.Arguments(op.Name))
		expect.OK(t, err)
		request := control("owner", op.Name)
		request.Path, request.Query, request.Body = call.Path(), call.Query, string(call.BodyJSON())
		lesser := request
		lesser.Folder = (op.Role - 1).String()
		r.refused(lesser, refusal.Denied)
		if !op.AllowedByDefault() {
			r.refused(impatient(request), refusal.ApprovalPending)
			r.say(approval.Once)
		}

		// In the table's order each control changes the car, so its readback must fail beforehand.
		if call.ConfirmedBy(state("owner"), 0) {
			t.Errorf("%s is confirmed before it is sent", op.Name)
		}
		reply := r.succeeds(request)
		expect.Equal(t, op.Name+string(reply.Data), op.Name+`{"result":true}`)
		if confirmed := call.ConfirmedBy(state("owner"), *reply.DispatchedAt); confirmed != (op.Readback != nil) {
			t.Errorf("%s: confirmed is %v", op.Name, confirmed)
		}
		whyNot := call.Confirm(t.Context(), *reply.DispatchedAt, 0, func() ([]byte, error) { return state("control"), nil })
		if op.Readback != nil && whyNot != nil {
			expect.Equal(t, errors.Is(whyNot, operation.ErrNoReadback), true)
			hiddenFromControl = append(hiddenFromControl, op.Name)
		}
	}
	expect.Equal(t, hiddenFromControl, []string{"set_charging_amps", "set_scheduled_charging", "set_scheduled_departure"})
	expect.Equal(t, r.sim.Effects(""), r.sim.Posts())
	logged := fmt.Sprintf("%+v", r.events())
	expect.Equal(t, slices.ContainsFunc(r.sim.Locations(), func(place string) bool { return strings.Contains(logged, place) }), false)
}

func TestAQuestionSaysWhatANumberMeans(t *testing.T) {
	r := newRig(t, explicit)
	request := control("control", "set_climate_keeper_mode")
	request.Query = map[string]string{"mode": "0"}
	r.refused(impatient(request), refusal.ApprovalPending)
	expect.Says(t, r.core.Desk.Pending()[0].Text(), "0 (0 off, 1 keep, 2 dog, 3 camp)")
}
