package agentcmd_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

const everyActiveCar = `{"schema_version": 2, "vehicle_selection": "non_archived", "owner_chats": ["owner@chat.test"],
	"control_chats": [], "read_chats": [], "vehicles": [], "default_vehicle": null, "low_battery_percent": null}`

func TestRoundTripsToTessie(t *testing.T) {
	t.Parallel()
	routes := map[string]func(*testbed.Host) *simulator.Simulator{
		"onecli": (*testbed.Host).WithTessie, "direct": (*testbed.Host).WithDirectTessie,
	}
	for route, withTessie := range routes {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			h := testbed.New(t)
			cars := withTessie(h)
			cars.SetCars(1)
			h.Serve()
			h.AddGroup("owner", "main")
			h.Bridge()
			agent := []string{"agent", "--dir", filepath.Join(h.IPCDir, "owner")}
			tools := connect(t, h.Command("ipc-bridge", append(agent, "mcp")...))
			calls := 0
			check := func(what, want string, call func()) {
				before := len(cars.Requests())
				call()
				calls++
				var got []string
				for _, request := range cars.Requests()[before:] {
					got = append(got, path.Base(request.Path))
				}
				expect.Equal(t, what+": "+strings.Join(got, " "), what+": "+want)
			}
			for _, policy := range []string{testbed.Policy, everyActiveCar} {
				h.InstallPolicy(policy)
				for flag, arguments := range map[string]string{
					"": "{}", "--alias red": `{"alias":"red"}`, "--vin " + simulator.OwnedVIN: `{"vin":"` + simulator.OwnedVIN + `"}`,
				} {
					for words, want := range map[string]string{
						"read state": "vehicles", "read battery": "vehicles battery", "control lock": "vehicles lock vehicles",
					} {
						check(words+" "+flag, want, func() {
							result := testbed.Finish(t, h.Command("ipc-bridge", append(agent, strings.Fields(words+" "+flag)...)...))
							expect.Equal(t, fmt.Sprint(result.Code), "0")
						})
						check(words+" "+arguments, want, func() { tools.expect(false, "", strings.Replace(words, " ", "_", 1), arguments) })
					}
				}
				check("vehicles", "vehicles", func() { tools.expect(false, "Red", "list_vehicles", "{}") })
			}
			// One connection serves all, but a POST takes another if the disk stalls for a second before it.
			if tunnels := cars.Tunnels(); tunnels > 4 || cars.Lookups() > 1 {
				t.Errorf("%d calls took %d connections and %d lookups", calls, tunnels, cars.Lookups())
			}
		})
	}
}

func TestTheNewerControlsShareATool(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Run("rules", "add", "allow", "--group", "family", "--control", "set_cabin_overheat_protection", "--control", "set_charging_amps")
	c := connect(t, r.inside("family", "mcp"))
	c.expect(false, `"outcome":"confirmed","action":"set_cabin_overheat_protection","alias":"Blue"`,
		"control_vehicle", `{"action":"set_cabin_overheat_protection","alias":"blue","on":true,"fan_only":false}`)
	// Only an owner sees the current.
	c.expect(false, `"outcome":"accepted"`, "control_vehicle", `{"action":"set_charging_amps","amps":16}`)
	c.expect(false, `"outcome":"confirmed"`, "control_set_temperatures", `{"fahrenheit":72}`)
	expect.Equal(t, r.sim.Car(simulator.OwnedVIN).Temperature, 22.2)

	c.expect(true, "set_seat_heat needs level", "control_vehicle", `{"action":"set_seat_heat","seat":"all"}`)
	c.expect(true, "honk takes no parameter amps", "control_vehicle", `{"action":"honk","amps":16}`)
	c.expect(true, "invalid_request", "control_vehicle", `{"action":"remote_start"}`)
	c.expect(true, "denied", "control_vehicle", `{"action":"trigger_homelink"}`)
	expect.Equal(t, r.sim.Posts(), 3)

	honk := r.Start(r.inside("family", "control", "honk"))
	r.answer("approve")
	expect.Equal(t, honk.Exit(), success)
	expect.Equal(t, r.sim.Effects("honk"), 1)
}

func TestCommandsTakeALimitAndUnits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	drives := expect.JSON[struct {
		Units   map[string]string `json:"units"`
		Results []any             `json:"results"`
	}](t, r.expect(success, "", "work", "read drives --alias Red --limit 2 --distance-format km"))
	expect.Equal(t, len(drives.Results), 2)
	expect.Equal(t, drives.Units["distance"], "km")
	expect.Equal(t, r.sim.Requests()[1].Query.Encode(), "distance_format=km&limit=2")

	r.expect(success, "confirmed", "family", "control set_temperatures --fahrenheit 70")
	expect.Equal(t, r.sim.Car(simulator.OwnedVIN).Temperature, 21.1)
	r.expect(usage, "fahrenheit", "family", "control set_temperatures --fahrenheit 70 --temperature 21")
}

func TestTheOwnerIsToldWhyAControlFailed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	answer := func(fault *simulator.Fault) {
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			return map[string]*simulator.Fault{"POST": fault}[request.Method]
		})
	}
	doctor := func() string { return testbed.Finish(t, r.Command("authority", "doctor")).Stdout }
	answer(&simulator.Fault{Body: `{"result":false,"reason":"no cable"}`})
	r.expect(failure, "declined", "family", "control start_charging")
	id := expect.JSON[[]map[string]any](t, r.Run("journal", "list", "--json"))[0]["id"]
	expect.Says(t, r.Run("journal", "show", fmt.Sprint(id)), "no cable")
	expect.Says(t, r.Run("log"), "no cable")
	expect.Equal(t, strings.Contains(doctor(), "Virtual Key"), false)

	answer(&simulator.Fault{Status: 500})
	r.expect(unconfirmed, "status 500", "family", "control lock --settle 0s")
	expect.Says(t, doctor(), "Virtual Key")
}

func TestWithNoDefaultCarTheGrantAndTheRefusalNameTheFlag(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.WithTessie()
	h.Serve()
	h.AddGroup("family", "trusted")
	expect.OK(t, os.RemoveAll(filepath.Join(h.DataDir, "tessie-authority", "policy.json")))
	expect.Says(t, h.Run("policy", "grant", "family", "control"), "no default car", "--alias")
	h.Bridge()
	lock := h.Command("ipc-bridge", "agent", "--dir", filepath.Join(h.IPCDir, "family"), "control", "lock")
	expect.Says(t, testbed.Finish(t, lock).Stderr, "unknown_vehicle", "--alias", `"Red"`)
}
