package agentcmd_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// rig is a running host with every power on. Main owns the cars, family may
// control them, and work may read them.
type rig struct {
	*testbed.Host
	t      testing.TB
	sim    *simulator.Simulator
	bridge *testbed.Process
}

func newRig(t testing.TB) *rig {
	r := &rig{Host: testbed.New(t), t: t}
	r.sim = r.WithTessie()
	r.WithHarness()
	r.TasksEnabled = true
	r.InstallPolicy(fmt.Sprintf(`{"schema_version": 2, "vehicle_selection": "explicit",
		"owner_chats": [%q], "control_chats": [%q], "read_chats": [%q], "default_vehicle": "Red", "low_battery_percent": null,
		"vehicles": [{"vin": %q, "alias": "Red", "shared": false}, {"vin": %q, "alias": "Blue", "shared": true}]}`,
		coretest.JID("main"), coretest.JID("family"), coretest.JID("work"), simulator.OwnedVIN, simulator.SharedVIN))
	r.Serve()
	for folder, tier := range map[string]string{"main": "main", "family": "trusted", "work": "trusted"} {
		r.AddGroup(folder, tier)
	}
	r.bridge = r.Bridge()
	return r
}

// inside prepares ipc-bridge agent in the container that where describes: a
// folder, and any options of authority exec.
func (r *rig) inside(where string, args ...string) *exec.Cmd {
	return r.Command("authority", append(strings.Fields("exec "+where+" -- ipc-bridge agent"), args...)...)
}

// expect runs a command, which must end with code and print want. The words of
// line come before args.
func (r *rig) expect(code int, want, where, line string, args ...string) string {
	r.t.Helper()
	result := testbed.Finish(r.t, r.inside(where, append(strings.Fields(line), args...)...))
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, want) {
		r.t.Fatalf("%s: %s %q: exit %d, want %d with %q\n%s%s", where, line, args, result.Code, code, want, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// answer waits for a pending approval and gives it the verdict.
func (r *rig) answer(verdict ...string) {
	r.t.Helper()
	var pending []struct {
		ID string `json:"id"`
	}
	expect.Eventually(r.t, "a run waits for approval", func() bool {
		return json.Unmarshal([]byte(r.Run("approvals", "list", "--json")), &pending) == nil && len(pending) > 0
	})
	r.Run(append(append([]string{"approvals"}, verdict...), pending[0].ID)...)
}

func (r *rig) waitingFiles(folder string) int {
	entries, err := os.ReadDir(r.TaskPath(folder, ""))
	expect.OK(r.t, err)
	return len(entries)
}
