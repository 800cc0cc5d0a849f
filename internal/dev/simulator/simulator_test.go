package simulator_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

const red = "/" + simulator.OwnedVIN

// rig calls the simulator with net/http, which shares no code with it.
type rig struct {
	*simulator.Simulator
	t      *testing.T
	client *http.Client
}

func newRig(t *testing.T) rig {
	t.Parallel()
	sim, err := simulator.Start()
	expect.OK(t, err)
	t.Cleanup(sim.Close)
	return rig{Simulator: sim, t: t, client: sim.HTTPClient()}
}

func (r rig) call(method, target, body string, wantStatus int) []byte {
	r.t.Helper()
	request, err := http.NewRequestWithContext(r.t.Context(), method, "https://api.tessie.com"+target, strings.NewReader(body))
	expect.OK(r.t, err)
	response, err := r.client.Do(request)
	expect.OK(r.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != wantStatus {
		r.t.Fatalf("%s %s: status %d, %v; want %d", method, target, response.StatusCode, err, wantStatus)
	}
	return answer
}

func get[T any](r rig, target string) (value T) {
	r.t.Helper()
	if err := json.Unmarshal(r.call("GET", target, "", 200), &value, json.MatchCaseInsensitiveNames(true)); err != nil {
		r.t.Fatalf("%s: %v", target, err)
	}
	return value
}

func unmarked(value any) (objects int) {
	switch value := value.(type) {
	case map[string]any:
		if value[simulator.MarkerField] != simulator.Marker {
			objects++
		}
		for _, member := range value {
			objects += unmarked(member)
		}
	case []any:
		for _, element := range value {
			objects += unmarked(element)
		}
	}
	return objects
}

func TestReadsAreMarkedAndLeaveACarAsleep(t *testing.T) {
	r := newRig(t)
	var all strings.Builder
	targets := []string{"/vehicles"}
	for route := range strings.FieldsSeq("status state states battery battery_health tire_pressure firmware_alerts consumption_since_charge last_idle_state location drivers drives charges idles weather") {
		targets = append(targets, "/"+simulator.AsleepVIN+"/"+route)
	}
	for _, target := range targets {
		if n := unmarked(get[any](r, target)); n > 0 {
			t.Errorf("%s has %d objects without the marker", target, n)
		}
		all.Write(r.call("GET", target, "", 200))
	}
	for _, location := range r.Locations() {
		if !strings.Contains(all.String(), location) {
			t.Errorf("%q is never served, so a search for it could not fail", location)
		}
	}
	if status := get[struct{ Status string }](r, "/"+simulator.AsleepVIN+"/status").Status; status != "asleep" || r.Effects("") != 0 {
		t.Errorf("after reads the car is %s, with %d effects", status, r.Effects(""))
	}
}

type state struct {
	ID           int64
	DisplayName  *string
	VehicleState struct {
		Locked    bool
		Timestamp int64
	}
	ClimateState struct {
		IsClimateOn       bool
		DriverTempSetting float64
	}
	ChargeState struct {
		ChargingState  string
		ChargeLimitSOC int
	}
}

func TestCommandsShowInTheStateOnEitherMethod(t *testing.T) {
	r := newRig(t)
	steps := []struct {
		command string
		shown   func(state) bool
	}{
		{"lock", func(s state) bool { return s.VehicleState.Locked }},
		{"unlock", func(s state) bool { return !s.VehicleState.Locked }},
		{"start_climate", func(s state) bool { return s.ClimateState.IsClimateOn }},
		{"stop_climate", func(s state) bool { return !s.ClimateState.IsClimateOn }},
		{"start_charging", func(s state) bool { return s.ChargeState.ChargingState == "Charging" }},
		{"stop_charging", func(s state) bool { return s.ChargeState.ChargingState == "Stopped" }},
		{"set_temperatures?temperature=21.25", func(s state) bool { return s.ClimateState.DriverTempSetting == 21.25 }},
		{"set_charge_limit?percent=55", func(s state) bool { return s.ChargeState.ChargeLimitSOC == 55 }},
	}
	for i, step := range steps {
		sent := time.Now()
		r.call([]string{"POST", "GET"}[i%2], red+"/command/"+step.command, "", 200)
		got := get[struct{ Results []struct{ LastState state } }](r, "/vehicles").Results[0].LastState
		if !step.shown(got) || time.UnixMilli(got.VehicleState.Timestamp).Before(sent) {
			t.Errorf("after %s at %d the state is %+v", step.command, sent.UnixMilli(), got)
		}
	}
	r.call("POST", red+"/command/set_temperatures?temperature=NaN", "", 400)
	r.call("POST", red+"/command/launch", "", 404)
	if r.Effects("") != 8 || r.Effects("lock") != 1 || r.Posts() != 6 {
		t.Errorf("%d effects, %d locks, %d POSTs; want 8, 1 and 6", r.Effects(""), r.Effects("lock"), r.Posts())
	}
}

func TestEffectsStayExactWhileOldRequestsAreForgotten(t *testing.T) {
	r := newRig(t)
	const sent = simulator.KeptRequests + 5
	for i := range sent {
		r.call("POST", "/"+simulator.AsleepVIN+"/command/share?value="+strconv.Itoa(i), "", 200)
	}
	kept := r.Requests()
	if first, last := kept[0].Query.Get("value"), kept[len(kept)-1].Query.Get("value"); len(kept) != simulator.KeptRequests || first != "5" || last != strconv.Itoa(sent-1) {
		t.Errorf("kept %d requests, from %s to %s", len(kept), first, last)
	}
	// On a busy machine net/http now and then gives up a connection that is still good.
	reused := r.Tunnels() >= 1 && r.Tunnels() <= sent/100
	if r.Effects("1") != 1 || r.Effects("share") != sent || r.Car(simulator.AsleepVIN).Asleep || !reused {
		t.Errorf("%d effects of one value, %d shares, %d tunnels, car %+v", r.Effects("1"), r.Effects("share"), r.Tunnels(), r.Car(simulator.AsleepVIN))
	}
}

func TestAFaultActsOnlyIfItSaysSo(t *testing.T) {
	r := newRig(t)
	for _, act := range []bool{false, true} {
		r.Intercept(simulator.Always(&simulator.Fault{Act: act, Status: 503}))
		if r.call("POST", red+"/command/lock", "", 503); r.Car(simulator.OwnedVIN).Locked != act {
			t.Errorf("with Act %v the car is %+v", act, r.Car(simulator.OwnedVIN))
		}
	}
}

func TestEditsAndNewCarsReachTheList(t *testing.T) {
	r := newRig(t)
	type list struct{ Results []struct{ LastState state } }
	get[list](r, "/vehicles")
	r.AddCars(96)
	r.Edit(simulator.OwnedVIN, func(car *simulator.Car) { car.Name = "$vin {\"\n" })
	r.Edit(simulator.SharedVIN, func(car *simulator.Car) { car.Name = "" })
	cars := get[list](r, "/vehicles").Results
	if len(cars) != 100 || *cars[0].LastState.DisplayName != "$vin {\"\n" || cars[1].LastState.DisplayName != nil {
		t.Errorf("%d cars, starting with %+v", len(cars), cars[:2])
	}
	if id := cars[0].LastState.ID; int64(float64(id)) == id {
		t.Errorf("id %d survives a float, so it cannot reveal rounding", id)
	}
	if active := get[list](r, "/vehicles?only_active=true").Results; len(active) != 99 {
		t.Errorf("%d active cars, want 99", len(active))
	}
}

func TestDrivesAreTaggedAndFiltered(t *testing.T) {
	r := newRig(t)
	r.call("POST", red+"/drives/set_tag", `{"drives":"900001,900003","tag":"work"}`, 200)
	for query, want := range map[string]int{"": 3, "tag=work": 2, "from=1704070800": 2, "from=0&to=1704067200&tag=work": 1} {
		if got := get[struct{ Results []struct{ ID int } }](r, red+"/drives?"+query).Results; len(got) != want {
			t.Errorf("drives?%s gave %v, want %d drives", query, got, want)
		}
	}
}
