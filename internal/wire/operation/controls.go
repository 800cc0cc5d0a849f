package operation

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
)

// The sections of the car's state.
const (
	vehicleState = "vehicle_state"
	climateState = "climate_state"
	chargeState  = "charge_state"
)

// controls leaves out, for good, whatever lets someone drive the car, changes who
// may, or blinds Tessie: remote start, PINs, valet and guest mode, drivers,
// invitations, the plate and telemetry. Nor is there a wake.
var controls = []*Operation{
	command("lock", "Lock the doors", shows(vehicleState, is("locked", "true"))),
	command("unlock", "Unlock the doors", shows(vehicleState, is("locked", "false"))),
	command("activate_front_trunk", "Open the front trunk", shows(vehicleState, isOpen("ft"))),
	command("activate_rear_trunk", "Open the rear trunk, or close it if it is open and powered", nil).toggling(),
	command("open_tonneau", "Open the cover of the truck bed", nil),
	command("close_tonneau", "Close the cover of the truck bed", nil),
	command("vent_windows", "Open all windows a little", shows(vehicleState,
		isOpen("fd_window"), isOpen("fp_window"), isOpen("rd_window"), isOpen("rp_window"))),
	command("close_windows", "Close all windows", shows(vehicleState,
		is("fd_window", "0"), is("fp_window", "0"), is("rd_window", "0"), is("rp_window", "0"))),
	command("vent_sunroof", "Open the sunroof a little", shows(vehicleState, is("sun_roof_state", `"vent"`))),
	command("close_sunroof", "Close the sunroof", shows(vehicleState, is("sun_roof_state", `"closed"`))),

	command("start_climate", "Start heating or cooling", shows(climateState, is("is_climate_on", "true"))),
	command("stop_climate", "Stop heating or cooling", shows(climateState, is("is_climate_on", "false"))),
	command("set_temperatures", "Set the cabin temperature", &Readback{climateState, cabinTemperature},
		Param{Name: "temperature", Help: "degrees Celsius", Kind: Number, Min: 15, Max: 28, Required: true}),
	command("set_seat_heat", "Heat a seat", seatLevel(seatHeaters), seat, level),
	command("set_seat_cool", "Cool a seat", seatLevel(seatFans), seat, level),
	command("start_max_defrost", "Start defrosting", shows(climateState, is("defrost_mode", "2"))),
	command("stop_max_defrost", "Stop defrosting", shows(climateState, is("defrost_mode", "0", "1"))),
	command("start_steering_wheel_heater", "Heat the steering wheel",
		shows(climateState, is("steering_wheel_heater", "true"))),
	command("stop_steering_wheel_heater", "Stop heating the steering wheel",
		shows(climateState, is("steering_wheel_heater", "false"))),
	command("set_cabin_overheat_protection", "Turn Cabin Overheat Protection on or off",
		&Readback{climateState, overheatProtection}, on, flag("fan_only", "cool with the fan alone")),
	command("set_cop_temp", "Set where Cabin Overheat Protection starts",
		numbered("cop_activation_temperature", "cop_temp",
			nil, []string{`"Low"`}, []string{`"Medium"`}, []string{`"High"`}),
		whole("cop_temp", "1 low, 2 medium, 3 high", 1, 3)),
	command("set_bioweapon_mode", "Turn Bioweapon Defense Mode on or off",
		showsArg(climateState, "bioweapon_mode", "on"), on),
	command("set_climate_keeper_mode", "Keep the climate running while parked, or stop that",
		numbered("climate_keeper_mode", "mode",
			[]string{`"off"`}, []string{`"on"`, `"keep"`}, []string{`"dog"`}, []string{`"camp"`}),
		whole("mode", "0 off, 1 keep, 2 dog, 3 camp", 0, 3)),

	// Tessie has been seen to give charging_state as a Boolean.
	command("start_charging", "Start charging",
		shows(chargeState, is("charging_state", `"Charging"`, `"Starting"`, "true"))),
	command("stop_charging", "Stop charging",
		shows(chargeState, is("charging_state", `"Stopped"`, `"Complete"`, `"Disconnected"`, `"NoPower"`, "false"))),
	command("set_charge_limit", "Set the charge limit", showsArg(chargeState, "charge_limit_soc", "percent"),
		whole("percent", "the limit, in percent", 50, 100)),
	command("set_charging_amps", "Set the charging current", showsArg(chargeState, "charge_current_request", "amps"),
		whole("amps", "amperes", 1, 80)),
	command("open_charge_port", "Open the charge port, or unlock the cable if one is in", shows(chargeState,
		is("charge_port_door_open", "true"),
		either(is("charging_state", `"Disconnected"`), is("charge_port_latch", `"Disengaged"`)))).toggling(),
	command("close_charge_port", "Close the charge port", shows(chargeState, is("charge_port_door_open", "false"))),

	command("set_scheduled_charging", "Charge daily from a time, before firmware 2024.26",
		&Readback{chargeState, scheduledCharging}, enable, minutes("time").required()),
	command("set_scheduled_departure", "Be ready daily by a time, before firmware 2024.26",
		&Readback{chargeState, scheduledDeparture}, enable, minutes("departure_time").required(),
		flag("preconditioning_enabled", "heat or cool the cabin"),
		flag("preconditioning_weekdays_only", "not at weekends"),
		flag("off_peak_charging_enabled", "charge off-peak"),
		flag("off_peak_charging_weekdays_only", "not at weekends"),
		minutes("end_off_peak_time")),
	command("add_charge_schedule", "Add or change a charging schedule for a place", nil,
		daysOfWeek, enabled, latitude, longitude,
		flag("start_enabled", "start at start_time").required(), minutes("start_time").requiredBy("start_enabled"),
		flag("end_enabled", "stop at end_time").required(), minutes("end_time").requiredBy("end_enabled"),
		oneTime, scheduleID).forOwners(),
	command("remove_charge_schedule", "Remove a charging schedule", nil, scheduleID.required()),
	command("add_precondition_schedule", "Add or change a schedule that readies the cabin at a place", nil,
		daysOfWeek, enabled, latitude, longitude, minutes("precondition_time").required(),
		oneTime, scheduleID).forOwners(),
	command("remove_precondition_schedule", "Remove a schedule that readies the cabin", nil, scheduleID.required()),

	command("flash", "Flash the lights", nil),
	command("honk", "Sound the horn", nil),
	command("remote_boombox", "Play a fart sound outside the car", nil),
	// Whether it works tells whether the car is at its garage.
	command("trigger_homelink", "Open or close the garage door", nil).toggling().forOwners(),
	command("enable_sentry", "Turn Sentry Mode on", shows(vehicleState, is("sentry_mode", "true"))),
	command("disable_sentry", "Turn Sentry Mode off", shows(vehicleState, is("sentry_mode", "false"))),
	command("enable_low_power_mode", "Turn Low Power Mode on", nil),
	command("disable_low_power_mode", "Turn Low Power Mode off", nil),
	command("enable_keep_accessory_power_mode", "Keep the outlets powered while parked", nil),
	command("disable_keep_accessory_power_mode", "Stop powering the outlets while parked", nil),
	command("set_speed_limit", "Set the speed that Speed Limit Mode allows",
		showsArg(vehicleState, "speed_limit_mode.current_limit_mph", "mph"), whole("mph", "miles an hour", 50, 120)),
	command("schedule_software_update", "Install the waiting software update",
		shows(vehicleState, is("software_update.status", `"scheduled"`, `"installing"`)),
		whole("in_seconds", "seconds from now", 0, 7*24*60*60)),
	command("cancel_software_update", "Cancel a scheduled software update",
		shows(vehicleState, is("software_update.status", `""`, `"available"`))),

	command("share", "Send a destination to the car's navigation", nil,
		Param{Name: "value", Help: "an address or coordinates", Kind: Text, Min: 1, Max: 500, Required: true},
		Param{Name: "locale", Help: "the address's language, such as en-US", Kind: Text, Min: 5, Max: 5,
			Pattern: regexp.MustCompile(`^[a-z]{2}-[A-Z]{2}$`), Default: "en-US"}),
	{
		Name: "set_drive_tag", Help: "Tag past drives", Method: http.MethodPost, Route: "/{vin}/drives/set_tag",
		Role: Control,
		Params: []Param{
			{Name: "drives", Help: "drive ids joined by commas", Kind: Text, Min: 1, Max: 65536,
				Pattern: regexp.MustCompile(`^[0-9]+(,[0-9]+)*$`), Required: true, InBody: true},
			{Name: "tag", Help: "the tag", Kind: Text, Min: 1, Max: 64, InBody: true},
		},
	},
}

const weekday = `(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day`

var (
	on      = flag("on", "on or off").required()
	enable  = flag("enable", "on or off").required()
	enabled = flag("enabled", "whether the schedule is in use").required()
	oneTime = flag("one_time", "use the schedule only once")

	level = whole("level", "0 off, 3 highest", 0, 3)
	seat  = Param{Name: "seat", Help: "the seat", Kind: Choice, Required: true, Choices: []string{
		"front_left", "front_right", "rear_left", "rear_center", "rear_right", "third_row_left", "third_row_right",
		"all",
	}}

	scheduleID = Param{Name: "id", Help: "an existing schedule's id", Kind: Integer, Max: 1<<53 - 1}
	latitude   = Param{Name: "lat", Help: "degrees north", Kind: Number, Min: -90, Max: 90, Required: true}
	longitude  = Param{Name: "lon", Help: "degrees east", Kind: Number, Min: -180, Max: 180, Required: true}
	daysOfWeek = Param{
		Name: "days_of_week", Help: "All, Weekdays, or days such as Monday,Friday", Kind: Text, Min: 3, Max: 56,
		Pattern: regexp.MustCompile(`^(All|Weekdays|` + weekday + `(,` + weekday + `)*)$`), Required: true,
	}
)

func flag(name, help string) Param { return Param{Name: name, Help: help, Kind: Boolean} }

func whole(name, help string, least, most float64) Param {
	return Param{Name: name, Help: help, Kind: Integer, Min: least, Max: most, Required: true}
}

func minutes(name string) Param {
	return Param{Name: name, Help: "minutes after midnight where the car is", Kind: Integer, Max: 24*60 - 1}
}

func (p Param) required() Param {
	p.Required = true
	return p
}

func (p Param) requiredBy(flag string) Param {
	p.RequiredBy = flag
	return p
}

func command(name, help string, readback *Readback, params ...Param) *Operation {
	return &Operation{
		Name: name, Help: help, Method: http.MethodPost, Route: "/{vin}/command/" + name,
		Role: Control, Readback: readback,
		Params: slices.Concat(params, []Param{
			{Name: "max_attempts", Help: "how often Tessie tries to reach the car",
				Kind: Integer, Min: 1, Max: 3, Default: "3"},
			{Name: "wait_for_completion", Kind: Fixed, Value: "true", Default: "true"},
		}),
	}
}

// toggling allows only one attempt, since Tessie's second could undo its first.
func (o *Operation) toggling() *Operation {
	o.Toggles = true
	*o.param("max_attempts") = Param{Name: "max_attempts", Kind: Fixed, Value: "1", Default: "1"}
	return o
}

func (o *Operation) forOwners() *Operation {
	o.Role = Owner
	return o
}

// cabinTemperature allows for a car that rounds to half a degree Celsius or a
// whole one Fahrenheit, and not for one that stayed a step away.
func cabinTemperature(c *Call) []want {
	return []want{near("driver_temp_setting", c.Arg("temperature"), 0.28)}
}

// The fields that show each seat's level. The state has none for the others.
var (
	seatHeaters = map[string]string{
		"front_left": "seat_heater_left", "front_right": "seat_heater_right", "rear_left": "seat_heater_rear_left",
		"rear_center": "seat_heater_rear_center", "rear_right": "seat_heater_rear_right",
		"third_row_left": "seat_heater_third_row_left", "third_row_right": "seat_heater_third_row_right",
	}
	seatFans = map[string]string{"front_left": "seat_fan_front_left", "front_right": "seat_fan_front_right"}
)

func seatLevel(fields map[string]string) *Readback {
	return &Readback{climateState, func(c *Call) []want {
		if field, shown := fields[c.Arg("seat")]; shown {
			return []want{near(field, c.Arg("level"), 0)}
		}
		return nil
	}}
}

// numbered expects a field of the climate to spell the number that a parameter
// has. spellings has the JSON literals for 0, 1 and so on.
func numbered(field, param string, spellings ...[]string) *Readback {
	return &Readback{climateState, func(c *Call) []want {
		n, _ := strconv.Atoi(c.Arg(param)) // the parameter's bounds are checked
		return []want{is(field, spellings[n]...)}
	}}
}

func overheatProtection(c *Call) []want {
	mode := `"On"`
	if !c.isSet("on") {
		mode = `"Off"`
	} else if c.isSet("fan_only") {
		mode = `"FanOnly"`
	}
	return []want{is("cabin_overheat_protection", mode)}
}

const scheduleMode = "scheduled_charging_mode"

func scheduledCharging(c *Call) []want {
	if !c.isSet("enable") {
		return []want{is(scheduleMode, `"Off"`, `"DepartBy"`)}
	}
	return []want{is(scheduleMode, `"StartAt"`), near("scheduled_charging_start_time_minutes", c.Arg("time"), 0)}
}

func scheduledDeparture(c *Call) []want {
	if !c.isSet("enable") {
		return []want{is(scheduleMode, `"Off"`, `"StartAt"`)}
	}
	wants := []want{
		is(scheduleMode, `"DepartBy"`),
		near("scheduled_departure_time_minutes", c.Arg("departure_time"), 0),
	}
	for _, feature := range []string{"preconditioning", "off_peak_charging"} {
		isOn := c.isSet(feature + "_enabled")
		wants = append(wants, is(feature+"_enabled", strconv.FormatBool(isOn)))
		if isOn && c.isSet(feature+"_weekdays_only") {
			wants = append(wants, is(feature+"_times", `"weekdays"`))
		} else if isOn {
			wants = append(wants, is(feature+"_times", `"all_week"`))
		}
	}
	if end := c.Arg("end_off_peak_time"); end != "" && c.isSet("off_peak_charging_enabled") {
		wants = append(wants, near("off_peak_hours_end_time", end, 0))
	}
	return wants
}
