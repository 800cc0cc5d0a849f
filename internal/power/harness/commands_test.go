package harness_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// hostRig is the real authority, with the sample harness and the trusted group family.
type hostRig struct {
	*testbed.Host
	t         *testing.T
	notes     *sample.Harness
	authority *testbed.Process
}

func newHostRig(t *testing.T) *hostRig {
	t.Parallel()
	r := &hostRig{Host: testbed.New(t), t: t}
	r.notes = r.WithHarness()
	r.authority = r.Serve()
	r.AddGroup("family", "trusted")
	return r
}

// send makes the call. Its outcome is the harness's output, or the refusal's code.
func (r *hostRig) send(id, subcommand string, args ...string) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		response, err := r.Agent.RunHarness(r.t.Context(), &pb.RunHarnessRequest{Group: "family", RequestId: id, Name: sample.Name, Subcommand: subcommand, Args: args})
		outcome <- response.GetStdout() + string(rpc.RefusalCode(err))
	}()
	return outcome
}

func (r *hostRig) want(outcome <-chan string, want string) {
	r.t.Helper()
	select {
	case got := <-outcome:
		if got != want {
			r.t.Fatalf("got %q, want %q", got, want)
		}
	case <-time.After(expect.Patience):
		r.t.Fatalf("gave up waiting for %q", want)
	}
}

// pending waits until one approval is, and returns its id.
func (r *hostRig) pending() string {
	r.t.Helper()
	var approvals []*pb.Approval
	expect.Eventually(r.t, "the owner is asked", func() bool {
		response, _ := r.Admin.ListApprovals(r.t.Context(), &pb.ListApprovalsRequest{})
		approvals = response.GetApprovals()
		return len(approvals) == 1
	})
	return approvals[0].GetId()
}

func (r *hostRig) fails(args ...string) string {
	r.t.Helper()
	result := r.Try(args...)
	if result.Code != 1 {
		r.t.Fatalf("authority %q: %+v", args, result)
	}
	return result.Stdout + result.Stderr
}

func TestFromAWheelToAStandingRule(t *testing.T) {
	r := newHostRig(t)
	expect.OK(t, os.Remove(r.HarnessRegistry))
	expect.Says(t, r.fails("harness", "list"), "counts as empty", "no such file")
	add := []string{"harness", "add", "--wheel", r.notes.Entry.Wheel, "--command", "tools/venv/bin/cli-anything-notes", "--subcommand", "echo"}
	expect.Says(t, r.fails(append(add, "--subcommand", "repl")...), "needs a terminal")
	expect.Says(t, r.fails(append(add, "--timeout", "121")...), "1 to 120")
	expect.Says(t, r.Run(add...), "Added notes", r.notes.Entry.SHA256)
	expect.Says(t, r.Run("harness", "verify"), "matches its wheel")
	if listed, err := r.Agent.ListHarnesses(t.Context(), &pb.ListHarnessesRequest{Group: "family"}); len(listed.GetHarnesses()) != 1 {
		t.Fatal(listed, err)
	}

	watcher := r.Start(r.Command("authority", "approvals", "watch", "--json"))
	outcome := r.send("a", "echo", "x\x1b\u202E")
	id := r.pending()
	expect.Says(t, r.Run("approvals", "list"), id, `echo "x\x1b\u202e"`)
	expect.Eventually(t, "the watcher prints", func() bool { return strings.HasSuffix(watcher.Output(), "\n") })
	var watched struct {
		ID    string   `json:"id"`
		State string   `json:"state"`
		Args  []string `json:"args"`
	}
	if err := json.Unmarshal([]byte(watcher.Output()), &watched); err != nil || watched.ID != id || watched.State != "pending" || watched.Args[0] != "x\x1b\u202E" {
		t.Fatal(watched, err)
	}
	r.Run("approvals", "deny", id)
	r.want(outcome, "approval_denied")
	expect.Says(t, r.fails("approvals", "approve", id), "no approval")
	if code := watcher.Stop(); code != 0 {
		t.Errorf("an interrupted watcher exits with %d", code)
	}

	outcome = r.send("b", "echo", "x")
	expect.Says(t, r.Run("approvals", "approve", r.pending(), "--always"), "any arguments")
	r.want(outcome, "[x]\n")
	r.want(r.send("c", "echo", "y"), "[y]\n")
	expect.Says(t, r.Run("rules", "list"), "family", "echo", "in force")

	expect.OK(t, os.WriteFile(r.notes.Script, nil, 0o600))
	expect.Says(t, r.fails("harness", "verify", "notes"), "notes.sh differs")
	r.authority.Stop()
	expect.Says(t, r.Run("rules", "list"), "lapsed")
	r.Run("rules", "revoke", "1")
	expect.Says(t, r.Run("rules", "list", "--json"), "[]")

	r.notes.Entry.SHA256 = "abc"
	expect.OK(t, r.notes.WriteRegistry())
	expect.Says(t, r.Run("harness", "list", "--json"), `"dropped": "line 1`, "sha256", "64 lowercase")
}

func TestRestartAsksAgainAndNeverRunsAgain(t *testing.T) {
	for name, end := range map[string]func(*testbed.Process){"killed": (*testbed.Process).Kill, "stopped": func(p *testbed.Process) { p.Stop() }} {
		t.Run(name, func(t *testing.T) {
			r := newHostRig(t)
			book := filepath.Join(r.DataDir, "workspaces", "family", sample.Book)
			running := r.send("running", "wait", "never")
			r.Run("approvals", "approve", r.pending(), "--always")
			expect.Eventually(t, "it runs", func() bool {
				text, _ := os.ReadFile(book)
				return len(text) > 0
			})
			asking := r.send("asking", "echo", "x")
			stale := r.pending()
			end(r.authority)
			r.want(asking, "")
			<-running

			r.Serve()
			r.want(r.send("running", "wait", "never"), "uncertain")
			asking = r.send("asking", "echo", "x")
			fresh := r.pending()
			r.fails("approvals", "approve", stale)
			r.Run("approvals", "approve", fresh)
			r.want(asking, "[x]\n")
			if text, _ := os.ReadFile(book); string(text) != "waiting for never\n" {
				t.Errorf("the book holds %q", text)
			}
		})
	}
}

func TestDialogInARealTerminal(t *testing.T) {
	r := newHostRig(t)
	expect.Says(t, r.fails("approvals"), "needs a terminal")
	term := testbed.InTerminal(t, r.Command("authority", "approvals"), &pty.Winsize{Rows: 24, Cols: 80})
	outcome := r.send("a", "echo", "a\r\x1b[2J\u202E")
	expect.Says(t, term.Until("or [d]eny? "), "family", "cli-anything-notes 1.0.0", "Network     closed", `"a\r\x1b[2J\u202e"`+"\r\n", "with any arguments")
	term.Press("a")
	r.want(outcome, "[a\r\x1b[2J\u202E]\n")
	r.want(r.send("under-the-rule", "echo"), "[]\n")
	term.Press("q")
	expect.Equal(t, term.Exit(), 0)
}

func TestWatchLetsNoArgumentPassForALine(t *testing.T) {
	r := newHostRig(t)
	watcher := r.Start(r.Command("authority", "approvals", "watch"))
	r.send("a", "echo", strings.Repeat(" ", 67)+"Network     closed")
	expect.Eventually(t, "the watcher prints", func() bool { return strings.Contains(watcher.Output(), "any arguments") })
	expect.Says(t, watcher.Output(), "\n          | Network     closed")
}
