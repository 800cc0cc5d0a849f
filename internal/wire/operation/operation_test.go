package operation_test

import (
	"bytes"
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

const vin = "5YJ3E1EA7KF000001"

// parse takes a request as "METHOD /path?query body", with V for the VIN.
func parse(line string) (*operation.Call, error) {
	method, rest, _ := strings.Cut(strings.Replace(line, "/V/", "/"+vin+"/", 1), " ")
	target, body, _ := strings.Cut(rest, " ")
	path, rawQuery, _ := strings.Cut(target, "?")
	values, _ := url.ParseQuery(rawQuery)
	query := map[string]string{}
	for name := range values {
		query[name] = values.Get(name)
	}
	return operation.Parse(method, path, query, body)
}

const waits = "max_attempts=3&wait_for_completion=true"

// allowed has requests as the existing client words them, each operation that is
// for owners, and the least role that may make each.
var allowed = map[string]operation.Role{
	"GET /vehicles":                      operation.Read,
	"GET /V/status":                      operation.Read,
	"GET /V/state":                       operation.Read,
	"GET /V/battery":                     operation.Read,
	"GET /V/tire_pressure":               operation.Read,
	"GET /V/firmware_alerts":             operation.Read,
	"GET /V/consumption_since_charge":    operation.Read,
	"GET /V/last_idle_state":             operation.Read,
	"GET /V/battery_health?from=1":       operation.Read,
	"GET /V/drives?from=0&to=4102444800": operation.Read,
	"GET /V/states?condense=false&from=1&interval=120&to=2":                    operation.Read,
	"GET /V/drives?tag=Business":                                               operation.Owner,
	"GET /V/charges?distance_format=km&limit=5":                                operation.Read,
	"GET /V/idles?limit=10000":                                                 operation.Read,
	"GET /V/tire_pressure?pressure_format=psi":                                 operation.Read,
	"GET /V/weather":                                                           operation.Owner,
	"POST /V/command/trigger_homelink?max_attempts=1&wait_for_completion=true": operation.Owner,
	"POST /V/command/add_precondition_schedule?days_of_week=All&enabled=true&lat=-33.9&lon=-0.1&max_attempts=3&precondition_time=0&wait_for_completion=true":                                    operation.Owner,
	"POST /V/command/add_charge_schedule?days_of_week=Monday%2CSunday&enabled=true&end_enabled=false&lat=90&lon=180&max_attempts=3&start_enabled=true&start_time=1439&wait_for_completion=true": operation.Owner,
	"GET /V/location": operation.Owner,
	"GET /V/drivers":  operation.Owner,

	"POST /V/command/lock?" + waits:           operation.Control,
	"POST /V/command/unlock?" + waits:         operation.Control,
	"POST /V/command/flash?" + waits:          operation.Control,
	"POST /V/command/start_climate?" + waits:  operation.Control,
	"POST /V/command/stop_climate?" + waits:   operation.Control,
	"POST /V/command/start_charging?" + waits: operation.Control,
	"POST /V/command/stop_charging?" + waits:  operation.Control,
	"POST /V/command/set_temperatures?max_attempts=1&temperature=21.25&wait_for_completion=true":                operation.Control,
	"POST /V/command/set_charge_limit?max_attempts=2&percent=100&wait_for_completion=true":                      operation.Control,
	"POST /V/command/share?locale=de-DE&max_attempts=3&value=A+%26access_token%3Dx%23&wait_for_completion=true": operation.Control,
	`POST /V/drives/set_tag {"drives":"1,2","tag":"Work"}`:                                                      operation.Control,
	`POST /V/drives/set_tag {"drives":"1"}`:                                                                     operation.Control,
}

func TestEveryOperationGoesOutAsItCameIn(t *testing.T) {
	covered := map[string]bool{}
	for line, role := range allowed {
		call, err := parse(line)
		expect.OK(t, err)
		sent := call.Op.Method + " " + strings.Replace(call.Target(), vin, "V", 1) + " " + string(call.BodyJSON())
		expect.Equal(t, strings.TrimSpace(sent), line)
		expect.Equal(t, call.Role(), role)
		covered[call.Op.Name] = true
	}
	for _, op := range operation.All {
		expect.Equal(t, covered[op.Name] || !op.AllowedByDefault() && op.Role < operation.Owner, true)
	}
}

var refused = []string{
	"POST /V/wake", "GET /V/wake", "GET /V/command/unlock", "POST /V/state", "get /V/state", "DELETE /vehicles",
	"GET /battery_health", "GET /{vin}/state", "GET /V/state/", "GET //V/state", "GET /V/../V/state", "GET " + vin + "/state",
	"GET /5YJ3E1EA7KF00000I/state", "GET /5yj3e1ea7kf000001/state", "GET https://elsewhere.test/V/state", "GET /api/1/vehicles",
	"GET /V/state?use_cache=false", "GET /V/state?access_token=x", "GET /vehicles?only_active=true", "GET /V/state {}",
	"GET /V/drives?origin_latitude=1", "GET /V/drives?from=-1", "GET /V/drives?from=1e3", "GET /V/drives?to=", "GET /V/states?condense=true",
	"POST /V/command/lock?max_attempts=0", "POST /V/command/lock?max_attempts=4", "POST /V/command/lock?max_attempts=01",
	"POST /V/command/lock?wait_for_completion=false", "POST /V/command/lock?retry_duration=90", "POST /V/command/lock {}",
	"POST /V/command/set_temperatures", "POST /V/command/set_temperatures?temperature=14.99", "POST /V/command/set_temperatures?temperature=28.01",
	"POST /V/command/set_temperatures?temperature=NaN", "POST /V/command/set_temperatures?temperature=0x15",
	"POST /V/command/set_charge_limit?percent=49", "POST /V/command/set_charge_limit?percent=101", "POST /V/command/set_charge_limit?percent=80.0",
	"POST /V/command/share?value=", "POST /V/command/share?value=+a", "POST /V/command/share?value=a%0Db", "POST /V/command/share?value=a%7F",
	"POST /V/command/share?value=%FF", "POST /V/command/share?value=a&locale=en_US", "POST /V/command/share?value=" + strings.Repeat("é", 501),
	"POST /V/drives/set_tag", "POST /V/drives/set_tag?drives=1", `POST /V/drives/set_tag {"drives":"1,"}`, `POST /V/drives/set_tag {"drives":1}`,
	`POST /V/drives/set_tag {"drives":"1","tag":null}`, `POST /V/drives/set_tag {"drives":"1","drives":"2"}`, `POST /V/drives/set_tag {"drives":"1","x":"y"}`,
	"GET /V/drives?from=-0", "GET /V/drives?limit=0", "GET /V/charges?distance_format=KM", "GET /V/charges?origin_latitude=1",
	"GET /V/charges?superchargers_only=true", "GET /V/idles?format=csv", "GET /vehicles?alias=Red",
	"POST /V/command/set_bioweapon_mode?on=1", "POST /V/command/set_seat_heat?seat=driver&level=1", "POST /V/command/set_cop_temp?cop_temp=0",
	"POST /V/command/set_climate_keeper_mode?mode=4", "POST /V/command/set_scheduled_charging?enable=true&time=1440",
	"POST /V/command/add_precondition_schedule?days_of_week=All&enabled=true&lat=-90.1&lon=0&precondition_time=0",
	"POST /V/command/add_precondition_schedule?days_of_week=All,Monday&enabled=true&lat=0&lon=0&precondition_time=0",
	"POST /V/command/add_charge_schedule?days_of_week=All&enabled=true&lat=0&lon=0&start_enabled=true&end_enabled=false",
}

func TestWhatMustNeverExistDoesNot(t *testing.T) {
	for route := range strings.FieldsSeq(`wake command/wake command/remote_start state?use_cache=false state?use_cache=true
		command/enable_speed_limit?pin=1234 command/disable_speed_limit?pin=1234 command/clear_speed_limit_pin?pin=1234
		command/set_speed_limit?mph=70&pin=1234 command/set_pin_to_drive command/reset_pin_to_drive_pin
		command/enable_valet command/disable_valet command/enable_guest command/disable_guest
		drivers/1/delete invitations invitations/1/revoke roles plate fleet_telemetry_config`) {
		for _, method := range []string{"GET", "POST", "DELETE"} {
			if _, err := parse(method + " /V/" + route); err == nil {
				t.Errorf("allowed: %s %s", method, route)
			}
		}
	}
}

func TestAToggleIsTriedOnlyOnce(t *testing.T) {
	for _, name := range []string{"activate_rear_trunk", "open_charge_port", "trigger_homelink"} {
		call, err := operation.Find(name).Call(vin, nil)
		expect.OK(t, err)
		expect.Says(t, call.Target(), "max_attempts=1&")
		_, err = operation.Find(name).Call(vin, map[string]string{"max_attempts": "2"})
		expect.Says(t, err, "max_attempts must be 1")
	}
}

func TestTessieIsNeverSentAnAlias(t *testing.T) {
	call, err := parse("GET /V/drives?alias=Red&limit=1")
	expect.OK(t, err)
	expect.Equal(t, call.Target(), "/"+vin+"/drives?limit=1")
	expect.Equal(t, call.QueryAsAsked(), map[string]string{"alias": "Red", "limit": "1"})
}

func TestAllElseIsRefused(t *testing.T) {
	for _, line := range refused {
		if _, err := parse(line); err == nil {
			t.Errorf("allowed: %s", line)
		}
	}
}

func TestARefusalNamesWhatWasAskedButNoPlace(t *testing.T) {
	const car = "/5YJ3E1EA0RF000001"
	_, err := operation.Parse("POST", car+"/command/remote_start?value=1 Home Street", nil, "")
	expect.Equal(t, err.Error(), "POST /{vin}/command/remote_start is not a supported operation")
	_, err = operation.Parse("POST", car+"/command/share/51.5,0.1", nil, "")
	expect.Equal(t, err.Error(), "POST (not shown) is not a supported operation")
	_, err = operation.Parse("POST", car+"/command/share", map[string]string{"1 Home Street": ""}, "")
	expect.Equal(t, err.Error(), "share takes no parameter (not shown) there")
}

func TestAControlAlwaysWaitsAndBoundsItsAttempts(t *testing.T) {
	call, err := operation.Find("lock").Call(vin, nil)
	expect.OK(t, err)
	expect.Equal(t, call.Target(), "/"+vin+"/command/lock?"+waits)
}

func FuzzRequest(f *testing.F) {
	for line := range allowed {
		f.Add(line)
	}
	for _, line := range refused {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		call, err := parse(line)
		if err != nil {
			return
		}
		target, err := url.ParseRequestURI(call.Target())
		expect.OK(t, err)
		expect.Equal(t, target.Path, strings.Replace(call.Op.Route, "{vin}", call.VIN, 1))
		again, err := parse(call.Op.Method + " " + call.Target() + " " + string(call.BodyJSON()))
		expect.OK(t, err)
		expect.Equal(t, again.Target(), call.Target())
	})
}

const state = `{"id":1492931520123457,"vin":"V","tokens":["T"],"backseat_token":"T","backseat_token_updated_at":1,"\u0074okens2":1,
	"new":{"\u0074okens":"T","list":[{"backseat_token":"T","kept":1}]},"display_name":{"latitude":1},"drive_state":{"latitude":1},
	"charge_state":"Main Street","climate_state":null,"vehicle_state":{"homelink_nearby":true,"locked":true,"df":[1]}}`

func TestProjection(t *testing.T) {
	for role, want := range map[operation.Role]string{
		operation.Read:    `{"vin":"V","climate_state":null,"vehicle_state":{"locked":true}}`,
		operation.Control: `{"vin":"V","climate_state":null,"vehicle_state":{"locked":true}}`,
		operation.Owner: `{"id":1492931520123457,"vin":"V","\u0074okens2":1,"new":{"list":[{"kept":1}]},"display_name":{"latitude":1},` +
			`"drive_state":{"latitude":1},"charge_state":"Main Street","climate_state":null,"vehicle_state":{"homelink_nearby":true,"locked":true,"df":[1]}}`,
	} {
		got, err := operation.State.Project(nil, []byte(state), role)
		expect.OK(t, err)
		expect.Equal(t, string(got), want)
	}
	got, err := operation.Find("drives").Project(nil, []byte(`{"results":[{"id":1,"tag":"Home"},"Main Street",{"id":2}]}`), operation.Read)
	expect.OK(t, err)
	expect.Equal(t, string(got), `{"results":[{"id":1},{"id":2}]}`)

	got, err = operation.State.Project(nil, []byte(`{"a":{"\u0074okens":1},"tokens":1,"tokens":2}`), operation.Owner)
	expect.OK(t, err)
	expect.Equal(t, string(got), `{"a":{}}`)

	for _, answer := range []string{"", "[]", `"text"`, "<html>", `{"vin":1`, `{"vin":1}{}`, "{\"vin\":\"\xff\"}"} {
		if got, err := operation.State.Project(nil, []byte(answer), operation.Owner); err == nil {
			t.Errorf("%q gave %s", answer, got)
		}
	}
}

func FuzzProjection(f *testing.F) {
	f.Add([]byte(state))
	f.Fuzz(func(t *testing.T, answer []byte) {
		for _, role := range []operation.Role{operation.Read, operation.Owner} {
			once, err := operation.State.Project(nil, answer, role)
			if err != nil {
				continue
			}
			twice, err := operation.State.Project(nil, once, role)
			if err != nil || !bytes.Equal(once, twice) || !jsontext.Value(once).IsValid(jsontext.AllowDuplicateNames(true)) {
				t.Fatalf("%s became %s and then %s: %v", answer, once, twice, err)
			}
		}
	})
}

func TestReadbackNeedsMatchingStateNoOlderThanTheDispatch(t *testing.T) {
	dated := func(section, members string) string {
		return `{"` + section + `_state":{` + members + `,"timestamp":2000000}}`
	}
	for _, c := range []struct {
		line, state string
		want        bool
	}{
		{"lock", `{"vehicle_state":{"locked":true,"timestamp":1000500}}`, true},
		{"lock", `{"vehicle_state":{"locked":true,"timestamp":1000499}}`, false},
		{"lock", `{"vehicle_state":{"locked":true},"charge_state":{"timestamp":2000000}}`, false},
		{"lock", `{"vehicle_state":{"locked":1,"timestamp":2000000}}`, false},
		{"unlock", `{"vehicle_state":{"locked":true,"timestamp":2000000}}`, false},
		{"start_charging", `{"charge_state":{"charging_state":"Starting","timestamp":2000000}}`, true},
		{"set_temperatures?temperature=21.25", `{"climate_state":{"driver_temp_setting":21.5,"timestamp":2000000}}`, true},
		{"set_charge_limit?percent=80", `{"charge_state":{"charge_limit_soc":81,"timestamp":2000000}}`, false},
		{"flash", `{}`, false},
		{"start_charging", dated("charge", `"charging_state":true`), true},
		{"start_charging", dated("charge", `"charging_state":false`), false},
		{"stop_charging", dated("charge", `"charging_state":false`), true},
		{"stop_charging", dated("charge", `"charging_state":true`), false},
		{"stop_charging", dated("charge", `"charging_state":"Complete"`), true},
		{"stop_charging", dated("charge", `"charging_state":"Disconnected"`), true},
		{"stop_charging", dated("charge", `"charging_state":"NoPower"`), true},
		{"stop_charging", dated("charge", `"charging_state":null`), false},
		{"set_temperatures?temperature=21", dated("climate", `"driver_temp_setting":20.5`), false},
		{"set_temperatures?temperature=21", dated("climate", `"driver_temp_setting":21.5`), false},
		{"set_temperatures?temperature=22.22", dated("climate", `"driver_temp_setting":22.0`), true},
		{"close_windows", dated("vehicle", `"fd_window":0,"fp_window":0,"rd_window":0,"rp_window":1`), false},
		{"vent_windows", dated("vehicle", `"fd_window":1,"fp_window":1,"rd_window":1,"rp_window":null`), false},
		{"open_charge_port", dated("charge", `"charge_port_door_open":true,"charging_state":"Stopped","charge_port_latch":"Engaged"`), false},
		{"open_charge_port", dated("charge", `"charge_port_door_open":true,"charging_state":"Disconnected","charge_port_latch":"Engaged"`), true},
		{"set_seat_heat?seat=all&level=1", dated("climate", `"seat_heater_left":1`), false},
		{"set_cabin_overheat_protection?on=true&fan_only=true", dated("climate", `"cabin_overheat_protection":"On"`), false},
		{"set_climate_keeper_mode?mode=1", dated("climate", `"climate_keeper_mode":"keep"`), true},
		{"set_scheduled_charging?enable=true&time=5", dated("charge", `"scheduled_charging_mode":"StartAt","scheduled_charging_start_time_minutes":6`), false},
	} {
		call, err := parse("POST /V/command/" + c.line)
		expect.OK(t, err)
		if got := call.ConfirmedBy([]byte(c.state), 1000.5); got != c.want {
			t.Errorf("%s with %s: %v", c.line, c.state, got)
		}
	}
}

func TestProjectionStopsPastItsLimit(t *testing.T) {
	answer := []byte(`{"hidden":[` + strings.Repeat(`"`+strings.Repeat("x", 1021)+`",`, 2050) + `0]}`)
	_, err := operation.State.Project(nil, answer, operation.Owner)
	expect.Says(t, err, operation.ErrTooLarge.Error())
	shown, err := operation.State.Project(nil, answer, operation.Read)
	expect.OK(t, err)
	expect.Equal(t, string(shown), "{}")
}
