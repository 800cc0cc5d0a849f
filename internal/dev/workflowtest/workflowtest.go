// Package workflowtest adds to coretest what every workflow needs: the vehicle
// broker, a calendar, an enrolled car, and the simulator as the clock.
package workflowtest

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	// Main is the folder of the main group, whose chat has the owner role.
	Main = "owner"
	// Zone is the home zone. Its mornings fall on another date than UTC's.
	Zone = "Asia/Tokyo"
)

// Policy admits every active car, and enrolls Red. At the garage's 0.2 kWh/km, a
// kilometre then needs 0.3 kWh, and the reserve is 7.5 kWh.
const Policy = `{"schema_version":3,"vehicle_selection":"non_archived","vehicles":[],"default_vehicle":null,
"low_battery_percent":null,"owner_chats":["owner@chat.test"],"control_chats":[],"read_chats":[],"charge_automation":` +
	Enrollment + `}`

// Enrollment is the charge_automation of Policy.
const Enrollment = `{"schema_version":2,"enrollment_id":"0123456789abcdef0123456789abcdef",
"home_timezone":"` + Zone + `","owner_chat":"owner@chat.test","default_vehicle":"Red",
"daily_limit_percent":80,"evening_hour":20,
"home_saved_locations":["` + simulator.HomeLabel + `"],"event_vehicles":{},"person_vehicles":{},
"cold_buffer_fraction":0.25,"highway_buffer_fraction":0.2,"reserve_percent":10,"charge_rate_kw":null}`

// Rig is an authority's workflows, on the OneCLI route.
type Rig struct {
	*workflow.Host
	Vehicles *vehicle.Broker
	Tessie   *simulator.Simulator
	Google   *simulator.Google
	Garage   *simulator.Garage
	// Home is the zone in which Until and Today count.
	Home *time.Location

	t    testing.TB
	shut func()
}

// New starts with Policy installed and the home zone set, at 19:00 there.
func New(t testing.TB) *Rig {
	t.Helper()
	config := coretest.Settings(t)
	config.TessieEnabled = true
	sim := coretest.Simulator(t, config)
	r := &Rig{Tessie: sim, Google: sim.ServeGoogle(), Garage: sim.OpenGarage(), t: t}
	r.open(coretest.Open(t, config))
	coretest.AddGroup(t, r.Core, Main, group.Main)
	r.Install()
	r.SetHome(Zone)
	r.Until(19)
	return r
}

func (r *Rig) open(c *core.Core, shut func()) {
	r.Vehicles, r.shut = vehicle.New(c), shut
	r.Host = workflow.NewHost(c, r.Vehicles)
	r.Now = r.Garage.Now
}

// Restart closes the data directory and opens it again, with the settings as they are now.
func (r *Rig) Restart() {
	r.Close()
	r.Vehicles.Close()
	r.shut()
	r.open(coretest.Open(r.t, r.Core.Settings))
}

// Install installs Policy with each old text replaced by the new one that follows it.
func (r *Rig) Install(oldNew ...string) {
	r.t.Helper()
	text := Policy
	for i := 0; i < len(oldNew); i += 2 {
		expect.Says(r.t, text, oldNew[i])
		text = strings.Replace(text, oldNew[i], oldNew[i+1], 1)
	}
	path := r.Core.Stores.Tessie.Join("policy.json")
	expect.OK(r.t, os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path))
}

// SetHome sets the home zone, and leaves the enrollment's as it is.
func (r *Rig) SetHome(zone string) {
	r.t.Helper()
	var err error
	r.Home, err = time.LoadLocation(zone)
	expect.OK(r.t, err, workflow.SetHomeZone(r.Core.DB, zone))
}

// Today is that many hours after the last midnight at home.
func (r *Rig) Today(hours float64) time.Time {
	return workflow.HourOf(r.Now().In(r.Home), 0, 0).Add(time.Duration(hours * float64(time.Hour)))
}

// Until moves the clock on to the next time that it shows hour at home.
func (r *Rig) Until(hour int) {
	now := r.Now().In(r.Home)
	next := workflow.HourOf(now, 0, hour)
	if next.Before(now) {
		next = workflow.HourOf(now, 1, hour)
	}
	r.Garage.Advance(next.Sub(now))
}

// Run calls work as a workflow's operation for Main.
func (r *Rig) Run(work func(context.Context, *workflow.Run) error) error {
	request := gate.Request{Folder: Main, Workflow: "test"}
	operation := func(ctx context.Context, run *workflow.Run) (bool, error) { return true, work(ctx, run) }
	_, err := workflow.Do(r.t.Context(), r.Host, request, "test", operation)
	return err
}

// ConnectPhone gives the owner a channel, on which deliver says how each notice fared.
func (r *Rig) ConnectPhone(deliver func(notice.Notice) notice.Outcome) (disconnect func()) {
	ctx, stop := context.WithCancel(context.Background())
	outbox := r.Core.Notices
	channel := outbox.Connect("phone", false)
	var running sync.WaitGroup
	running.Go(func() {
		defer channel.Close()
		for n, err := channel.Next(ctx); err == nil; n, err = channel.Next(ctx) {
			_ = outbox.Report(n.ID, deliver(n))
		}
	})
	return func() {
		stop()
		running.Wait()
	}
}

// Events returns the whole event log.
func (r *Rig) Events() []audit.Record { return coretest.Events(r.t, r.Core.Settings, audit.Filter{}) }
