package scenario_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// ageLog makes the present log the oldest file of the last bounded stage. After
// it comes a sparse file, which stands for enough later runs to fill that stage.
func (r *rig) ageLog() (sparse string) {
	r.t.Helper()
	dir, err := heldfs.Open(r.data("authority"))
	expect.OK(r.t, err)
	defer dir.Close()
	log, err := audit.Open(dir, audit.Retention{SegmentBytes: 1, WholeSegments: 3})
	expect.OK(r.t, err)
	filler := audit.Event{Kind: audit.KindRequest, Action: "filler"}
	expect.OK(r.t, log.Record(filler), log.Record(filler), log.Close())
	for _, path := range expect.Must(filepath.Glob(r.data("authority", "events-*")))[:2] {
		sparse = strings.Replace(path, "/events-", "/effects-kept-", 1)
		expect.OK(r.t, os.Rename(path, sparse))
	}
	expect.OK(r.t, os.Truncate(sparse, audit.DefaultRetention.KeptBytes))
	return sparse
}

func TestRunsUnderARuleCannotPushOutWhatMatters(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	expect.OK(t, r.control(ipc.NewID(), "unlock"), r.schedule(family, "kept", "first"))
	r.grantEcho()
	r.Run("tasks", "cancel", "kept")
	r.Run("pause")
	r.Run("resume")
	expect.OK(t, r.echo("old-run"))
	expect.Equal(t, service.Stop(), 0)

	// The service reads the files' sizes only when it starts, so the bulk need not stay.
	sparse := r.ageLog()
	r.Serve()
	expect.OK(t, os.Truncate(sparse, 0))

	args := slices.Repeat([]string{strings.Repeat("\U000e0001", 400)}, 32)
	for runs := 0; expect.Exists(sparse); runs++ {
		if runs == 200 {
			t.Fatal("the oldest files were never thinned")
		}
		expect.OK(t, r.echo(ipc.NewID(), args...))
	}
	log := r.Run("log", "--effects", "--json")
	expect.Equal(t, strings.Contains(log, "old-run"), false)
	for _, want := range []audit.Event{
		{Kind: audit.KindTessie, Action: "unlock"}, {Kind: audit.KindRule, Action: "grant"},
		{Kind: audit.KindGroup, Action: "add"}, {Kind: audit.KindTask, Action: "cancel"},
		{Kind: audit.KindService, Action: "pause"}, {Kind: audit.KindService, Action: "resume"},
	} {
		if !strings.Contains(log, fmt.Sprintf(`"kind":%q,"action":%q`, want.Kind, want.Action)) {
			t.Errorf("the log lost %s %s", want.Kind, want.Action)
		}
	}
}

type journalEntry struct {
	Group  string `json:"group"`
	Action string `json:"action"`
	State  string `json:"state"`
}

func (r *rig) journal() []journalEntry {
	r.t.Helper()
	return expect.JSON[[]journalEntry](r.t, r.Run("journal", "list", "--json"))
}

// damageLog changes one byte of the first record that holds text.
func (r *rig) damageLog(text string) {
	r.t.Helper()
	path := expect.Must(filepath.Glob(r.data("authority", "e*.jsonl")))[0]
	saved, err := os.ReadFile(path)
	expect.OK(r.t, err)
	expect.Says(r.t, saved, text)
	saved[bytes.Index(saved, []byte(text))+1] ^= 1
	expect.OK(r.t, os.WriteFile(path, saved, 0o600))
	expect.Equal(r.t, r.Try("log", "verify").Code, 1)
}

func (r *rig) moveLogAway() {
	r.t.Helper()
	for _, path := range expect.Must(filepath.Glob(r.data("authority", "e*.jsonl"))) {
		expect.OK(r.t, os.Rename(path, filepath.Join(r.Root, filepath.Base(path))))
	}
}

// expectJournalOutlivesLog checks the journal with the service stopped, running, and without the log.
func (r *rig) expectJournalOutlivesLog(want []journalEntry) {
	r.t.Helper()
	expect.Equal(r.t, r.journal(), want)
	service := r.Serve()
	expect.Equal(r.t, r.journal(), want)
	expect.Equal(r.t, service.Stop(), 0)
	r.moveLogAway()
	expect.Equal(r.t, r.journal(), want)
}

func TestTheJournalOutlivesItsLog(t *testing.T) {
	t.Parallel()
	t.Run("new", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		service := r.start()
		expect.OK(t, r.control(ipc.NewID(), "lock"))
		r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Method == "POST" {
				return &simulator.Fault{Drop: true}
			}
			return nil
		})
		r.expectRefused(r.control(ipc.NewID(), "flash"), refusal.Uncertain)
		unresolved := expect.JSON[[]identified](t, r.Run("journal", "list", "--unresolved", "--json"))
		r.Run("journal", "resolve", unresolved[0].ID, "the lights did flash")
		expect.Equal(t, service.Stop(), 0)
		r.damageLog(`"action":"resolve"`)
		r.expectJournalOutlivesLog([]journalEntry{{family, "lock", "complete"}, {family, "flash", "resolved"}})
	})
	for name, damaged := range map[string]string{"another_record": `"kind":"group"`, "an_intent": `"action":"flash"`} {
		t.Run("released_with_damage_to_"+name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.installReleasedData()
			r.damageLog(damaged)
			r.expectJournalOutlivesLog([]journalEntry{
				{family, "lock", "complete"}, {family, "start_climate", "complete"},
				{family, "flash", "resolved"}, {family, "stop_climate", "uncertain"},
			})
		})
	}
}

func TestALogThatCannotGoOnLeavesTheOwnerInControl(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	expect.OK(t, r.control(ipc.NewID(), "lock"))
	expect.Equal(t, service.Stop(), 0)
	r.damageLog(`"action":"stop"`)

	expect.Equal(t, r.journal(), []journalEntry{{family, "lock", "complete"}})
	r.Run("pause")
	for _, line := range []string{"serve", "init", "status", "doctor", "resume", "group set " + family + " --tier main"} {
		command := r.Start(r.Command("authority", strings.Fields(line)...))
		expect.Equal(t, r.awaitExit(command), 1)
		expect.Says(t, command.Output(), "is damaged", "a new log will begin")
	}
	r.moveLogAway()
	r.Serve()
	r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Paused)
	expect.Equal(t, r.tiers()[family], "trusted")
	expect.Equal(t, len(r.effects(audit.KindService, "pause")), 1)
}

// installReleasedData copies in what the first release stored, with the modes of a store.
func (r *rig) installReleasedData() {
	r.t.Helper()
	expect.OK(r.t, os.RemoveAll(r.DataDir), os.CopyFS(r.DataDir, os.DirFS("../compat/testdata/v0.1/data")))
	expect.OK(r.t, filepath.WalkDir(r.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.Chmod(path, 0o700)
		}
		return os.Chmod(path, 0o600)
	}))
}

func TestEachPolicyAndRegistryIsLoggedOnceAndNamedInIntents(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.grantEcho()
	var policies, registries []string
	use := func() {
		t.Helper()
		registry, err := os.ReadFile(r.HarnessRegistry)
		policy, policyErr := os.ReadFile(r.data("tessie-authority", "policy.json"))
		expect.OK(t, err, policyErr, r.control(ipc.NewID(), "lock"), r.echo(ipc.NewID()))
		policies = append(policies, fmt.Sprintf("%x", sha256.Sum256(policy)))
		registries = append(registries, fmt.Sprintf("%x", sha256.Sum256(registry)))
	}
	use()
	use()
	r.InstallPolicy(testbed.Policy + "\n")
	registry, err := os.ReadFile(r.HarnessRegistry)
	expect.OK(t, err, os.WriteFile(r.HarnessRegistry, append(registry, '\n'), 0o600))
	use()
	service.Kill()
	r.Serve()
	use()

	digests := func(kind audit.Kind, action string, verdict audit.Verdict) (digests []string) {
		for _, record := range r.effects(kind, action) {
			if record.Verdict == verdict {
				digests = append(digests, record.Digest)
			}
		}
		return digests
	}
	expect.Equal(t, digests(audit.KindService, "policy", audit.Done), policies[1:3])
	expect.Equal(t, digests(audit.KindService, "registry", audit.Done), registries[1:3])
	expect.Equal(t, digests(audit.KindTessie, "lock", audit.Allowed), policies)
	expect.Equal(t, digests(audit.KindHarness, "run", audit.Allowed), append(registries[:1:1], registries...))
}

func TestAReceiptIsNotReplayedForAVehicleThatIsNoLongerListed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	id := ipc.NewID()
	expect.OK(t, r.control(id, "lock"))
	r.InstallPolicy(strings.ReplaceAll(testbed.Policy, simulator.OwnedVIN, simulator.AsleepVIN))
	r.expectRefused(r.control(id, "lock"), refusal.Denied)
	r.InstallPolicy(testbed.Policy)
	expect.OK(t, r.control(id, "lock"))
	expect.Equal(t, r.sim.Posts(), 1)
}

func TestARefusalSaysWhetherTheIDWasLookedUp(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.grantEcho()
	used := ipc.NewID()
	expect.OK(t, r.control(used, "lock"), r.echo(used), r.schedule(family, used, "first"))
	check := func(err error, code refusal.Code, lookedUp bool) {
		t.Helper()
		r.expectRefused(err, code)
		if rpc.LookedUp(err) != lookedUp {
			t.Errorf("%s: want id_looked_up %t", code, lookedUp)
		}
	}
	check(r.control(used, "unlock"), refusal.BindingMismatch, true)
	check(r.echo(used, "other"), refusal.BindingMismatch, true)
	check(r.schedule(family, used, "other"), refusal.BindingMismatch, true)
	_, err := r.Agent.PauseTask(t.Context(), &pb.PauseTaskRequest{Group: family, RequestId: ipc.NewID(), TaskId: "none"})
	check(err, refusal.TaskNotFound, true)
	check(r.control(used, "wake"), refusal.InvalidRequest, false)

	r.Run("pause")
	check(r.control(ipc.NewID(), "lock"), refusal.Paused, true)
	check(r.echo(ipc.NewID()), refusal.Paused, true)

	// Each of these ids did have its effect, which the refusal must not deny.
	r.InstallPolicy("{")
	check(r.control(used, "lock"), refusal.Policy, false)
	r.InstallPolicy(strings.ReplaceAll(testbed.Policy, "control@", "other@"))
	check(r.control(used, "lock"), refusal.Denied, false)
	r.InstallPolicy(testbed.Policy)
	checkEveryPower := func(code refusal.Code) {
		t.Helper()
		check(r.control(used, "lock"), code, false)
		check(r.echo(used), code, false)
		check(r.schedule(family, used, "first"), code, false)
	}
	expect.OK(t, os.Chmod(r.data("authority"), 0o755))
	checkEveryPower(refusal.Storage)
	expect.OK(t, os.Chmod(r.data("authority"), 0o700))
	r.Run("group", "set", family, "--tier", "untrusted")
	checkEveryPower(refusal.Denied)
	r.Run("group", "remove", family)
	checkEveryPower(refusal.UnknownGroup)
}
