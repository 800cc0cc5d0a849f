package testbed

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// Policy lists the simulator's car Red, and gives the folders owner, control
// and read the roles that they are named for.
var Policy = fmt.Sprintf(`{"schema_version": 2, "vehicle_selection": "explicit",
"owner_chats": ["owner@chat.test"], "control_chats": ["control@chat.test"], "read_chats": ["read@chat.test"],
"vehicles": [{"vin": %q, "alias": "Red", "shared": false}],
"default_vehicle": "Red", "low_battery_percent": null}`, simulator.OwnedVIN)

// Share is a control of Red whose effects the simulator counts under value.
func Share(value string) ipc.Vehicle {
	return ipc.Vehicle{
		Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/share", Confirmation: new("Red:share"),
		Query: map[string]string{"value": value, "locale": "en-US", "wait_for_completion": "true", "max_attempts": "1"},
	}
}

// Simulator starts the host's simulator at the first call, and leads both routes
// of the programs that start afterwards to it. Add providers with its Serve.
func (h *Host) Simulator() *simulator.Simulator {
	h.t.Helper()
	if h.simulator == nil {
		h.simulator = coretest.Simulator(h.t, h.Settings)
	}
	return h.simulator
}

// WithTessie turns Tessie on, with the simulator behind it and Policy installed.
func (h *Host) WithTessie() *simulator.Simulator {
	h.t.Helper()
	h.TessieEnabled = true
	h.InstallPolicy(Policy)
	return h.Simulator()
}

// WithDirectTessie is WithTessie on the direct route, with the token stored and no gateway.
func (h *Host) WithDirectTessie() *simulator.Simulator {
	h.t.Helper()
	sim := h.WithTessie()
	h.Route, h.OneCLI = settings.RouteDirect, settings.OneCLI{}
	h.SetSecret("tessie", sim.TessieToken())
	return sim
}

// SetSecret stores a secret as the owner does.
func (h *Host) SetSecret(name, value string) {
	h.t.Helper()
	h.Run("init")
	set := h.Command("authority", "secret", "set", name)
	set.Stdin = strings.NewReader(value)
	if result := Finish(h.t, set); result.Code != 0 {
		h.t.Fatal(result.Stderr)
	}
}

// InstallPolicy puts text in the protected store, unchecked.
func (h *Host) InstallPolicy(text string) {
	h.t.Helper()
	path := filepath.Join(h.DataDir, "tessie-authority", "policy.json")
	expect.OK(h.t, os.Rename(expect.WriteFile(h.t, path+".new", text), path))
}
