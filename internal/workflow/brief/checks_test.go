package brief_test

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestTires(t *testing.T) {
	judge(t, ipc.TireWarning, newMorning, map[string]evidence{
		"normal":          {fine, func(rig) {}},
		"one has none":    editing(unknown, func(_ *car, l *life) { l.Tires[1] = "unknown" }),
		"low beside none": editing(alert, func(_ *car, l *life) { l.Tires[1], l.Tires[2] = "unknown", "low" }),
		"old":             {unknown, func(r rig) { r.edit(warn); r.stale(25*time.Hour, false) }},
		"old and asleep":  {alert, func(r rig) { r.edit(warn); r.stale(100*time.Hour, true) }},
		"dated ahead":     {unknown, func(r rig) { r.edit(warn); r.stale(-time.Hour, true) }},
		"undated": {
			unknown,
			func(r rig) { r.stale(0, true); r.answer("tire_pressure", 200, `{"front_left_status":"low"}`) },
		},
		"no object":       {unknown, func(r rig) { r.answer("tire_pressure", 200, "[]") }},
		"Tessie has none": {unknown, func(r rig) { r.answer("tire_pressure", 404, "") }},
		"a pressure alone": {unknown, func(r rig) {
			r.answer("tire_pressure", 200, fmt.Sprintf(`{"timestamp":%d,"front_left":0.4}`, r.Now().Unix()))
		}},
	})
}

func TestTheHeatingWarning(t *testing.T) {
	judge(t, ipc.OpenVehicleAlert, newMorning, map[string]evidence{
		"false":          {fine, func(rig) {}}, // though Tessie lists past firmware alerts
		"null":           editing(unknown, func(_ *car, l *life) { l.CannotHeat = nil }),
		"true":           editing(alert, warn),
		"old":            {unknown, func(r rig) { r.edit(warn); r.stale(16*time.Minute, false) }},
		"old and asleep": {alert, func(r rig) { r.edit(warn); r.stale(9*time.Hour, true) }},
	})
}

func TestChargeForToday(t *testing.T) {
	plugged := func(state string, percent int, kW float64) func(*car, *life) {
		return func(c *car, l *life) {
			c.ChargingState, c.Battery, c.ChargeLimit, l.ChargerKW = state, percent, 100, kW
		}
	}
	withRate := func(edit func(*car, *life)) func(rig) {
		return func(r rig) { r.edit(edit); r.Install(`kw":null`, `kw":11`) }
	}
	failing := func(p *simulator.Provider, fault *simulator.Fault) {
		p.Intercept(simulator.Always(fault))
	}
	judge(t, ipc.InsufficientCharge, newMorning, map[string]evidence{
		"short":               {alert, func(rig) {}},
		"just enough":         editing(fine, plugged("Disconnected", 90, 0)),
		"will charge in time": editing(fine, plugged("Charging", 64, 11)),
		"charges too slowly":  editing(alert, plugged("Charging", 64, 3)),
		"stops at its limit": editing(
			alert,
			func(c *car, l *life) { c.ChargingState, l.ChargerKW = "Charging", 50 },
		),
		"no power measured":       editing(unknown, plugged("Charging", 64, 0)),
		"the owner's rate":        {fine, withRate(plugged("Charging", 64, 0))},
		"stopped":                 {unknown, withRate(plugged("Stopped", 64, 0))},
		"stopped with enough":     editing(fine, plugged("Stopped", 95, 0)),
		"in gear":                 editing(unknown, func(c *car, l *life) { c.Battery, l.Gear = 95, "D" }),
		"old state":               {unknown, func(r rig) { r.stale(time.Hour, false) }},
		"only a rated range":      editing(unknown, func(_ *car, l *life) { l.CapacityKWh = 0 }),
		"a drive under way":       {unknown, func(r rig) { r.Until(10) }},
		"only the return is left": {fine, func(r rig) { r.Until(11) }},
		"the drives are tomorrow": {
			fine,
			func(r rig) { r.Now = func() time.Time { return r.Garage.Now().Add(-8 * time.Hour) } },
		},
		"unknown mapping": {unknown, func(r rig) { r.Install(`"Red"`, `"Rose"`) }},
		"no calendar": {
			unknown,
			func(r rig) { failing(r.Google.Calendar, simulator.GatewayAnswer(403, "app_not_connected")) },
		},
		"no distances": {
			unknown,
			func(r rig) { failing(r.Google.Routes, &simulator.Fault{Status: 403}) },
		},
		"a calendar that never ends": {unknown, func(r rig) { r.Google.SetPageSizes(make([]int, 50)...) }},
	})
}

func TestTheNight(t *testing.T) {
	// night does each step at its hour, and ends at 07:00.
	night := func(want string, steps map[int]func(*car, *life)) evidence {
		return evidence{want, func(r rig) {
			for hour := 20; hour <= 24+7; hour++ {
				r.Until(hour % 24)
				if step := steps[hour%24]; step != nil {
					r.edit(step)
				}
			}
		}}
	}
	type steps = map[int]func(*car, *life)
	cable := func(state string) func(*car, *life) { return func(c *car, _ *life) { c.ChargingState = state } }
	at := func(km float64) func(*car, *life) { return func(_ *car, l *life) { l.KmFromHome = km } }
	gear := func(gear string) func(*car, *life) { return func(_ *car, l *life) { l.Gear = gear } }
	morning := func(want string, arrange func(rig)) evidence {
		return evidence{want, func(r rig) { r.Until(7); arrange(r) }}
	}
	judge(t, ipc.OvernightUnplugged, newRig, map[string]evidence{
		"unplugged":              night(alert, nil),
		"came home late":         night(alert, steps{20: at(5), 23: at(0)}),
		"came home after 00:00":  night(unknown, steps{20: at(5), 1: at(0)}),
		"went out at night":      night(unknown, steps{2: at(0.2), 3: at(0)}),
		"in gear at night":       night(unknown, steps{2: gear("R"), 3: gear("P")}),
		"plugged in and idle":    night(fine, steps{20: cable("Stopped")}),
		"no power":               night(fine, steps{20: cable("NoPower")}),
		"unplugged this morning": night(fine, steps{20: cable("Stopped"), 6: cable("Disconnected")}),
		"plugged in for a while": night(fine, steps{21: cable("Stopped"), 22: cable("Disconnected")}),
		"a state without a name": night(unknown, steps{21: cable(""), 22: cable("Disconnected")}),
		"a new kind of state":    night(unknown, steps{7: cable("Calibrating")}),
		"away":                   night(fine, steps{20: at(5)}),
		"at the daily limit":     night(fine, steps{20: func(c *car, _ *life) { c.Battery = 80 }}),

		"asleep since evening": morning(alert, func(r rig) { r.stale(11*time.Hour, true) }),
		"old state":            morning(unknown, func(r rig) { r.stale(time.Hour, false) }),
		"no daily limit":       morning(unknown, func(r rig) { r.Install(`percent":80`, `percent":null`) }),
		"another saved place":  morning(fine, func(r rig) { r.Install(simulator.HomeLabel, "Cabin") }),
		"a label from elsewhere": morning(unknown, func(r rig) {
			r.answer("location", 200, `{"latitude":1,"longitude":2,"saved_location":"`+simulator.HomeLabel+`"}`)
		}),
		"under four hours": {unknown, func(r rig) { r.Install(`hour":20`, `hour":23`); r.Until(2) }},
		"the next evening": {unknown, func(r rig) { r.Until(7); r.Until(19) }},
	})
}

func TestTheHistory(t *testing.T) {
	lat, lng := simulator.PositionAt(0.01)
	// history answers with a row every step seconds, as change leaves them.
	history := func(want string, step int, change func(rows []string) []string) evidence {
		return evidence{want, func(r rig) {
			r.Tessie.InterceptPath(red+"/states", func(request simulator.Request) *simulator.Fault {
				from, _ := strconv.Atoi(request.Query.Get("from"))
				to, _ := strconv.Atoi(request.Query.Get("to"))
				var rows []string
				for at := from; at <= to; at += step {
					const row = `{"timestamp":%d,"charging_state":"Disconnected","shift_state":null,"latitude":%v,"longitude":%v}`
					rows = append(rows, fmt.Sprintf(row, at, lat, lng))
				}
				return &simulator.Fault{Body: `{"results":[` + strings.Join(change(rows), ",") + `]}`}
			})
		}}
	}
	same := func(rows []string) []string { return rows }
	replacing := func(old, with string) func([]string) []string {
		return func(rows []string) []string { rows[100] = strings.Replace(rows[100], old, with, 1); return rows }
	}
	judge(t, ipc.OvernightUnplugged, newMorning, map[string]evidence{
		"newest first":       history(alert, 120, func(rows []string) []string { slices.Reverse(rows); return rows }),
		"gaps of 15 minutes": history(alert, 900, same),
		"longer gaps":        history(unknown, 901, same),
		"no start":           history(unknown, 120, func(rows []string) []string { return rows[8:] }),
		"no end":             history(unknown, 120, func(rows []string) []string { return rows[:len(rows)-8] }),
		"no rows":            history(unknown, 120, func([]string) []string { return nil }),
		"1200 rows":          history(alert, 33, func(rows []string) []string { return rows[:1200] }),
		"1201 rows":          history(unknown, 33, same),
		"under 8 MiB":        history(alert, 120, replacing("{", "{"+strings.Repeat(" ", 7<<20))),
		"over 8 MiB":         history(unknown, 120, replacing("{", "{"+strings.Repeat(" ", 8<<20))),
		"an undated row":     history(unknown, 120, replacing("timestamp", "time")),
		"no position":        history(unknown, 120, replacing("latitude", "altitude")),
		"a moving car": history(
			unknown,
			120,
			func(rows []string) []string { rows[200] = `{"speed":4,` + rows[200][1:]; return rows },
		),
		"a malformed row": history(unknown, 120, replacing("null", "7")),
		"results of text": {unknown, func(r rig) { r.answer("states", 200, `{"results":"none"}`) }},
		"not a list":      {unknown, func(r rig) { r.answer("states", 200, `{"result":{}}`) }},
	})
}

func TestTheHistoryAskedForIsFixedAndAtMost18Hours(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct{ hour, fromHour int }{{7, -4}, {17, -1}} {
		r.Until(c.hour)
		now := r.Today(float64(c.hour))
		r.Now = func() time.Time { return now }
		var asked url.Values
		r.Tessie.InterceptPath("states", func(request simulator.Request) *simulator.Fault { asked = request.Query; return nil })
		expect.Equal(t, r.verdicts()[ipc.OvernightUnplugged], alert)
		expect.Equal(
			t,
			asked.Encode(),
			fmt.Sprintf("condense=false&from=%d&interval=120&to=%d", r.Today(float64(c.fromHour)).Unix(), now.Unix()),
		)
	}
}
