package operation

import (
	"cmp"
	"net/http"
	"slices"
)

// The two reads that others build on.
var (
	Vehicles = &Operation{
		Name: "vehicles", Help: "List the vehicles with their last known state", Method: http.MethodGet,
		Route: "/vehicles", Role: Read, Visible: vehicleShape, units: stateUnits, Params: []Param{NamesOnly},
	}
	State = read("state", "Read the cached state: locks, charge, climate", stateShape).in(stateUnits)
)

// NamesOnly makes Vehicles answer as the policy request does, but with only
// the vehicles that are admitted now.
var NamesOnly = Param{Name: "view", Kind: Fixed, Value: "names"}

// All is every operation there is.
var All = slices.Concat(reads, controls)

// reads use Tessie's cache and never wake a car.
var reads = []*Operation{
	Vehicles,
	State,
	read("status", "Tell whether the car is awake or asleep", fields("status")),
	read("battery", "Read the battery's level, range and temperatures", batteryShape).
		in(Units{Distance: "mi", Temperature: "c", Energy: "kWh", Time: seconds}),
	read("battery_health", "Read the battery's capacity, now or over a period", batteryHealthShape,
		from, to, distanceFormat).in(historyUnits),
	read("tire_pressure", "Read the tire pressures", tirePressureShape, pressureFormat).
		in(Units{Pressure: "bar", Time: seconds}),
	read("firmware_alerts", "List the car's past alerts", alertsShape).in(Units{Time: seconds}),
	read("consumption_since_charge", "Read the energy used since the last charge", consumptionShape).in(historyUnits),
	read("last_idle_state", "Read the battery as it was when the car was last parked", idleShape).
		in(Units{Distance: "mi", Time: seconds}),
	read("states", "List past states", statesShape, from, to, distanceFormat, temperatureFormat,
		Param{Name: "interval", Help: "seconds between states", Kind: Integer, Min: 1, Max: 86400},
		Param{Name: "condense", Kind: Fixed, Value: "false"}).
		in(Units{Distance: "mi", Temperature: "c", Time: seconds}),
	read("drives", "List past drives", drivesShape, from, to, limit, distanceFormat, temperatureFormat,
		// A filter would let a non-owner test for a value that is hidden from it.
		Param{Name: "tag", Help: "only drives with this tag", Kind: Text, Min: 1, Max: 500, Role: Owner}).
		in(Units{Distance: "mi", Temperature: "c", Energy: "kWh", Time: seconds}),
	read("charges", "List past charges", chargesShape, from, to, limit, distanceFormat).in(historyUnits),
	read("idles", "List the times that the car stood idle, and the energy that it used", idlesShape,
		from, to, limit, distanceFormat).in(historyUnits),
	read("location", "Read where the car is", nil).forOwners(),
	read("weather", "Read the weather at the car. Tessie states no units; its example is in °C, m/s, m and hPa", nil).
		forOwners(),
	read("drivers", "List who may drive the car", nil).forOwners(),
}

const lastSecond = 253402300799 // of the year 9999

var (
	from  = Param{Name: "from", Help: "the period's start, in Unix seconds", Kind: Integer, Max: lastSecond}
	to    = Param{Name: "to", Help: "the period's end, in Unix seconds", Kind: Integer, Max: lastSecond}
	limit = Param{Name: "limit", Help: "the most results", Kind: Integer, Min: 1, Max: 10000}

	distanceFormat    = unit("distance_format", "mi", "km")
	temperatureFormat = unit("temperature_format", "c", "f")
	pressureFormat    = unit("pressure_format", "bar", "kpa", "psi")
)

func unit(name string, choices ...string) Param {
	return Param{Name: name, Help: "the unit, by default " + choices[0], Kind: Choice, Choices: choices}
}

func read(name, help string, visible Shape, params ...Param) *Operation {
	return &Operation{
		Name: name, Help: help, Method: http.MethodGet, Route: "/{vin}/" + name,
		Role: Read, Visible: visible, Params: params,
	}
}

// Units is what the numbers in a read's answer are measured in. A speed is the
// distance in an hour.
type Units struct {
	Distance    string `json:"distance,omitzero"`
	Temperature string `json:"temperature,omitzero"`
	Pressure    string `json:"pressure,omitzero"`
	Energy      string `json:"energy,omitzero"`
	Time        string `json:"timestamp,omitzero"`
}

const seconds = "Unix seconds"

var (
	// The state is in these whatever the car's display shows.
	stateUnits   = Units{Distance: "mi", Temperature: "c", Pressure: "bar", Energy: "kWh", Time: "Unix milliseconds"}
	historyUnits = Units{Distance: "mi", Energy: "kWh", Time: seconds}
)

func (o *Operation) in(units Units) *Operation {
	o.units = units
	return o
}

// Units is those that the call asked for, and otherwise Tessie's defaults.
func (c *Call) Units() Units {
	units := c.Op.units
	units.Distance = cmp.Or(c.Arg(distanceFormat.Name), units.Distance)
	units.Temperature = cmp.Or(c.Arg(temperatureFormat.Name), units.Temperature)
	units.Pressure = cmp.Or(c.Arg(pressureFormat.Name), units.Pressure)
	return units
}
