package vehicle_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const red = simulator.OwnedVIN

// The folders are named for their roles. Each is main, which must count for nothing.
var (
	explicit = fmt.Sprintf(`{"schema_version":2,"vehicle_selection":"explicit","owner_chats":["owner@chat.test"],
		"control_chats":["control@chat.test"],"read_chats":["read@chat.test"],"default_vehicle":"Red","low_battery_percent":15,
		"vehicles":[{"vin":%q,"alias":"Red","shared":false},{"vin":%q,"alias":"Sleepy","shared":false}]}`, red, simulator.AsleepVIN)
	nonArchived = `{"schema_version":3,"vehicle_selection":"non_archived","owner_chats":["owner@chat.test"],"charge_automation":null,
		"control_chats":["control@chat.test"],"read_chats":["read@chat.test"],"default_vehicle":null,"low_battery_percent":null,"vehicles":[]}`
)

// rig is a broker on a real data directory, with the simulator behind it.
type rig struct {
	*vehicle.Broker
	t    *testing.T
	core *core.Core
	sim  *simulator.Simulator
	shut func()
}

func newRig(t *testing.T, policy string) *rig {
	t.Helper()
	t.Parallel()
	config := coretest.Settings(t)
	config.TessieEnabled = true
	r := &rig{t: t, sim: coretest.Simulator(t, config)}
	r.core, r.shut = coretest.Open(t, config)
	r.Broker = vehicle.New(r.core)
	for _, folder := range []string{"owner", "control", "read", "stranger"} {
		coretest.AddGroup(t, r.core, folder, group.Main)
	}
	r.install(policy)
	return r
}

func (r *rig) restart() {
	r.Close()
	r.shut()
	r.core, r.shut = coretest.Open(r.t, r.core.Settings)
	r.Broker = vehicle.New(r.core)
}

// install rewrites the file in place, as an editor may.
func (r *rig) install(policy string) {
	expect.OK(r.t, os.WriteFile(r.core.Stores.Tessie.Join("policy.json"), []byte(policy), 0o600))
}

func get(folder, path string) vehicle.Request {
	return vehicle.Request{Request: gate.Request{Folder: folder}, Method: "GET", Path: path}
}

func control(folder, action string) vehicle.Request {
	return vehicle.Request{
		Request: gate.Request{Folder: folder, ID: ipc.NewID(), WrittenAt: time.Now()}, Method: "POST",
		Path: "/" + red + "/command/" + action, Confirmation: new("Red:" + action),
	}
}

func (r *rig) succeeds(request vehicle.Request) vehicle.Reply {
	r.t.Helper()
	reply, err := r.Do(r.t.Context(), request)
	expect.OK(r.t, err)
	return reply
}

func (r *rig) refused(request vehicle.Request, code refusal.Code) {
	r.t.Helper()
	reply, err := r.Do(r.t.Context(), request)
	expect.Refused(r.t, err, code)
	expect.Equal(r.t, reply, vehicle.Reply{})
}

// start runs a request in the background; calling the result waits for it.
func (r *rig) start(request vehicle.Request) func() (vehicle.Reply, error) {
	result := sync.OnceValues(func() (vehicle.Reply, error) { return r.Do(r.t.Context(), request) })
	go result() //nolint:errcheck // the caller gets it
	return result
}

// journalFiles returns the contents of every command file.
func (r *rig) journalFiles() (contents []string) {
	paths, _ := filepath.Glob(r.core.Stores.Tessie.Join("command-*.json"))
	for _, path := range paths {
		saved, _ := os.ReadFile(path)
		contents = append(contents, string(saved))
	}
	return contents
}

func (r *rig) events() []audit.Record {
	return coretest.Events(r.t, r.core.Settings, audit.Filter{Kind: audit.KindTessie})
}

// queue is start, and returns once the request has a place in a queue.
func (r *rig) queue(request vehicle.Request) func() (vehicle.Reply, error) {
	queued := make(chan struct{})
	announce := sync.OnceFunc(func() { close(queued) })
	request.OnWait = func(gate.Wait) { announce() }
	result := r.start(request)
	<-queued
	return result
}

func (r *rig) gauge(name string) int {
	r.t.Helper()
	health := r.Health()
	expect.OK(r.t, health.Unreadable)
	return health.Gauges[slices.IndexFunc(health.Gauges, func(g gate.Gauge) bool { return g.Name == name })].Value
}
