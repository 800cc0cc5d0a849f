package simulator

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// HomeLabel is the saved location of a car that is at HomeAddress.
const HomeLabel = savedPlace

// Life is what a car in the Garage has besides its Car.
type Life struct {
	// With zero for either, Tessie has no such measurement.
	CapacityKWh, KWhPerKm float64
	// MeasuredAgo is the age of the capacity, and of the latest drive.
	MeasuredAgo time.Duration
	// ChargerKW is the power with which it charges while its ChargingState is Charging.
	ChargerKW float64
	// KmFromHome is where it is on the road that Google's places lie on.
	KmFromHome float64
	// Gear is served as null when empty.
	Gear string
	// Tires is each tire's status: front left, front right, rear left and rear right.
	Tires      [4]string
	CannotHeat *bool
	// Offline keeps the state's timestamps from following the clock, as sleep does too.
	Offline bool
	// DriveState has further members of the state's drive_state, such as a route.
	DriveState map[string]any
}

type livingCar struct {
	Life
	// fraction is the part of a percent that Battery leaves out.
	fraction float64
	past     []period
	// shown is the cached state as the garage last completed it.
	shown []byte
}

// Garage gives the account's cars a clock, a history and batteries that charge.
// The simulator's lock guards it.
type Garage struct {
	simulator *Simulator
	ahead     time.Duration
	cars      map[string]*livingCar
}

// OpenGarage must be called before the first request to Tessie. Each car is then
// parked at home with good tires. It holds 75 kWh, uses 0.2 kWh/km and charges at 7.5 kW.
func (s *Simulator) OpenGarage() *Garage {
	g := &Garage{simulator: s, cars: map[string]*livingCar{}}
	tessie := s.serve
	s.serve = func(r *http.Request, request Request) reply {
		answer := tessie(r, request)
		if answer.status == http.StatusOK {
			s.locked(func() { answer = g.amend(request, answer) })
		}
		return answer
	}
	return g
}

// Now is the garage's clock, which runs, and is ahead by all that Advance has added.
func (g *Garage) Now() time.Time { return time.Now().Add(read(g.simulator, &g.ahead)) }

func (g *Garage) now() time.Time { return time.Now().Add(g.ahead) }

func (g *Garage) car(vin string) *livingCar {
	if g.cars[vin] == nil {
		g.cars[vin] = &livingCar{Life: Life{
			CapacityKWh: 75, KWhPerKm: 0.2, MeasuredAgo: 48 * time.Hour, ChargerKW: 7.5,
			Tires: [4]string{"normal", "normal", "normal", "normal"}, CannotHeat: new(false),
		}}
	}
	return g.cars[vin]
}

// Edit changes a car, which must exist. The change reaches back in the car's history
// to the last Advance, or without end. edit must not call the simulator.
func (g *Garage) Edit(vin string, edit func(*Car, *Life)) {
	g.simulator.Edit(vin, func(car *Car) { edit(car, &g.car(vin).Life) })
}

// DriveTo unplugs a car and moves it, at once, to km from home. That takes the energy that it should.
func (g *Garage) DriveTo(vin string, km float64) {
	g.Edit(vin, func(car *Car, life *Life) {
		g.car(vin).add(car, -math.Abs(km-life.KmFromHome)*life.KWhPerKm, 100)
		life.KmFromHome, car.ChargingState, car.Asleep = km, "Disconnected", false
	})
}

// Advance moves the clock on. Each car stays as it is for that long, except that
// one which is Charging does so, up to its limit.
func (g *Garage) Advance(by time.Duration) {
	g.simulator.locked(func() {
		g.refresh()
		g.ahead += by
		for _, v := range g.simulator.account.vehicles {
			car := g.car(v.vin)
			car.remember(v.Car, g.now())
			if v.ChargingState == "Charging" {
				car.add(&v.Car, car.ChargerKW*by.Hours(), v.ChargeLimit)
			}
			g.simulator.account.changed(v)
		}
		g.refresh()
	})
}

func (c *livingCar) add(car *Car, kWh float64, limit int) {
	if c.CapacityKWh > 0 {
		percent := float64(car.Battery) + c.fraction + 100*kWh/c.CapacityKWh
		whole, fraction := math.Modf(min(max(percent, 0), float64(limit)))
		car.Battery, c.fraction = int(whole), fraction
	}
}

// refresh brings each car's cached state up to date.
func (g *Garage) refresh() {
	for _, v := range g.simulator.account.vehicles {
		car, state := g.car(v.vin), v.ChargingState
		if state == "Charging" || state == "Complete" {
			state = "Complete"
			if v.Battery < v.ChargeLimit {
				state = "Charging"
			}
		}
		isLate := !v.Asleep && !car.Offline && g.now().Sub(v.Updated) > time.Minute
		if isLate {
			v.Updated = g.now()
		}
		if isLate || state != v.ChargingState || v.state == nil || !bytes.Equal(v.state, car.shown) {
			v.ChargingState = state
			g.simulator.account.changed(v)
			car.shown = car.show(v.Car, v.cachedState())
			v.state = car.shown
		}
	}
}

// show returns state with what the garage knows of the car.
func (c *livingCar) show(car Car, state []byte) []byte {
	power := 0.0
	if car.ChargingState == "Charging" {
		power = c.ChargerKW
	}
	lat, lng := PositionAt(c.KmFromHome)
	var sections map[string]jsontext.Value
	_ = json.Unmarshal(state, &sections) // the simulator made it
	set := func(section string, members map[string]any) {
		var all map[string]any
		_ = json.Unmarshal(sections[section], &all)
		maps.Copy(all, members)
		sections[section], _ = json.Marshal(all)
	}
	set("charge_state", values{"charger_power": power, "not_enough_power_to_heat": c.CannotHeat})
	set("drive_state", values{"latitude": lat, "longitude": lng, "shift_state": orNull(c.Gear)})
	set("drive_state", c.DriveState)
	shown, _ := json.Marshal(sections)
	return shown
}

// amend replaces the answers that the garage knows better, and dates a command's effect by its clock.
func (g *Garage) amend(request Request, answer reply) reply {
	g.refresh()
	account := &g.simulator.account
	vin, route, _ := strings.Cut(strings.TrimPrefix(request.Path, "/"), "/")
	v := account.find(vin)
	switch {
	case request.Path == "/vehicles":
		return ok(account.list(request.Query.Get("only_active") == "true"))
	case v == nil:
		return answer
	case route == "state" && !request.Query.Has("use_cache"):
		return ok(v.state)
	case strings.HasPrefix(route, "command/"):
		v.Updated = g.now().Add(time.Millisecond)
		account.changed(v)
	}
	if body := g.car(vin).read(v.Car, route, request.Query, g.now()); body != nil {
		return ok(body)
	}
	return answer
}

// ZoneWhereItIs returns an IANA zone whose clock now shows that hour. It stands in
// for moving the clock of a program that runs as its own process.
func ZoneWhereItIs(hour int) *time.Location {
	ahead := (hour-time.Now().UTC().Hour()+24+11)%24 - 11
	zone, _ := time.LoadLocation(fmt.Sprintf("Etc/GMT%+d", -ahead)) // these names have the opposite sign
	return zone
}
