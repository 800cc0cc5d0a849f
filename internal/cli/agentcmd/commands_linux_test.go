package agentcmd_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/agent"
	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

const success, failure, usage, unconfirmed, denied, hold = 0, 1, 2, 3, 4, 5

func TestEveryOperationHasACommand(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	allowAll := []string{"rules", "add", "allow", "--group", "main"}
	for _, op := range operation.All {
		if op.IsControl() {
			allowAll = append(allowAll, "--control", op.Name)
		}
	}
	r.Run(allowAll...)
	controls := 0
	for _, op := range operation.All {
		line := op.Name
		for name, value := range simulator.Arguments(op.Name) {
			line += " --" + strings.ReplaceAll(name, "_", "-") + " " + value
		}
		switch {
		case !op.IsControl():
			r.expect(success, "{", "main", "read "+line)
			continue
		case op.Readback == nil:
			r.expect(success, "Red: "+op.Name+" accepted", "main", "control "+line)
		default:
			r.expect(success, "Red: "+op.Name+" confirmed", "main", "control "+line)
		}
		controls++
	}
	if car := r.sim.Car(simulator.OwnedVIN); r.sim.Posts() != controls || car.Temperature != 21.5 || car.ChargeLimit != 70 || car.Destination != "Berlin" {
		t.Errorf("%d POSTs for %d controls left %+v", r.sim.Posts(), controls, car)
	}
}

func TestVehicleExitCodes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.expect(success, "Red    "+simulator.OwnedVIN+"  true     false   control", "family", "vehicles")
	r.expect(success, `"role": "read"`, "work --session maintenance", "vehicles --json")
	r.expect(denied, `"outcome": "denied"`, "work", "control lock --json")
	r.expect(denied, "denied", "family", "read location")
	r.expect(usage, "percent must be a whole number from 50 to 100", "family", "control set_charge_limit --percent 20")
	r.expect(usage, "unknown command", "family", "control wake")
	r.expect(usage, "negative", "family", "vehicles --timeout -1s")
	r.expect(failure, `"Blue" (`+simulator.SharedVIN+")", "family", "control lock --alias Green")
	r.expect(failure, "(confirmation)", "family", "control lock --alias Red --vin "+simulator.SharedVIN)
	if r.sim.Posts() != 0 {
		t.Fatalf("%d refused controls were sent", r.sim.Posts())
	}

	r.expect(success, "Blue: unlock confirmed", "family", "control unlock --vin "+simulator.SharedVIN)
	for i, c := range []struct {
		fault *simulator.Fault
		code  int
		want  string
	}{
		// The car is unlocked already, but by state from before this dispatch.
		{&simulator.Fault{Body: `{"result":true}`}, unconfirmed, "no state from after the dispatch"},
		{&simulator.Fault{Body: `{"result":false}`}, failure, "declined"},
		{&simulator.Fault{Act: true, Drop: true}, unconfirmed, "(uncertain)"},
		{&simulator.Fault{Act: true, Status: http.StatusServiceUnavailable}, success, "confirmed"},
	} {
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Method == http.MethodPost {
				return c.fault
			}
			return nil
		})
		if r.expect(c.code, c.want, "family", "control unlock --settle 0s"); r.sim.Posts() != 2+i {
			t.Fatalf("%d POSTs for %d controls", r.sim.Posts(), 2+i)
		}
	}
}

func TestAWithdrawnControlNeverRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bridge.Stop()
	r.expect(failure, "(withdrawn)", "family", "control lock --timeout 1ms --alias Red --vin "+simulator.OwnedVIN)
	r.Bridge()
	if r.expect(success, "Red: unlock confirmed", "family", "control unlock"); r.sim.Posts() != 1 {
		t.Errorf("%d POSTs", r.sim.Posts())
	}
}

func TestALostReportIsNoFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	expect.OK(t, err)
	defer full.Close()
	for line, want := range map[string]int{"control lock": unconfirmed, "read state": failure} {
		cmd := r.Command("ipc-bridge", append(strings.Fields("agent "+line), "--dir", filepath.Join(r.IPCDir, "family"))...)
		if cmd.Stdout = full; cmd.Run() == nil || cmd.ProcessState.ExitCode() != want {
			t.Errorf("%s: %v, want exit %d", line, cmd.ProcessState, want)
		}
	}
}

func TestHarnessCommands(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.expect(success, "add, show, echo", "family", "harness list")
	r.expect(denied, "denied", "family", "harness run notes erase")
	r.expect(usage, "a subcommand", "family", "harness run notes -- echo")
	for _, c := range []struct {
		verdict string
		args    []string
		code    int
		want    string
	}{
		{"approve", []string{"echo", "--global-flag=--json", "--", "a b", "--json", "\x1b[2J"}, success, "[a b]\n[--json]\n[\\x1b[2J]\n"},
		{"approve", []string{"fail", "--", "4", "no such note"}, failure, "no such note\nipc-bridge: failed (harness_exit): the harness exited with code 4"},
		{"deny", []string{"show"}, denied, "approval_denied"},
	} {
		run := r.Start(r.inside("family", append([]string{"harness", "run", "notes"}, c.args...)...))
		if r.answer(c.verdict); run.Exit() != c.code || !strings.Contains(run.Output(), c.want) {
			t.Errorf("%q: exit %d: %s", c.args, run.Exit(), run.Output())
		}
	}
}

func TestTaskCommands(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const task, cron = " --prompt check --script true --timezone local --cron", "0 7 * * *"
	r.expect(success, "floating_once: true", "family", "tasks capabilities")
	r.expect(success, "[]", "family", "tasks list --json")
	r.expect(hold, `"code": "stale"`, "family", "tasks list --json --since 2999-01-01T00:00:00Z")
	r.expect(failure, "hour", "family", "tasks schedule"+task, "0 25 * * *")
	r.expect(usage, "none of the others", "family", "tasks schedule --interval 60000"+task, cron)

	created := expect.JSON[agent.ChangedTask](t, r.expect(success, "T07:00:00.000Z", "family", "tasks schedule --json --id morning"+task, cron))
	since := " morning --since " + created.RequestedAt
	r.expect(success, "verified created", "family", "tasks verify created"+since+task, cron)
	r.expect(success, "verified watcher", "family", "tasks verify watcher"+since+task, cron)
	r.expect(success, "verified created", "main", "tasks verify created --group family"+since+task, cron)
	r.expect(hold, "(mismatch)", "family", "tasks verify created"+since+task, "0 8 * * *")
	r.expect(hold, "(present)", "family", "tasks verify absent"+since)
	r.expect(failure, "(task_exists)", "family", "tasks schedule --id morning"+task, cron)
	r.expect(success, "[]", "work", "tasks list --json")
	r.expect(denied, "morning: denied", "work", "tasks cancel morning")

	occurrence := fmt.Sprintf(`{"taskId":"morning","scheduledFor":%q`, "2025-03-09T05:30:00.000Z")
	dispatched := "family --env NANOCLAW_TASK_OCCURRENCE=" + occurrence + "} --env NANOCLAW_TASK_DISPATCH=" + occurrence + `,"schema_version":1,"timezone":"America/Denver"}`
	r.expect(success, "on 2025-03-08 in America/Denver", dispatched, "tasks verify due morning"+task, cron)
	r.expect(hold, "(dispatch)", "family", "tasks verify due morning"+task, cron)

	r.expect(success, "morning: next run 2999-01-01T00:00:00.000Z", "family", "tasks update morning --script= --timezone= --once 2999-01-01T00:00:00Z")
	r.expect(success, "morning: paused", "family", "tasks pause morning")
	r.expect(success, "other: next run", "main", "tasks schedule --id other --interval 3600000 --prompt p --chat "+coretest.JID("work"))
	got := expect.JSON[[]taskproof.Task](t, r.expect(success, "", "main", "tasks list --json --group family"))
	if len(got) != 1 || got[0].Status != "paused" || got[0].Script != "" || got[0].Timezone != "" || got[0].Prompt != "check" {
		t.Errorf("main lists %+v", got)
	}
	r.expect(success, "morning: resumed", "family", "tasks resume morning")

	printed := r.expect(success, `"outcome": "cancelled"`, "family", "tasks cancel morning --json")
	attempt := " morning --request-id " + expect.JSON[ipc.Receipt](t, printed).RequestID
	r.expect(success, "verified cancelled", "family", "tasks verify cancelled"+attempt+" --receipt", printed)
	r.expect(hold, "(receipt)", "family", "tasks verify cancelled"+attempt+"0 --receipt", printed)
	r.expect(hold, "only failed", "family", "tasks verify cancel-again"+attempt+task, cron, "--receipt", printed)
	r.expect(success, "verified absent", "family", "tasks verify absent"+since)
	r.expect(success, "morning: absent", "family", "tasks cancel morning")
}

func TestSnapshotsAreReadOnlyAtTheirFixedPath(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	cmd := r.Command("ipc-bridge", "agent", "tasks", "list", "--dir", filepath.Join(r.IPCDir, "family"))
	cmd.Env = append(cmd.Env, "NANOCLAW_GROUP_FOLDER=family")
	if result := testbed.Finish(t, cmd); result.Code != hold || result.Stdout != "" || strings.Contains(result.Stderr, r.IPCDir) {
		t.Errorf("%+v", result)
	}
}
