package simulator

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"time"
)

const (
	kmPerMile = 1.609344
	// keptHistory is how far back the garage remembers its cars' states.
	keptHistory = 72 * time.Hour
	// dailyKm is the length of each of the drives from which consumption can be measured.
	dailyKm = 20
)

// period is how a car was, from the end of the period before until some time.
type period struct {
	until time.Time
	car   Car
	life  Life
}

func (c *livingCar) remember(car Car, until time.Time) {
	c.past = slices.DeleteFunc(c.past, func(p period) bool { return until.Sub(p.until) > keptHistory })
	c.past = append(c.past, period{until, car, c.Life})
}

// read returns nil if route is not one that the garage answers.
func (c *livingCar) read(car Car, route string, query url.Values, now time.Time) []byte {
	from, _ := strconv.ParseInt(query.Get("from"), 10, 64)
	to, err := strconv.ParseInt(query.Get("to"), 10, 64)
	if err != nil || to > now.Unix() {
		to = now.Unix()
	}
	measuredAt := now.Add(-c.MeasuredAgo).Unix()
	usage := values{"miles": dailyKm / kmPerMile, "kWh": dailyKm * c.KWhPerKm}
	var rows [][]byte
	switch route {
	case "location":
		return c.location()
	case "tire_pressure":
		return fill(tiresBody, values{
			"fl": c.Tires[0], "fr": c.Tires[1], "rl": c.Tires[2], "rr": c.Tires[3], "seconds": car.Updated.Unix(),
		})
	case "consumption_since_charge":
		usage["start"], usage["all"] = measuredAt, 2*dailyKm*c.KWhPerKm
		return fill(sinceChargeBody, usage)
	case "battery_health":
		if !query.Has("from") {
			return nil
		}
		if c.CapacityKWh > 0 && measuredAt >= from && measuredAt <= to {
			rows = append(rows, fill(capacityRow, values{"seconds": measuredAt, "kWh": c.CapacityKWh}))
		}
	case "drives":
		for start := measuredAt; c.KWhPerKm > 0 && len(rows) < 7 && start >= from && start <= to; start -= 86400 {
			usage["start"], usage["end"] = start, start+1200
			rows = append(rows, fill(measuredDriveRow, usage))
		}
	case "states":
		interval, _ := strconv.ParseInt(query.Get("interval"), 10, 64)
		for at := max(from, now.Add(-keptHistory).Unix()); at <= to; at += max(interval, 60) {
			rows = append(rows, c.stateAt(car, at))
		}
	default:
		return nil
	}
	return results(rows)
}

func (c *livingCar) location() []byte {
	place := values{"address": routeAddress}
	if c.KmFromHome == 0 {
		place = values{"address": HomeAddress, "label": HomeLabel}
	}
	place["lat"], place["lng"] = PositionAt(c.KmFromHome)
	return fill(`{"latitude":$lat,"longitude":$lng,"address":$address,"saved_location":$label}`, place)
}

func (c *livingCar) stateAt(car Car, seconds int64) []byte {
	then := period{car: car, life: c.Life}
	if i := slices.IndexFunc(c.past, func(p period) bool { return p.until.Unix() > seconds }); i >= 0 {
		then = c.past[i]
	}
	row := values{
		"seconds": seconds, "state": (&vehicle{Car: then.car}).status("online"), "gear": cmp.Or(then.life.Gear, "P"),
		"charging_state": then.car.ChargingState, "battery": then.car.Battery,
	}
	row["lat"], row["lng"] = PositionAt(then.life.KmFromHome)
	return fill(stateRow, row)
}

const tiresBody = `{"front_left":2.85,"front_right":2.875,"rear_left":2.9,"rear_right":2.9,"front_left_status":$fl,
"front_right_status":$fr,"rear_left_status":$rl,"rear_right_status":$rr,"timestamp":$seconds}`

const sinceChargeBody = `{"last_charge_at":$start,"distance_driven":$miles,"battery_percent_used":10,
"battery_percent_used_by_driving":5,"rated_range_used":31,"rated_range_used_by_driving":15.5,"ideal_range_used":34.6,
"ideal_range_used_by_driving":17.3,"energy_used":$all,"energy_used_by_driving":$kWh}`

const capacityRow = `{"timestamp":$seconds,"odometer":28391,"max_range":309.8,"max_ideal_range":346.1,"capacity":$kWh}`

const measuredDriveRow = `{"id":$start,"started_at":$start,"ended_at":$end,"starting_location":"` + address + `",
"starting_latitude":` + latitude + `,"starting_longitude":` + longitude + `,"ending_location":"` + routeAddress + `",
"ending_latitude":` + routeLatitude + `,"ending_longitude":` + routeLongitude + `,"starting_battery":71,
"ending_battery":66,"rated_range_used":15.5,"odometer_distance":$miles,"energy_used":$kWh,"tag":null}`

const stateRow = `{"id":$seconds,"timestamp":$seconds,"state":$state,"charging_state":$charging_state,
"shift_state":$gear,"version":"2024.44.25","battery_level":$battery,"usable_battery_level":$battery,
"battery_range":198.42,"est_battery_range":181.55,"ideal_battery_range":221.7,"latitude":$lat,"longitude":$lng,
"elevation":212,"heading":287,"speed":null,"power":0,"odometer":28417.3,"charge_rate":0,"charger_actual_current":0,
"charger_power":0,"charger_phases":1,"charger_voltage":241,"charge_energy_added":9.12,"charge_miles_added_rated":38,
"charge_miles_added_ideal":42.5,"is_climate_on":0,"battery_heater_on":0,"inside_temp":14.2,"outside_temp":8.5,
"locked":1,"sentry_mode":0}`
