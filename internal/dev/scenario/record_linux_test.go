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
func (h *host) ageLog() (sparse string) {
	h.t.Helper()
	dir, err := heldfs.Open(h.data("authority"))
	expect.OK(h.t, err)
	defer dir.Close()
	log, err := audit.Open(dir, audit.Retention{SegmentBytes: 1, WholeSegments: 3})
	expect.OK(h.t, err)
	filler := audit.Event{Kind: audit.KindRequest, Action: "filler"}
	expect.OK(h.t, log.Record(filler), log.Record(filler), log.Close())
	for _, path := range glob(h.t, h.data("authority", "events-*"))[:2] {
		sparse = strings.Replace(path, "/events-", "/effects-kept-", 1)
		expect.OK(h.t, os.Rename(path, sparse))
	}
	expect.OK(h.t, os.Truncate(sparse, audit.DefaultRetention.KeptBytes))
	return sparse
}

func TestRunsUnderARuleCannotPushOutWhatMatters(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	expect.OK(t, h.control(ipc.NewID(), "unlock"), h.schedule(family, "kept", "first"))
	h.grantEcho()
	h.Run("tasks", "cancel", "kept")
	h.Run("pause")
	h.Run("resume")
	expect.OK(t, h.echo("old-run"))
	expect.Equal(t, service.Stop(), 0)

	// The service reads the files' sizes only when it starts, so the bulk need not stay.
	sparse := h.ageLog()
	h.Serve()
	expect.OK(t, os.Truncate(sparse, 0))

	args := slices.Repeat([]string{strings.Repeat("\U000e0001", 400)}, 32)
	for runs := 0; exists(sparse); runs++ {
		if runs == 200 {
			t.Fatal("the oldest files were never thinned")
		}
		expect.OK(t, h.echo(ipc.NewID(), args...))
	}
	log := h.Run("log", "--effects", "--json")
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

func (h *host) journal() []journalEntry {
	h.t.Helper()
	return decode[[]journalEntry](h.t, h.Run("journal", "list", "--json"))
}

// damageLog changes one byte of the first record that holds text.
func (h *host) damageLog(text string) {
	h.t.Helper()
	path := glob(h.t, h.data("authority", "e*.jsonl"))[0]
	saved, err := os.ReadFile(path)
	expect.OK(h.t, err)
	expect.Says(h.t, saved, text)
	saved[bytes.Index(saved, []byte(text))+1] ^= 1
	expect.OK(h.t, os.WriteFile(path, saved, 0o600))
	expect.Equal(h.t, h.Try("log", "verify").Code, 1)
}

func (h *host) moveLogAway() {
	h.t.Helper()
	for _, path := range glob(h.t, h.data("authority", "e*.jsonl")) {
		expect.OK(h.t, os.Rename(path, filepath.Join(h.Root, filepath.Base(path))))
	}
}

// expectJournalOutlivesLog checks the journal with the service stopped, running, and without the log.
func (h *host) expectJournalOutlivesLog(want []journalEntry) {
	h.t.Helper()
	expect.Equal(h.t, h.journal(), want)
	service := h.Serve()
	expect.Equal(h.t, h.journal(), want)
	expect.Equal(h.t, service.Stop(), 0)
	h.moveLogAway()
	expect.Equal(h.t, h.journal(), want)
}

func TestTheJournalOutlivesItsLog(t *testing.T) {
	t.Parallel()
	t.Run("new", func(t *testing.T) {
		t.Parallel()
		h := newHost(t)
		service := h.start()
		expect.OK(t, h.control(ipc.NewID(), "lock"))
		h.sim.Intercept(func(r simulator.Request) *simulator.Fault {
			if r.Method == "POST" {
				return &simulator.Fault{Drop: true}
			}
			return nil
		})
		h.expectRefused(h.control(ipc.NewID(), "flash"), refusal.Uncertain)
		unresolved := decode[[]identified](t, h.Run("journal", "list", "--unresolved", "--json"))
		h.Run("journal", "resolve", unresolved[0].ID, "the lights did flash")
		expect.Equal(t, service.Stop(), 0)
		h.damageLog(`"action":"resolve"`)
		h.expectJournalOutlivesLog([]journalEntry{{family, "lock", "complete"}, {family, "flash", "resolved"}})
	})
	for name, damaged := range map[string]string{"another_record": `"kind":"group"`, "an_intent": `"action":"flash"`} {
		t.Run("released_with_damage_to_"+name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.installReleasedData()
			h.damageLog(damaged)
			h.expectJournalOutlivesLog([]journalEntry{
				{family, "lock", "complete"}, {family, "start_climate", "complete"},
				{family, "flash", "resolved"}, {family, "stop_climate", "uncertain"},
			})
		})
	}
}

func TestALogThatCannotGoOnLeavesTheOwnerInControl(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	expect.OK(t, h.control(ipc.NewID(), "lock"))
	expect.Equal(t, service.Stop(), 0)
	h.damageLog(`"action":"stop"`)

	expect.Equal(t, h.journal(), []journalEntry{{family, "lock", "complete"}})
	h.Run("pause")
	for _, line := range []string{"serve", "init", "status", "doctor", "resume", "group set " + family + " --tier main"} {
		command := h.Start(h.Command("authority", strings.Fields(line)...))
		expect.Equal(t, h.awaitExit(command), 1)
		expect.Says(t, command.Output(), "is damaged", "a new log will begin")
	}
	h.moveLogAway()
	h.Serve()
	h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Paused)
	expect.Equal(t, h.tiers()[family], "trusted")
	expect.Equal(t, len(h.effects(audit.KindService, "pause")), 1)
}

// installReleasedData copies in what the first release stored, with the modes of a store.
func (h *host) installReleasedData() {
	h.t.Helper()
	expect.OK(h.t, os.RemoveAll(h.DataDir), os.CopyFS(h.DataDir, os.DirFS("../compat/testdata/v0.1/data")))
	expect.OK(h.t, filepath.WalkDir(h.DataDir, func(path string, entry fs.DirEntry, err error) error {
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
	h := newHost(t)
	service := h.start()
	h.grantEcho()
	var policies, registries []string
	use := func() {
		t.Helper()
		registry, err := os.ReadFile(h.HarnessRegistry)
		policy, policyErr := os.ReadFile(h.data("tessie-authority", "policy.json"))
		expect.OK(t, err, policyErr, h.control(ipc.NewID(), "lock"), h.echo(ipc.NewID()))
		policies = append(policies, fmt.Sprintf("%x", sha256.Sum256(policy)))
		registries = append(registries, fmt.Sprintf("%x", sha256.Sum256(registry)))
	}
	use()
	use()
	h.InstallPolicy(testbed.Policy + "\n")
	registry, err := os.ReadFile(h.HarnessRegistry)
	expect.OK(t, err, os.WriteFile(h.HarnessRegistry, append(registry, '\n'), 0o600))
	use()
	service.Kill()
	h.Serve()
	use()

	digests := func(kind audit.Kind, action string, verdict audit.Verdict) (digests []string) {
		for _, record := range h.effects(kind, action) {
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
	h := newHost(t)
	h.start()
	id := ipc.NewID()
	expect.OK(t, h.control(id, "lock"))
	h.InstallPolicy(strings.ReplaceAll(testbed.Policy, simulator.OwnedVIN, simulator.AsleepVIN))
	h.expectRefused(h.control(id, "lock"), refusal.Denied)
	h.InstallPolicy(testbed.Policy)
	expect.OK(t, h.control(id, "lock"))
	expect.Equal(t, h.sim.Posts(), 1)
}

func TestARefusalSaysWhetherTheIDWasLookedUp(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start()
	h.grantEcho()
	used := ipc.NewID()
	expect.OK(t, h.control(used, "lock"), h.echo(used), h.schedule(family, used, "first"))
	check := func(err error, code refusal.Code, lookedUp bool) {
		t.Helper()
		h.expectRefused(err, code)
		if rpc.LookedUp(err) != lookedUp {
			t.Errorf("%s: want id_looked_up %t", code, lookedUp)
		}
	}
	check(h.control(used, "unlock"), refusal.BindingMismatch, true)
	check(h.echo(used, "other"), refusal.BindingMismatch, true)
	check(h.schedule(family, used, "other"), refusal.BindingMismatch, true)
	_, err := h.Agent.PauseTask(t.Context(), &pb.PauseTaskRequest{Group: family, RequestId: ipc.NewID(), TaskId: "none"})
	check(err, refusal.TaskNotFound, true)
	check(h.control(used, "wake"), refusal.InvalidRequest, false)

	h.Run("pause")
	check(h.control(ipc.NewID(), "lock"), refusal.Paused, true)
	check(h.echo(ipc.NewID()), refusal.Paused, true)

	// Each of these ids did have its effect, which the refusal must not deny.
	h.InstallPolicy("{")
	check(h.control(used, "lock"), refusal.Policy, false)
	h.InstallPolicy(strings.ReplaceAll(testbed.Policy, "control@", "other@"))
	check(h.control(used, "lock"), refusal.Denied, false)
	h.InstallPolicy(testbed.Policy)
	checkEveryPower := func(code refusal.Code) {
		t.Helper()
		check(h.control(used, "lock"), code, false)
		check(h.echo(used), code, false)
		check(h.schedule(family, used, "first"), code, false)
	}
	expect.OK(t, os.Chmod(h.data("authority"), 0o755))
	checkEveryPower(refusal.Storage)
	expect.OK(t, os.Chmod(h.data("authority"), 0o700))
	h.Run("group", "set", family, "--tier", "untrusted")
	checkEveryPower(refusal.Denied)
	h.Run("group", "remove", family)
	checkEveryPower(refusal.UnknownGroup)
}
