package harness_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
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

// host is the real authority, with the sample harness and the trusted group family.
type host struct {
	*testbed.Host
	t         *testing.T
	notes     *sample.Harness
	authority *testbed.Process
}

func newHost(t *testing.T) *host {
	t.Parallel()
	h := &host{Host: testbed.New(t), t: t}
	var err error
	h.notes, err = sample.Install(filepath.Join(h.Root, "tools"))
	expect.OK(t, err)
	h.HarnessRegistry = h.notes.Registry
	h.authority = h.Serve()
	h.AddGroup("family", "trusted")
	return h
}

// send makes the call. Its outcome is the harness's output, or the refusal's code.
func (h *host) send(id, subcommand string, args ...string) <-chan string {
	outcome := make(chan string, 1)
	go func() {
		response, err := h.Agent.RunHarness(h.t.Context(), &pb.RunHarnessRequest{Group: "family", RequestId: id, Name: sample.Name, Subcommand: subcommand, Args: args})
		outcome <- response.GetStdout() + string(rpc.RefusalCode(err))
	}()
	return outcome
}

func (h *host) want(outcome <-chan string, want string) {
	h.t.Helper()
	select {
	case got := <-outcome:
		if got != want {
			h.t.Fatalf("got %q, want %q", got, want)
		}
	case <-time.After(testbed.Patience):
		h.t.Fatalf("gave up waiting for %q", want)
	}
}

// pending waits until one approval is, and returns its id.
func (h *host) pending() string {
	h.t.Helper()
	var approvals []*pb.Approval
	testbed.Eventually(h.t, "the owner is asked", func() bool {
		response, _ := h.Admin.ListApprovals(h.t.Context(), &pb.ListApprovalsRequest{})
		approvals = response.GetApprovals()
		return len(approvals) == 1
	})
	return approvals[0].GetId()
}

func (h *host) fails(args ...string) string {
	h.t.Helper()
	result := h.Try(args...)
	if result.Code != 1 {
		h.t.Fatalf("authority %q: %+v", args, result)
	}
	return result.Stdout + result.Stderr
}

func TestFromAWheelToAStandingRule(t *testing.T) {
	h := newHost(t)
	expect.OK(t, os.Remove(h.HarnessRegistry))
	expect.Says(t, h.fails("harness", "list"), "counts as empty", "no such file")
	add := []string{"harness", "add", "--wheel", h.notes.Entry.Wheel, "--command", "tools/venv/bin/cli-anything-notes", "--subcommand", "echo"}
	expect.Says(t, h.fails(append(add, "--subcommand", "repl")...), "needs a terminal")
	expect.Says(t, h.fails(append(add, "--timeout", "121")...), "1 to 120")
	expect.Says(t, h.Run(add...), "Added notes", h.notes.Entry.SHA256)
	expect.Says(t, h.Run("harness", "verify"), "matches its wheel")
	if listed, err := h.Agent.ListHarnesses(t.Context(), &pb.ListHarnessesRequest{Group: "family"}); len(listed.GetHarnesses()) != 1 {
		t.Fatal(listed, err)
	}

	watcher := h.Start(h.Command("authority", "approvals", "watch", "--json"))
	outcome := h.send("a", "echo", "x\x1b\u202E")
	id := h.pending()
	expect.Says(t, h.Run("approvals", "list"), id, `echo "x\x1b\u202e"`)
	testbed.Eventually(t, "the watcher prints", func() bool { return strings.HasSuffix(watcher.Output(), "\n") })
	var watched struct {
		ID    string   `json:"id"`
		State string   `json:"state"`
		Args  []string `json:"args"`
	}
	if err := json.Unmarshal([]byte(watcher.Output()), &watched); err != nil || watched.ID != id || watched.State != "pending" || watched.Args[0] != "x\x1b\u202E" {
		t.Fatal(watched, err)
	}
	h.Run("approvals", "deny", id)
	h.want(outcome, "approval_denied")
	expect.Says(t, h.fails("approvals", "approve", id), "no approval")
	if code := watcher.Stop(); code != 0 {
		t.Errorf("an interrupted watcher exits with %d", code)
	}

	outcome = h.send("b", "echo", "x")
	expect.Says(t, h.Run("approvals", "approve", h.pending(), "--always"), "any arguments")
	h.want(outcome, "[x]\n")
	h.want(h.send("c", "echo", "y"), "[y]\n")
	expect.Says(t, h.Run("rules", "list"), "family", "echo", "in force")

	expect.OK(t, os.WriteFile(h.notes.Script, nil, 0o600))
	expect.Says(t, h.fails("harness", "verify", "notes"), "notes.sh differs")
	h.authority.Stop()
	expect.Says(t, h.Run("rules", "list"), "lapsed")
	h.Run("rules", "revoke", "1")
	expect.Says(t, h.Run("rules", "list", "--json"), "[]")

	h.notes.Entry.SHA256 = "abc"
	expect.OK(t, h.notes.WriteRegistry())
	expect.Says(t, h.Run("harness", "list", "--json"), `"dropped": "line 1`, "sha256", "64 lowercase")
}

func TestRestartAsksAgainAndNeverRunsAgain(t *testing.T) {
	for name, end := range map[string]func(*testbed.Process){"killed": (*testbed.Process).Kill, "stopped": func(p *testbed.Process) { p.Stop() }} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			book := filepath.Join(h.DataDir, "workspaces", "family", sample.Book)
			running := h.send("running", "wait", "never")
			h.Run("approvals", "approve", h.pending(), "--always")
			testbed.Eventually(t, "it runs", func() bool {
				text, _ := os.ReadFile(book)
				return len(text) > 0
			})
			asking := h.send("asking", "echo", "x")
			stale := h.pending()
			end(h.authority)
			h.want(asking, "")
			<-running

			h.Serve()
			h.want(h.send("running", "wait", "never"), "uncertain")
			asking = h.send("asking", "echo", "x")
			fresh := h.pending()
			h.fails("approvals", "approve", stale)
			h.Run("approvals", "approve", fresh)
			h.want(asking, "[x]\n")
			if text, _ := os.ReadFile(book); string(text) != "waiting for never\n" {
				t.Errorf("the book holds %q", text)
			}
		})
	}
}

// terminal is the dialog on a pseudo-terminal of 24 rows.
type terminal struct {
	t   *testing.T
	pty *os.File

	mu     sync.Mutex
	unread bytes.Buffer
}

func (h *host) dialog() (term *terminal, exit func() error) {
	cmd := h.Command("authority", "approvals")
	master, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 80})
	expect.OK(h.t, err)
	exit = sync.OnceValue(cmd.Wait)
	h.t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), exit(), master.Close() })
	term = &terminal{t: h.t, pty: master}
	go func() { _, _ = master.WriteTo(term) }()
	return term, exit
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	return term.unread.Write(p)
}

// until returns what was shown up to and with text.
func (term *terminal) until(text string) (shown string) {
	term.t.Helper()
	testbed.Eventually(term.t, "the dialog shows "+text, func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		at := strings.Index(term.unread.String(), text)
		if at >= 0 {
			shown = string(term.unread.Next(at + len(text)))
		}
		return at >= 0
	})
	return shown
}

func (term *terminal) press(keys string) {
	_, err := term.pty.WriteString(keys)
	expect.OK(term.t, err)
}

func TestDialogInARealTerminal(t *testing.T) {
	h := newHost(t)
	expect.Says(t, h.fails("approvals"), "needs a terminal")
	term, exit := h.dialog()
	outcome := h.send("a", "echo", "a\r\x1b[2J\u202E")
	expect.Says(t, term.until("or [d]eny? "), "family", "cli-anything-notes 1.0.0", "Network     closed", `"a\r\x1b[2J\u202e"`+"\r\n", "with any arguments")
	term.press("a")
	h.want(outcome, "[a\r\x1b[2J\u202E]\n")
	h.want(h.send("under-the-rule", "echo"), "[]\n")
	term.press("q")
	expect.OK(t, exit())
}

func TestWatchLetsNoArgumentPassForALine(t *testing.T) {
	h := newHost(t)
	watcher := h.Start(h.Command("authority", "approvals", "watch"))
	h.send("a", "echo", strings.Repeat(" ", 67)+"Network     closed")
	testbed.Eventually(t, "the watcher prints", func() bool { return strings.Contains(watcher.Output(), "any arguments") })
	expect.Says(t, watcher.Output(), "\n          | Network     closed")
}
