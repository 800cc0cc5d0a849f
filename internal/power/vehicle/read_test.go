package vehicle_test

import (
	"os"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestEachChatSeesOnlyItsOwnRole(t *testing.T) {
	r := newRig(t, explicit)
	for _, role := range []string{"owner", "control", "read"} {
		data, err := r.Policy(t.Context(), role)
		expect.OK(t, err)
		want := `{"schema_version":1,"owner_chats":[],"control_chats":[],"read_chats":[],"vehicles":[{"vin":"` + red + `","alias":"Red","shared":false},` +
			`{"vin":"` + simulator.AsleepVIN + `","alias":"Sleepy","shared":false}],"default_vehicle":"Red","watch":{"low_battery_percent":15}}`
		expect.Equal(t, string(data), strings.Replace(want, role+`_chats":[]`, role+`_chats":["`+role+`@chat.test"]`, 1))
	}
	_, err := r.Policy(t.Context(), "stranger")
	expect.Refused(t, err, refusal.Denied)
	_, err = r.Policy(t.Context(), "nobody")
	expect.Refused(t, err, refusal.UnknownGroup)
	expect.Equal(t, r.sim.Lookups(), 0)
	expect.Equal(t, len(r.events()), 5)
}

func TestNothingIsAskedOfTessieForWhoeverMayNotAsk(t *testing.T) {
	r := newRig(t, explicit)
	tagged := get("control", "/"+red+"/drives")
	tagged.Query = map[string]string{"tag": "Home"}
	for _, request := range []vehicle.Request{
		get("stranger", "/vehicles"), get("stranger", "/"+red+"/state"), get("control", "/"+red+"/location"), get("read", "/"+red+"/drivers"),
		tagged, get("owner", "/"+simulator.SharedVIN+"/state"), control("read", "unlock"), control("stranger", "unlock"),
	} {
		r.refused(request, refusal.Denied)
	}
	r.refused(get("owner", "/"+red+"/command/unlock"), refusal.InvalidRequest)
	r.core.Settings.TessieEnabled = false
	r.restart()
	r.refused(get("owner", "/vehicles"), refusal.Disabled)
	r.refused(control("owner", "lock"), refusal.Disabled)
	_, err := r.Policy(t.Context(), "owner")
	expect.Refused(t, err, refusal.Disabled)
	expect.OK(t, os.Chmod(r.core.Stores.Tessie.Path(), 0o755))
	r.refused(get("owner", "/vehicles"), refusal.Storage)
	expect.Equal(t, r.sim.Lookups(), 0)
}

func TestEveryReadShowsEachRoleItsShare(t *testing.T) {
	r := newRig(t, explicit)
	var toOwner string
	for _, op := range operation.All {
		for _, role := range []operation.Role{operation.Read, operation.Control, operation.Owner} {
			if op.IsControl() {
				continue
			}
			request := get(role.String(), strings.Replace(op.Route, "{vin}", simulator.AsleepVIN, 1))
			if role < op.Role {
				r.refused(request, refusal.Denied)
				continue
			}
			reply := r.succeeds(request)
			data := string(reply.Data)
			hidden := append(r.sim.Secrets(), simulator.SharedVIN, simulator.ArchivedVIN)
			if role == operation.Owner {
				toOwner += data
			} else {
				hidden = append(append(hidden, r.sim.Locations()...), simulator.Marker, "homelink", "utc_offset", "active_route", "media_",
					"pack_current", "pack_voltage", "supercharger", "cost", "charge_current", "scheduled_", `"odometer"`, "outside")
			}
			for _, text := range hidden {
				if strings.Contains(data, text) {
					t.Errorf("%s shows %s %q", op.Name, role, text)
				}
			}
			if reply.Status != 200 || reply.DispatchedAt != nil || len(data) < len(`{"status":"asleep"}`) {
				t.Errorf("%s gives %s %d %s", op.Name, role, reply.Status, data)
			}
		}
	}
	expect.Says(t, toOwner, simulator.Marker, r.sim.Locations()[0])
	expect.Equal(t, r.sim.Car(simulator.AsleepVIN).Asleep, true)
}

func TestTheStateComesFromTheListUnlessThatLacksASection(t *testing.T) {
	r := newRig(t, explicit)
	for _, role := range []string{"owner", "read"} {
		r.sim.Intercept(nil)
		before := len(r.sim.Requests())
		fromList := r.succeeds(get(role, "/"+red+"/state"))
		expect.Equal(t, len(r.sim.Requests())-before, 1)

		r.sim.InterceptPath("/vehicles", simulator.Always(&simulator.Fault{
			Body: `{"results":[{"vin":"` + red + `","is_active":true,"last_state":{"access_type":"OWNER","charge_state":{}}}]}`,
		}))
		expect.Equal(t, r.succeeds(get(role, "/"+red+"/state")), fromList)
		expect.Equal(t, len(r.sim.Requests())-before, 3)
	}
}

func TestOnlyAdmittedVehiclesAreOffered(t *testing.T) {
	r := newRig(t, explicit)
	r.sim.Edit(simulator.AsleepVIN, func(c *simulator.Car) { c.Active = false })
	names := get("read", "/vehicles")
	names.Query = map[string]string{"view": "names"}
	expect.Says(t, r.succeeds(names).Data, `"read_chats":["read@chat.test"],"vehicles":[{"vin":"`+red+`","alias":"Red","shared":false}],`)
	expect.Equal(t, len(r.sim.Requests()[0].Query), 0)
}

func TestTheFleetFollowsTheAccountWithNoPolicyEdit(t *testing.T) {
	r := newRig(t, nonArchived)
	shown := func() string {
		data, err := r.Policy(t.Context(), "read")
		expect.OK(t, err)
		return string(data)
	}
	expect.Says(t, shown(), `"alias":"Blue","shared":true`, `"alias":"Red","shared":false`)
	r.refused(get("owner", "/"+simulator.ArchivedVIN+"/state"), refusal.Denied)

	r.sim.Edit(simulator.ArchivedVIN, func(c *simulator.Car) { c.Active = true })
	r.sim.Edit(red, func(c *simulator.Car) { c.Active = false })
	r.succeeds(get("owner", "/"+simulator.ArchivedVIN+"/state"))
	r.refused(get("owner", "/"+red+"/state"), refusal.Denied)
	r.refused(control("owner", "lock"), refusal.Denied)
	expect.Equal(t, strings.Contains(shown(), red), false)
	for _, request := range r.sim.Requests() {
		expect.Equal(t, strings.Contains(request.Path, red), false)
	}
}

func TestAMistakeInThePolicyIsNamedAndNeedsNoRestart(t *testing.T) {
	r := newRig(t, explicit)
	request := get("read", "/vehicles")
	r.succeeds(request)
	r.install(strings.Replace(explicit, "read_chats", "reed_chats", 1))
	r.refused(request, refusal.Policy)
	expect.Says(t, r.events()[1].Reason, `unknown key "reed_chats"`)
	r.install(strings.Replace(explicit, ":2,", ":9,", 1))
	r.refused(request, refusal.PolicyVersion)
	r.install(explicit + strings.Repeat(" ", 1<<20))
	r.refused(request, refusal.Policy)
	r.install(explicit)
	r.succeeds(request)

	path := r.core.Stores.Tessie.Join("policy.json")
	expect.OK(t, os.Chmod(path, 0o644))
	r.refused(request, refusal.Policy)
	expect.OK(t, os.Remove(path))
	r.refused(request, refusal.Policy)
}

func TestWhatGoesWrongAtTessieOrTheGatewayIsToldApart(t *testing.T) {
	r := newRig(t, explicit)
	battery, failed := get("owner", "/"+red+"/battery"), &simulator.Fault{Status: 408, Body: `{"error":"detail"}`}
	r.sim.InterceptPath("/battery", simulator.Always(failed))
	expect.Equal(t, r.succeeds(battery), vehicle.Reply{Status: 408, Data: []byte("null")})
	r.sim.InterceptPath("/vehicles", simulator.Always(failed))
	expect.Equal(t, r.succeeds(get("owner", "/vehicles")), vehicle.Reply{Status: 408, Data: []byte("null")})
	r.refused(battery, refusal.Provider)
	r.refused(control("owner", "lock"), refusal.Provider)

	for fault, code := range map[*simulator.Fault]refusal.Code{
		simulator.GatewayAnswer(403, "blocked_by_policy"):    refusal.Gateway,
		simulator.RateLimited():                              refusal.Gateway,
		{Body: "<html>"}:                                     refusal.Provider,
		{Status: 799}:                                        refusal.Gateway,
		{Body: `{"a":"` + strings.Repeat("a", 2<<20) + `"}`}: refusal.ReplyTooLarge,
	} {
		r.sim.InterceptPath("/battery", simulator.Always(fault))
		r.refused(battery, code)
	}
	r.core.Settings.OneCLI.URL = ""
	r.restart()
	r.refused(battery, refusal.Gateway)
}

func TestNoAnswerLeavesUnrecorded(t *testing.T) {
	r := newRig(t, explicit)
	expect.OK(t, r.core.Stores.Authority.Remove("events-000000000001.jsonl"))
	r.refused(control("owner", "lock"), refusal.Storage)
	r.refused(get("owner", "/"+red+"/location"), refusal.Storage)
	expect.Equal(t, r.sim.Posts()+len(r.journalFiles()), 0)
}

func TestALargeFleetIsReadAfreshIntoReusedMemory(t *testing.T) {
	r := newRig(t, nonArchived)
	r.sim.AddCars(20)
	for _, name := range []string{"Aaa", "Bbb", "Ccc", "Aaa"} {
		r.sim.Edit(red, func(c *simulator.Car) { c.Name = name })
		for range 3 {
			data, err := r.Policy(t.Context(), "read")
			expect.OK(t, err)
			expect.Says(t, data, `"alias":"`+name+`"`)
		}
	}
}
