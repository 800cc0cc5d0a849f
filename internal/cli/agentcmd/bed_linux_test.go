package agentcmd_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// bed is a running host with every power on. Main owns the cars, family may
// control them, and work may read them.
type bed struct {
	*testbed.Host
	t      testing.TB
	cars   *simulator.Simulator
	bridge *testbed.Process
}

func newBed(t testing.TB) *bed {
	b := &bed{Host: testbed.New(t), t: t}
	b.cars = b.WithTessie()
	notes, err := sample.Install(filepath.Join(b.Root, "harnesses"))
	expect.OK(t, err)
	b.TasksEnabled, b.HarnessRegistry = true, notes.Registry
	b.InstallPolicy(fmt.Sprintf(`{"schema_version": 2, "vehicle_selection": "explicit",
		"owner_chats": [%q], "control_chats": [%q], "read_chats": [%q], "default_vehicle": "Red", "low_battery_percent": null,
		"vehicles": [{"vin": %q, "alias": "Red", "shared": false}, {"vin": %q, "alias": "Blue", "shared": true}]}`,
		coretest.JID("main"), coretest.JID("family"), coretest.JID("work"), simulator.OwnedVIN, simulator.SharedVIN))
	b.Serve()
	for folder, tier := range map[string]string{"main": "main", "family": "trusted", "work": "trusted"} {
		b.AddGroup(folder, tier)
	}
	b.bridge = b.Bridge()
	return b
}

// inside prepares ipc-bridge agent in the container that where describes: a
// folder, and any options of authority exec.
func (b *bed) inside(where string, args ...string) *exec.Cmd {
	return b.Command("authority", append(strings.Fields("exec "+where+" -- ipc-bridge agent"), args...)...)
}

// expect runs a command, which must end with code and print want. The words of
// line come before args.
func (b *bed) expect(code int, want, where, line string, args ...string) string {
	b.t.Helper()
	result := testbed.Finish(b.t, b.inside(where, append(strings.Fields(line), args...)...))
	if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, want) {
		b.t.Fatalf("%s: %s %q: exit %d, want %d with %q\n%s%s", where, line, args, result.Code, code, want, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v: %s", err, text)
	}
	return value
}

// answer waits for a pending approval and gives it the verdict.
func (b *bed) answer(verdict ...string) {
	b.t.Helper()
	var pending []struct {
		ID string `json:"id"`
	}
	testbed.Eventually(b.t, "a run waits for approval", func() bool {
		return json.Unmarshal([]byte(b.Run("approvals", "list", "--json")), &pending) == nil && len(pending) > 0
	})
	b.Run(append(append([]string{"approvals"}, verdict...), pending[0].ID)...)
}

func (b *bed) waitingFiles(folder string) int {
	entries, err := os.ReadDir(b.TaskPath(folder, ""))
	expect.OK(b.t, err)
	return len(entries)
}
