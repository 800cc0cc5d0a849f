package brief_test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	red  = simulator.OwnedVIN
	mill = "9 Mill Rd, Elgin"

	alert, fine, unknown = "alert", "fine", "unknown"
)

type (
	car  = simulator.Car
	life = simulator.Life
)

func warn(_ *car, l *life) { l.Tires[0], l.Tires[3], l.CannotHeat = "low", "low", new(true) }

func encode(t *testing.T, value any) string {
	encoded, err := json.Marshal(value)
	expect.OK(t, err)
	return string(encoded)
}

func TestTheWholeAnswer(t *testing.T) {
	r := newMorning(t)
	r.edit(warn)
	now := r.Today(7).Add(30*time.Second + 100*time.Millisecond)
	r.Now = func() time.Time { return now }
	r.Garage.Advance(now.Sub(r.Garage.Now()))
	utc := now.UTC().Format(time.DateOnly)
	want := `{"schema_version":1,"day":"` + now.Format(time.DateOnly) + `","home_timezone":"Asia/Tokyo",
"observed_at":"` + utc + `T22:00:30.100Z","checked_vehicles":3,"coverage":"partial",
"uncovered_sources":["firmware_active_status"],"vehicles":[{"alias":"Red","alerts":[
{"kind":"overnight_unplugged","detail":{"battery_percent":64,"daily_limit_percent":80,"samples":331,
"start":"` + utc + `T11:00:00.000Z","end":"` + utc + `T22:00:00.000Z"}},
{"kind":"insufficient_charge","detail":{"shortfall_kwh":19.5,"expected_departure_percent":64,"required_percent":90,
"drive_count":2}},{"kind":"tire_warning","detail":{"positions":["front_left","rear_right"]}},
{"kind":"open_vehicle_alert","detail":{"flags":["not_enough_power_to_heat"]}}],"unknown_checks":[]},
{"alias":"Blue","alerts":[],"unknown_checks":[]},{"alias":"Sleepy","alerts":[],"unknown_checks":[]}]}`
	expect.Equal(t, encode(t, r.summary()), strings.ReplaceAll(want, "\n", ""))
}

func TestItHasNoEffectAndLeaksNothing(t *testing.T) {
	r := newMorning(t)
	r.edit(func(c *car, l *life) { warn(c, l); c.Asleep = true })
	expect.OK(t, r.Core.Pause.Set(true))
	defer r.Core.Notices.Connect("phone", false).Close()
	before := len(r.Events())
	shown := encode(t, r.summary())
	r.Google.Put(
		simulator.DriveBlock("odd", "meeting_outbound", "x", mill, "Mill of Atlantis", r.Today(15), r.Today(16)),
	)
	shown += encode(t, r.summary())
	logged := encode(t, r.Events())
	expect.Says(t, logged, "insufficient_charge is unknown: the drive at", "no driving route", `"workflow":"brief"`)
	for _, hidden := range slices.Concat(r.Tessie.Locations(), r.Tessie.Secrets(), r.Google.Secrets(), []string{"Mill", "47.6", simulator.Marker}) {
		if strings.Contains(shown+logged, hidden) {
			t.Errorf("%q is in the summary or the log", hidden)
		}
	}
	expect.Equal(t, strings.Contains(shown, red), false)
	for _, event := range r.Events()[before:] {
		expect.Equal(t, event.Effect && event.Action != "policy", false)
	}
	for _, request := range r.Tessie.Requests() {
		if request.Method != http.MethodGet || request.Query.Has("use_cache") {
			t.Errorf("sent %+v", request)
		}
	}
	notices, err := r.Core.Notices.All()
	expect.OK(t, err)
	expect.Equal(t, len(notices), 0)
	stored, err := os.ReadDir(r.Core.Stores.Tessie.Path())
	expect.OK(t, err)
	stored = slices.DeleteFunc(stored, func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), ".") })
	expect.Equal(t, fmt.Sprint(r.Tessie.Effects(""), r.Tessie.Car(red).Asleep, len(stored)), "0 true 1")
}

func TestOnlyMainWithTheOwnerRoleMayAsk(t *testing.T) {
	r := newMorning(t)
	coretest.AddGroup(t, r.Core, "trusted", group.Trusted)
	coretest.AddGroup(t, r.Core, "second", group.Main)
	r.Install(
		`"owner@chat.test"]`,
		`"owner@chat.test","trusted@chat.test"]`,
		`"control_chats":[`,
		`"control_chats":["second@chat.test"`,
	)
	for folder, code := range map[string]refusal.Code{"trusted": refusal.Denied, "second": refusal.Denied, "nobody": refusal.UnknownGroup} {
		_, err := r.ask(folder)
		expect.Refused(t, err, code)
	}
	r.Core.Settings.TessieEnabled = false
	r.Restart()
	_, err := r.ask(workflowtest.Main)
	expect.Refused(t, err, refusal.Disabled)
	expect.Equal(t, r.Tessie.Count()+r.Google.Calendar.Count(), 0)
}

func TestAChangeDuringTheRunVoidsIt(t *testing.T) {
	for name, c := range map[string]struct {
		change func(rig)
		want   refusal.Code
	}{
		"role":      {func(r rig) { r.Install(workflowtest.Enrollment, "null", "owner@", "other@") }, refusal.Denied},
		"policy":    {func(r rig) { r.Install(`percent":80`, `percent":70`) }, refusal.SourceChanged},
		"broken":    {func(r rig) { r.Install(`percent":80`, `percent":7`) }, refusal.Policy},
		"home zone": {func(r rig) { _ = workflow.SetHomeZone(r.Core.DB, "Europe/Oslo") }, refusal.SourceChanged},
		"no zone":   {func(r rig) { r.storeZone("") }, refusal.SourceChanged},
		"renamed":   {func(r rig) { r.edit(func(c *car, _ *life) { c.Name = "Rose" }) }, refusal.SourceChanged},
		"archived":  {func(r rig) { r.edit(func(c *car, _ *life) { c.Active = false }) }, refusal.SourceChanged},
		"added":     {func(r rig) { r.Tessie.AddCars(1) }, refusal.SourceChanged},
	} {
		t.Run(name, func(t *testing.T) {
			r := newMorning(t)
			r.Tessie.InterceptPath(red+"/states", func(simulator.Request) *simulator.Fault {
				c.change(r)
				return &simulator.Fault{Body: "no history at all"}
			})
			summary, err := r.ask(workflowtest.Main)
			expect.Refused(t, err, c.want)
			expect.Equal(t, summary, nil)
		})
	}
}

func TestAHomeZoneThatAppearsDuringTheRunVoidsIt(t *testing.T) {
	r := newMorning(t)
	r.storeZone("")
	r.Tessie.InterceptPath(red+"/tire_pressure", func(simulator.Request) *simulator.Fault { r.storeZone(workflowtest.Zone); return nil })
	_, err := r.ask(workflowtest.Main)
	expect.Refused(t, err, refusal.SourceChanged)
}

// The policy is broken for one read, and whole again before the run's last checks.
func TestAFaultIsNeverCoverage(t *testing.T) {
	r := newRig(t)
	r.Tessie.SetCars(1)
	r.edit(func(c *car, _ *life) { c.ChargingState = "Stopped" })
	r.Tessie.InterceptPath("tire_pressure", func(simulator.Request) *simulator.Fault {
		r.Install("{", "")
		return nil
	})
	r.Google.Calendar.Intercept(func(simulator.Request) *simulator.Fault {
		expect.Eventually(t, "the read is refused", func() bool {
			return slices.ContainsFunc(r.Events(), func(e audit.Record) bool { return e.Code == refusal.Policy })
		})
		r.Install()
		return nil
	})
	_, err := r.ask(workflowtest.Main)
	expect.Refused(t, err, refusal.Policy)
}

func TestWarningsNeedNoHomeZoneOrEnrollment(t *testing.T) {
	for name, c := range map[string]struct {
		spoil   func(rig)
		hasZone bool
	}{
		"no zone":       {func(r rig) { r.storeZone("") }, false},
		"invalid zone":  {func(r rig) { r.storeZone("Mars/Olympus") }, false},
		"another zone":  {func(r rig) { r.SetHome("Asia/Seoul") }, true},
		"no enrollment": {func(r rig) { r.Install(workflowtest.Enrollment, "null") }, true},
		"version 1":     {func(r rig) { r.Install(`version":2`, `version":1`, `"home_timezone":"Asia/Tokyo",`, "") }, true},
		"another chat":  {func(r rig) { r.Install(`chats":["`, `chats":["o","`, `chat":"owner@chat.test`, `chat":"o`) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newMorning(t)
			r.edit(warn)
			c.spoil(r)
			expect.Equal(t, r.verdicts(), map[ipc.Check]string{
				ipc.OvernightUnplugged: unknown,
				ipc.InsufficientCharge: unknown,
				ipc.TireWarning:        alert,
				ipc.OpenVehicleAlert:   alert,
			})
			summary := r.summary()
			expect.Equal(t, []bool{summary.Day != nil, summary.HomeTimezone != nil}, []bool{c.hasZone, c.hasZone})
			expect.Equal(
				t,
				summary.Vehicles[1].UnknownChecks,
				[]ipc.Check{ipc.OvernightUnplugged, ipc.InsufficientCharge},
			)
			expect.Equal(t, r.Google.Calendar.Count(), 0)
		})
	}
}

func TestAliasesHoldNoVIN(t *testing.T) {
	r := newMorning(t)
	r.Tessie.SetCars(0)
	vins := r.Tessie.AddCars(9)
	names := []string{
		"",
		"vehicle 1",
		"Twin",
		"twin",
		"not " + strings.ToLower(vins[0]),
		"Vehicle 3",
		"👨\u200d👩\u200d👧",
		strings.Repeat("x", 101),
		"Zoë 🚗",
	}
	for i, name := range names {
		r.Tessie.Edit(vins[i], func(c *car) { c.Name = name })
	}
	var aliases []string
	for _, row := range r.summary().Vehicles {
		aliases = append(aliases, row.Alias)
	}
	expect.Equal(t, aliases, []string{
		"Vehicle 2", "vehicle 1", "Vehicle 4", "Vehicle 5", "Vehicle 6", "Vehicle 3", "Vehicle 7", "Vehicle 8", "Zoë 🚗",
	})

	r = rig{workflowtest.New(t), t}
	for _, vin := range []string{red, simulator.SharedVIN, simulator.AsleepVIN} {
		r.Tessie.Edit(vin, func(c *car) { c.Name = "" })
	}
	rows := r.summary().Vehicles // Tessie lists the greatest VIN second
	expect.Equal(t, rows[0].Alias+rows[1].Alias+rows[2].Alias, "Vehicle 1Vehicle 3Vehicle 2")
}

func TestFromNoCarToAHundred(t *testing.T) {
	r := newRig(t)
	r.Tessie.SetCars(0)
	expect.Says(t, encode(t, r.summary()), `"checked_vehicles":0,`, `"vehicles":[]`)

	cars := map[string]string{}
	for i, vin := range r.Tessie.AddCars(100) {
		r.Garage.DriveTo(vin, 0)
		r.Garage.Edit(vin, func(c *car, l *life) {
			c.Name = strings.Repeat("車", 82) + strconv.Itoa(i)
			l.Tires, l.CannotHeat = [4]string{"low", "low", "low", "low"}, new(true)
		})
		id := "drive" + strconv.Itoa(i)
		cars[id] = vin
		r.Google.Put(
			simulator.DriveBlock(id, "meeting_outbound", id, simulator.HomeAddress, mill, r.Today(33), r.Today(34)),
		)
	}
	r.Google.AddPlace(mill, 300)
	r.Install(`"event_vehicles":{}`, `"event_vehicles":`+encode(t, cars), `hour":20`, `hour":23`)
	r.Until(4)
	var mu sync.Mutex
	var held, mostHeld int
	count := func(by int) {
		mu.Lock()
		defer mu.Unlock()
		held += by
		mostHeld = max(mostHeld, held)
	}
	r.Tessie.InterceptPath("/states", func(simulator.Request) *simulator.Fault {
		count(1)
		defer count(-1)
		time.Sleep(5 * time.Millisecond)
		return nil
	})
	summary := encode(t, r.summary())
	expect.Equal(t, strings.Count(summary, `"kind"`), 400)
	if len(summary) > 128<<10 || mostHeld > 4 {
		t.Errorf("%d bytes, and %d histories at once", len(summary), mostHeld)
	}

	r.Tessie.AddCars(1)
	_, err := r.ask(workflowtest.Main)
	expect.Says(t, err, "101 vehicles")
}

// evidence is one way for a morning to be, and what a check then finds.
type evidence struct {
	want    string
	arrange func(rig)
}

func editing(want string, edit func(*car, *life)) evidence {
	return evidence{want, func(r rig) { r.edit(edit) }}
}

func judge(t *testing.T, check ipc.Check, start func(*testing.T) rig, cases map[string]evidence) {
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			cases[name].arrange(r)
			expect.Equal(t, r.verdicts()[check], cases[name].want)
		})
	}
}
