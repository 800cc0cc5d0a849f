package simulator

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// plainCommands take no parameter, and set these fields of the state. Some are
// here only so that a test can see that the product never sends them.
var plainCommands = map[string]values{
	"activate_front_trunk": {"ft": 16},
	"vent_windows":         {"windows": 2}, "close_windows": {"windows": 0},
	"vent_sunroof": {"sun_roof_state": "vent"}, "close_sunroof": {"sun_roof_state": "closed"},
	"start_max_defrost": {"defrost_mode": 2}, "stop_max_defrost": {"defrost_mode": 0},
	"start_steering_wheel_heater": {"steering_wheel_heater": true},
	"stop_steering_wheel_heater":  {"steering_wheel_heater": false},
	"open_charge_port":            {"charge_port_door_open": true, "charge_port_latch": "Disengaged"},
	"close_charge_port":           {"charge_port_door_open": false},
	"enable_sentry":               {"sentry_mode": true}, "disable_sentry": {"sentry_mode": false},
	"cancel_software_update": {"update": "available"},

	"flash": nil, "honk": nil, "remote_boombox": nil, "trigger_homelink": nil,
	"open_tonneau": nil, "close_tonneau": nil,
	"enable_low_power_mode": nil, "disable_low_power_mode": nil,
	"enable_keep_accessory_power_mode": nil, "disable_keep_accessory_power_mode": nil,

	"wake": nil, "remote_start": nil, "enable_valet": nil, "disable_valet": nil,
	"enable_guest": nil, "disable_guest": nil,
}

// Arguments returns values for all that a write requires, and that change a new
// car. The place in them is one of Locations.
func Arguments(name string) map[string]string {
	const schedule = "days_of_week=Monday,Friday&enabled=true&lat=" + latitude + "&lon=" + longitude
	query, _ := url.ParseQuery(map[string]string{
		"set_temperatures": "temperature=21.5", "set_charge_limit": "percent=70", "share": "value=Berlin",
		"set_drive_tag": "tag=work&drives=" + strconv.Itoa(FirstDriveID),
		"set_seat_heat": "seat=rear_left&level=2", "set_seat_cool": "seat=front_right&level=1",
		"set_cabin_overheat_protection": "on=true", "set_cop_temp": "cop_temp=3", "set_bioweapon_mode": "on=true",
		"set_climate_keeper_mode": "mode=2", "set_charging_amps": "amps=16", "set_speed_limit": "mph=70",
		"schedule_software_update": "in_seconds=600", "set_scheduled_charging": "enable=true&time=90",
		"set_scheduled_departure": "enable=true&departure_time=450" +
			"&off_peak_charging_enabled=true&end_off_peak_time=300",
		"add_charge_schedule":    schedule + "&start_enabled=true&start_time=60&end_enabled=false",
		"remove_charge_schedule": "id=1704067200", "remove_precondition_schedule": "id=1704067200",
		"add_precondition_schedule": schedule + "&precondition_time=450",
	}[name])
	arguments := map[string]string{}
	for name := range query {
		arguments[name] = query.Get(name)
	}
	return arguments
}

// parameters reads a command's query, and remembers whether anything was amiss.
type parameters struct {
	url.Values
	invalid bool
}

func (p *parameters) number(name string, least, most float64) float64 {
	n, err := strconv.ParseFloat(p.Get(name), 64)
	if inRange := n >= least && n <= most; err != nil || !inRange { // NaN is in no range
		p.invalid = true
		return least
	}
	return n
}

func (p *parameters) whole(name string, least, most int) int {
	n := p.number(name, float64(least), float64(most))
	p.invalid = p.invalid || n != float64(int(n))
	return int(n)
}

func (p *parameters) minutes(name string) int { return p.whole(name, 0, 24*60-1) }

func (p *parameters) flag(name string) bool {
	p.invalid = p.invalid || p.Get(name) != "true" && p.Get(name) != "false"
	return p.Get(name) == "true"
}

func (p *parameters) optionalFlag(name string) bool { return p.Has(name) && p.flag(name) }

func (p *parameters) text(name string) string {
	p.invalid = p.invalid || p.Get(name) == ""
	return p.Get(name)
}

func pick[T any](condition bool, ifTrue, ifFalse T) T {
	if condition {
		return ifTrue
	}
	return ifFalse
}

// command changes nothing unless its status is 200.
func (v *vehicle) command(name string, query url.Values) (status int) {
	car, p := v.Car, &parameters{Values: query}
	changed, known := plainCommands[name]
	if !known {
		changed, known = v.settingsAfter(name, p)
	}
	if !known && !car.run(name, p) {
		return http.StatusNotFound
	}
	if p.invalid {
		return http.StatusBadRequest
	}
	v.Car = car
	maps.Copy(v.settings, changed)
	v.Asleep = false
	// Rounded up, so that a timestamp in milliseconds is never before the dispatch.
	v.Updated = time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	return http.StatusOK
}

// run carries out a command that changes a field of Car, if name is one.
func (c *Car) run(name string, p *parameters) (known bool) {
	switch name {
	case "lock", "unlock":
		c.Locked = name == "lock"
	case "start_climate", "stop_climate":
		c.ClimateOn = name == "start_climate"
	case "start_charging":
		c.ChargingState = "Charging"
	case "stop_charging":
		c.ChargingState = "Stopped"
	case "set_temperatures":
		c.Temperature = p.number("temperature", 15, 28)
	case "set_charge_limit":
		c.ChargeLimit = p.whole("percent", 50, 100)
	case "share":
		c.Destination = p.text("value")
	default:
		return false
	}
	return true
}

// settingsAfter returns the settings that a command changes, if it is one for them.
func (v *vehicle) settingsAfter(name string, p *parameters) (changed values, known bool) {
	switch name {
	case "activate_rear_trunk":
		changed = values{"rt": pick(v.settings["rt"] == 0, 32, 0)}
	case "set_seat_heat", "set_seat_cool":
		changed = seatSettings(name == "set_seat_heat", p)
	case "set_cabin_overheat_protection":
		mode := pick(p.optionalFlag("fan_only"), "FanOnly", "On")
		changed = values{"cabin_overheat_protection": pick(p.flag("on"), mode, "Off")}
	case "set_cop_temp":
		changed = values{"cop_activation_temperature": []string{"Low", "Medium", "High"}[p.whole("cop_temp", 1, 3)-1]}
	case "set_bioweapon_mode":
		changed = values{"bioweapon_mode": p.flag("on")}
	case "set_climate_keeper_mode":
		changed = values{"climate_keeper_mode": []string{"off", "on", "dog", "camp"}[p.whole("mode", 0, 3)]}
	case "set_charging_amps":
		changed = values{"charge_current_request": min(p.whole("amps", 0, 80), 48)}
	case "set_speed_limit":
		changed = values{"current_limit_mph": p.whole("mph", 50, 120)}
	case "schedule_software_update":
		changed = values{"update": pick(p.whole("in_seconds", 0, 1<<31-1) == 0, "installing", "scheduled")}
	case "set_scheduled_charging":
		changed = values{
			"scheduled_charging_mode":               pick(p.flag("enable"), "StartAt", "Off"),
			"scheduled_charging_start_time_minutes": p.minutes("time"),
		}
	case "set_scheduled_departure":
		changed = departureSettings(p)
	case "add_charge_schedule", "add_precondition_schedule":
		checkSchedule(name == "add_charge_schedule", p)
	case "remove_charge_schedule", "remove_precondition_schedule":
		p.number("id", 0, 1<<63)
	default:
		return nil, false
	}
	return changed, true
}

var seats = []string{
	"front_left", "front_right", "rear_left", "rear_center", "rear_right", "third_row_left", "third_row_right",
}

func seatSettings(heat bool, p *parameters) values {
	chosen, level, changed := p.Get("seat"), p.whole("level", 0, 3), values{}
	p.invalid = p.invalid || chosen != "all" && !slices.Contains(seats, chosen)
	for _, seat := range seats {
		if chosen == seat || chosen == "all" {
			changed[pick(heat, "seat_heater_"+strings.TrimPrefix(seat, "front_"), "seat_fan_"+seat)] = level
		}
	}
	return changed
}

func departureSettings(p *parameters) values {
	changed := values{
		"scheduled_charging_mode":          pick(p.flag("enable"), "DepartBy", "Off"),
		"scheduled_departure_time_minutes": p.minutes("departure_time"),
	}
	for _, feature := range []string{"preconditioning", "off_peak_charging"} {
		changed[feature+"_enabled"] = p.optionalFlag(feature + "_enabled")
		changed[feature+"_times"] = pick(p.optionalFlag(feature+"_weekdays_only"), "weekdays", "all_week")
	}
	if p.Has("end_off_peak_time") {
		changed["off_peak_hours_end_time"] = p.minutes("end_off_peak_time")
	}
	return changed
}

// checkSchedule keeps nothing, since the cached state shows no such schedule.
func checkSchedule(forCharging bool, p *parameters) {
	p.text("days_of_week")
	p.flag("enabled")
	p.number("lat", -90, 90)
	p.number("lon", -180, 180)
	if !forCharging {
		p.minutes("precondition_time")
		return
	}
	for _, end := range []string{"start", "end"} {
		if p.flag(end + "_enabled") {
			p.minutes(end + "_time")
		}
	}
}
