package testbed

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// Policy lists the simulator's car Red, and gives the folders owner, control
// and read the roles that they are named for.
var Policy = fmt.Sprintf(`{"schema_version": 2, "vehicle_selection": "explicit",
"owner_chats": ["owner@chat.test"], "control_chats": ["control@chat.test"], "read_chats": ["read@chat.test"],
"vehicles": [{"vin": %q, "alias": "Red", "shared": false}], "default_vehicle": "Red", "low_battery_percent": null}`, simulator.OwnedVIN)

// WithTessie turns Tessie on, with a new simulator behind it and Policy installed.
func (h *Host) WithTessie() *simulator.Simulator {
	h.t.Helper()
	sim, err := simulator.Start()
	expect.OK(h.t, err)
	h.t.Cleanup(sim.Close)
	h.TessieEnabled, h.OneCLI = true, sim.OneCLI()
	h.InstallPolicy(Policy)
	return sim
}

// InstallPolicy puts text in the protected store, unchecked.
func (h *Host) InstallPolicy(text string) {
	h.t.Helper()
	path := filepath.Join(h.DataDir, "tessie-authority", "policy.json")
	expect.OK(h.t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path))
}
