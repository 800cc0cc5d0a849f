package operation

import (
	"net/http"
	"regexp"
	"slices"
)

// The two reads that others build on.
var (
	Vehicles = &Operation{Name: "vehicles", Help: "List the vehicles with their last known state",
		Method: http.MethodGet, Route: "/vehicles", Role: Read, Visible: vehicleShape}
	State = read("state", "Read the cached state: locks, charge, climate", Read, stateShape)
)

// All is every operation there is. Reads use Tessie's cache and never wake a car.
var All = []*Operation{
	Vehicles,
	State,
	read("status", "Tell whether the car is awake or asleep", Read, fields("status")),
	read("battery", "Read the battery's level, range and temperatures", Read, batteryShape),
	read("battery_health", "Read the battery's capacity, now or over a period", Read, batteryHealthShape, from, to),
	read("tire_pressure", "Read the tire pressures, in bar", Read, tirePressureShape),
	read("firmware_alerts", "List the car's past alerts", Read, alertsShape),
	read("consumption_since_charge", "Read the energy used since the last charge", Read, consumptionShape),
	read("last_idle_state", "Read the battery as it was when the car was last parked", Read, idleShape),
	read("states", "List past states", Read, statesShape, from, to,
		Param{Name: "interval", Help: "seconds between states", Kind: Integer, Min: 1, Max: 86400},
		Param{Name: "condense", Kind: Fixed, Value: "false"}),
	read("drives", "List past drives", Read, drivesShape, from, to,
		// A filter would let a non-owner test for a value that is hidden from it.
		Param{Name: "tag", Help: "only drives with this tag", Kind: Text, Min: 1, Max: 500, Role: Owner}),
	read("location", "Read where the car is", Owner, nil),
	read("drivers", "List who may drive the car", Owner, nil),

	command("lock", "Lock the doors", oneOf("vehicle_state", "locked", "true")),
	command("unlock", "Unlock the doors", oneOf("vehicle_state", "locked", "false")),
	command("start_climate", "Start heating or cooling", oneOf("climate_state", "is_climate_on", "true")),
	command("stop_climate", "Stop heating or cooling", oneOf("climate_state", "is_climate_on", "false")),
	command("set_temperatures", "Set the cabin temperature",
		near("climate_state", "driver_temp_setting", "temperature", 0.5),
		Param{Name: "temperature", Help: "degrees Celsius", Kind: Number, Min: 15, Max: 28, Required: true}),
	command("start_charging", "Start charging", oneOf("charge_state", "charging_state", `"Charging"`, `"Starting"`)),
	command("stop_charging", "Stop charging", oneOf("charge_state", "charging_state", `"Stopped"`)),
	command("set_charge_limit", "Set the charge limit", near("charge_state", "charge_limit_soc", "percent", 0),
		Param{Name: "percent", Help: "the limit", Kind: Integer, Min: 50, Max: 100, Required: true}),
	command("flash", "Flash the lights", nil),
	command("share", "Send a destination to the car's navigation", nil,
		Param{Name: "value", Help: "an address or coordinates", Kind: Text, Min: 1, Max: 500, Required: true},
		Param{Name: "locale", Help: "the address's language, such as en-US", Kind: Text, Min: 5, Max: 5,
			Pattern: locale, Default: "en-US"}),
	{
		Name: "set_drive_tag", Help: "Tag past drives", Method: http.MethodPost, Route: "/{vin}/drives/set_tag",
		Role: Control,
		Params: []Param{
			{Name: "drives", Help: "drive ids joined by commas", Kind: Text, Min: 1, Max: 65536,
				Pattern: idList, Required: true, InBody: true},
			{Name: "tag", Help: "the tag", Kind: Text, Min: 1, Max: 64, InBody: true},
		},
	},
}

const lastSecond = 253402300799 // of the year 9999

var (
	from = Param{Name: "from", Help: "the period's start, in Unix seconds", Kind: Integer, Max: lastSecond}
	to   = Param{Name: "to", Help: "the period's end, in Unix seconds", Kind: Integer, Max: lastSecond}

	locale = regexp.MustCompile(`^[a-z]{2}-[A-Z]{2}$`)
	idList = regexp.MustCompile(`^[0-9]+(,[0-9]+)*$`)
)

func read(name, help string, role Role, visible Shape, params ...Param) *Operation {
	return &Operation{
		Name: name, Help: help, Method: http.MethodGet, Route: "/{vin}/" + name,
		Role: role, Visible: visible, Params: params,
	}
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
