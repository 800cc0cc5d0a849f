package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestRepeatGetsTheStoredResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.install(`echo ran >>notes.txt; printf 'a\0b\377'; head -c 70000 /dev/zero >&2; exit 3`)
	first := r.approved(call("a", "add"), approval.Once).ends("")
	if first.RC != 3 || first.Stdout != "a\x00b\uFFFD" || !first.Truncated || len(first.Stderr) != sandbox.MaxOutput {
		t.Errorf("rc %d, stdout %q, truncated %v, %d bytes of stderr", first.RC, first.Stdout, first.Truncated, len(first.Stderr))
	}
	r.restart()
	expect.OK(r.t, r.core.Pause.Set(true))
	expect.OK(r.t, os.Remove(r.notes.Registry))
	late := call("a", "add")
	late.WrittenAt = late.WrittenAt.Add(-time.Hour)
	if again := r.send(late).ends(""); again != first {
		t.Error("the repeat got another result")
	}
	r.send(call("a", "add", "else")).ends(refusal.BindingMismatch)
	demote(r)
	r.send(late).ends(refusal.Denied)
	r.wantBook("ran\n")
}

func TestOwnersRefusalIsFinalForThatID(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.approved(call("a", "add", "x"), approval.Denied).ends(refusal.ApprovalDenied)
	r.allowAlways("family", "add")
	r.send(call("a", "add", "x")).ends(refusal.ApprovalDenied)
	r.wantBook("")

	r = newRig(t, func(s *settings.Settings) { s.ApprovalTTL = time.Millisecond })
	for range 2 {
		r.send(call("a", "add", "x")).ends(refusal.ApprovalExpired)
	}
	if events := r.events("a"); len(events) != 3 {
		t.Errorf("want one question and two refusals, got %+v", events)
	}
	r.wantBook("")
}

func TestRepeatWaitsForARequestThatIsUnderWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	request := call("a", "wait", "go")
	first, question := r.ask(request)
	request.WrittenAt = request.WrittenAt.Add(-time.Minute)
	other := r.queue(call("a", "add"))
	expect.Equal(t, len(r.core.Desk.Pending()), 1)
	r.answer(question, approval.Once)
	r.awaitLines("family", 1)

	first.leave()
	third := r.queue(request)
	defer other.ends(refusal.BindingMismatch)
	r.letGo("family")
	if result := third.ends(""); result.RC != 0 {
		t.Errorf("the run did not outlast its callers: %+v", result)
	}
	r.wantBook("waiting for go\n")
}

func TestRunCutOffByAShutdownIsUncertainForGood(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	d := r.approved(call("a", "wait", "go"), approval.Always)
	r.awaitLines("family", 1)
	r.restart()
	d.ends(refusal.Uncertain)
	if last := r.events("a")[3]; last.Verdict != audit.Uncertain || !last.Effect {
		t.Errorf("logged %+v", last)
	}
	r.send(call("a", "wait", "go")).ends(refusal.Uncertain)
	r.wantBook("waiting for go\n")
}

func TestTimeoutIsAResult(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.notes.Entry.TimeoutSeconds = 1
	expect.OK(r.t, r.notes.WriteRegistry())
	result := r.approved(call("a", "wait", "go"), approval.Once).ends("")
	if again := r.send(call("a", "wait", "go")).ends(""); !result.TimedOut || again != result {
		t.Errorf("got %+v, then %+v", result, again)
	}
}

func TestProgramThatCannotStartIsNotUncertain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(r.t, os.WriteFile(r.notes.Entry.Command, []byte("#!missing\n"), 0o700))
	r.approved(call("a", "add"), approval.Once).ends(refusal.HarnessFailed)
	r.send(call("a", "add")).ends(refusal.HarnessFailed)
}

func TestNoRunWithoutADurableIntent(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*rig){
		"event log": func(r *rig) {
			for _, segment := range expect.Must(filepath.Glob(r.core.Stores.Authority.Join("events*"))) {
				expect.OK(r.t, os.Rename(segment, segment+".moved"))
			}
		},
		"ledger": func(r *rig) {
			r.exec("CREATE TRIGGER full BEFORE INSERT ON harness_requests BEGIN SELECT raise(FAIL, 'full'); END")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.allowAlways("family", "add")
			spoil(r)
			r.send(call("a", "add", "x")).ends(refusal.Storage)
			r.wantBook("")
		})
	}
}

func TestLedgerIsBoundedAndForgetsNoID(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	r.send(call("old", "add", "x")).ends("")
	r.exec("UPDATE harness_tallies SET requests = requests + ?", keptOutputs-2)
	r.send(call("a", "add", "y")).ends("")
	if result := r.send(call("old", "add", "x")).ends(""); result != (sandbox.Result{Stdout: "added to notes.txt\n"}) {
		t.Errorf("the oldest kept output: %+v", result)
	}
	r.exec("UPDATE harness_tallies SET requests = ?", maxRequests-1)
	r.send(call("last", "add", "z")).ends("")
	r.send(call("too-many", "add", "!")).ends(refusal.Denied)
	if result := r.send(call("old", "add", "x")).ends(""); result != (sandbox.Result{Truncated: true}) {
		t.Errorf("an output that was let go: %+v", result)
	}
	r.wantBook("x\ny\nz\n")
}

func TestRunsAreBoundedAndOneGroupLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	folders := []string{"family", "second", "third"}
	for _, folder := range folders {
		coretest.AddGroup(t, r.core, folder, group.Trusted)
		r.allowAlways(folder, "wait")
	}
	var deliveries []*delivery
	send := func(folder string, count int) {
		for range count {
			request := call(fmt.Sprint("a", len(deliveries)), "wait", "go")
			request.Folder = folder
			deliveries = append(deliveries, r.queue(request))
		}
	}
	send("family", maxRunningPerGroup+2)
	r.awaitLines("family", maxRunningPerGroup)
	send("second", sandbox.MaxRunning-maxRunningPerGroup)
	r.awaitLines("second", sandbox.MaxRunning-maxRunningPerGroup)
	send("third", 1)
	next := r.turns.Join(struct{}{}, time.Now())
	next.Leave()
	if !next.Behind || r.book("third") != "" || strings.Count(r.book("family"), "\n") != maxRunningPerGroup {
		t.Errorf("too many run: %q, %q", r.book("family"), r.book("third"))
	}
	for _, folder := range folders {
		r.letGo(folder)
	}
	for _, d := range deliveries {
		d.ends("")
	}
	expect.Equal(t, r.turns.HasEarlier(struct{}{}, time.Now()), false)
}

func TestRequestsUnderWayAreBoundedPerGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	r.holdEveryTurn()
	for i := range maxRequestsPerGroup {
		r.queue(call(fmt.Sprint(i), "add"))
	}
	r.send(call("a", "add")).ends(refusal.Busy)
}

func TestHarnessSeesItsWorkspaceAndNothingElseOfOurs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	coretest.AddGroup(t, r.core, "main", group.Main)
	r.install(`shift; pwd; for path; do [ -e "$path" ] && echo "$path"; done; touch "$0" 2>/dev/null && echo writable; :`)
	paths := []string{r.core.Stores.Authority.Path(), r.core.Stores.Tessie.Path(), r.config.IPCDir, r.inWorkspace("main", ""), r.notes.Registry}
	if result := r.approved(call("a", "add", append(paths, r.notes.Script)...), approval.Once).ends(""); result.Stdout != sandbox.WorkspacePath+"\n"+r.notes.Script+"\n" {
		t.Errorf("it saw:\n%s", result.Stdout)
	}
}

func TestNetworkIsOpenOnlyIfTheEntrySaysSo(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	listener := expect.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	r.install(`bash -c "exec 3<>/dev/tcp/127.0.0.1/$2"`)
	for _, open := range []bool{false, true} {
		r.notes.Entry.Network = open
		expect.OK(r.t, r.notes.WriteRegistry())
		d, question := r.ask(call(fmt.Sprint(open), "add", port))
		expect.Equal(t, strings.Contains(question.Text(), "OPEN"), open)
		r.answer(question, approval.Always)
		expect.Equal(t, d.ends("").RC == 0, open)
	}
}

func TestWorkspaceThatIsALinkIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "add")
	workspace := r.inWorkspace("family", "")
	expect.OK(r.t, os.Remove(workspace), os.Symlink(t.TempDir(), workspace))
	r.send(call("a", "add", "x")).ends(refusal.Storage)
	r.wantBook("")
}

func TestLinkedProgramRuns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tools := filepath.Dir(r.notes.Venv)
	interpreter, link := filepath.Join(r.notes.Venv, "bin", "python"), filepath.Join(tools, "linked")
	expect.OK(r.t, os.Symlink("/bin/sh", filepath.Join(tools, "sh")))
	expect.OK(r.t, os.Symlink("../../sh", interpreter))
	expect.OK(r.t, os.WriteFile(r.notes.Entry.Command, []byte("#!"+interpreter+"\n. "+r.notes.Script), 0o700))
	expect.OK(r.t, os.Symlink(r.notes.Entry.Command, link))
	r.notes.Entry.Command = link
	expect.OK(r.t, r.notes.WriteRegistry())
	r.approved(call("a", "add", "x"), approval.Once).ends("")
	r.wantBook("x\n")
}

func TestFingerprintIsStable(t *testing.T) {
	request := Request{Name: "notes", GlobalFlags: []string{"--json"}, Subcommand: "add", Args: []string{"é", ""}}
	if got := fmt.Sprintf("%x", request.fingerprint()); got != "87a89e2371c9b63b8671dcc26d0201424d4fd82d942ef0ae3c3851d543c930f5" {
		t.Errorf("got %s", got)
	}
}

func TestFingerprintTellsCallsApart(t *testing.T) {
	text := rapid.StringOfN(rapid.SampledFrom([]rune("a ")), 0, 1, -1)
	texts := rapid.SliceOfN(text, 0, 2)
	seen := map[fingerprint]string{}
	expect.Property(t, func(t *rapid.T) {
		for range 20 {
			request := Request{Name: text.Draw(t, "name"), GlobalFlags: texts.Draw(t, "flags"), Subcommand: text.Draw(t, "subcommand"), Args: texts.Draw(t, "args")}
			described := fmt.Sprintf("%q %q %q %q", request.Name, request.GlobalFlags, request.Subcommand, request.Args)
			if other, ok := seen[request.fingerprint()]; ok && other != described {
				t.Fatalf("%s and %s share a fingerprint", described, other)
			}
			seen[request.fingerprint()] = described
		}
	})
}
