package scenario_test

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (h *host) pendingIDs() []identified {
	h.t.Helper()
	return decode[[]identified](h.t, h.Run("approvals", "list", "--json"))
}

// answerUnlock has an unlock ask, gives the command its id, and returns how the unlock ended.
func (h *host) answerUnlock(command string) error {
	h.t.Helper()
	done := h.unlockLater()
	testbed.Eventually(h.t, "the unlock asks", func() bool { return len(h.pendingIDs()) == 1 })
	h.Run("approvals", command, h.pendingIDs()[0].ID)
	return <-done
}

func TestRulesAreAddedListedAndRevoked(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	expect.Equal(t, h.start().Stop(), 0)
	h.Run("rules", "add", "deny", "--control", "lock", "--vehicle", "Red")
	h.Serve()
	h.expectRefused(h.control(ipc.NewID(), "lock"), refusal.Denied)
	h.Run("rules", "add", "allow", "--group", family, "--control", "unlock", "--per-hour", "1", "--for", "2d")
	expect.Says(t, h.Run("rules", "list"), "deny", "Red", "unlock", "1 an hour")
	expect.OK(t, h.control(ipc.NewID(), "unlock"), h.answerUnlock("approve"))
	h.expectRefused(h.answerUnlock("deny"), refusal.ApprovalDenied)
	answers := h.effects(audit.KindTessie, "answer")
	expect.Equal(t, []string{answers[0].Via, answers[1].Via},
		[]string{"admin socket: authority approvals approve", "admin socket: authority approvals deny"})

	for args, cause := range map[string]string{
		"add allow --control unlock":                "needs --group",
		"add ask --control fly":                     `"fly" is not a control`,
		"add ask --control lock --vehicle Blue":     "Blue",
		"add ask --control lock --group nobody":     "nobody",
		"add ask --control lock --per-hour 2":       "--per-hour",
		"add deny --harness notes --subcommand add": "always asks",
		"add allow --group control --harness notes": "--subcommand",
		"add ask --control lock --for soon":         "soon",
		"revoke 99":                                 "no rule",
	} {
		result := h.Try(append([]string{"rules"}, strings.Fields(args)...)...)
		expect.Says(t, result.Stderr, cause)
		expect.Equal(t, result.Code != 0, true)
	}
	expect.Equal(t, h.rules(), []identified{{"1"}, {"2"}})
	h.Run("rules", "revoke", "1", "2")
	expect.OK(t, h.control(ipc.NewID(), "lock"))
	expect.Equal(t, []int{len(h.rules()), h.sim.Posts()}, []int{0, 3})
	h.Run("rules", "add", "allow", "--group", family, "--harness", "notes", "--subcommand", "echo")
	expect.OK(t, h.echo(ipc.NewID()))
}

// terminal is a command on a pseudo-terminal.
type terminal struct {
	t      *testing.T
	keys   io.Writer
	screen string // a file with all that the command has shown
	seen   int
}

func (h *host) inTerminal(args ...string) *terminal {
	cmd := h.Command("authority", args...)
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 40, Cols: 120})
	expect.OK(h.t, err)
	screen, err := os.Create(filepath.Join(h.Root, "screen"))
	expect.OK(h.t, err)
	go func() { _, _ = io.Copy(screen, tty) }()
	h.t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		_, _ = tty.Close(), screen.Close()
	})
	return &terminal{t: h.t, keys: tty, screen: screen.Name()}
}

// await waits for text after whatever was last awaited, and returns what came before it.
func (term *terminal) await(text string) (before string) {
	term.t.Helper()
	testbed.Eventually(term.t, "the terminal shows "+text, func() (found bool) {
		shown, _ := os.ReadFile(term.screen)
		before, _, found = strings.Cut(string(shown[term.seen:]), text)
		return found
	})
	term.seen += len(before) + len(text)
	return before
}

func (term *terminal) press(keys string) {
	_, err := io.WriteString(term.keys, keys)
	expect.OK(term.t, err)
}

func TestTheDialogAndWatchOutlastARestart(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.Run("rules", "add", "ask", "--control", "unlock")
	dialog, watch := h.inTerminal("approvals"), h.Start(h.Command("authority", "approvals", "watch"))
	awaitWatch := func(text string, times int) {
		testbed.Eventually(t, "watch shows "+text, func() bool { return strings.Count(watch.Output(), text) == times })
	}
	done := h.unlockLater()
	expect.Says(t, dialog.await("Always lets"), "\a", "unlock")
	awaitWatch("Always lets", 1)
	service.Kill()
	expect.Equal(t, <-done != nil, true)
	dialog.await("because the authority stopped")
	dialog.await("Press Enter")
	dialog.press("\r")
	awaitWatch("because the authority stopped", 1)

	h.Serve()
	done = h.unlockLater()
	expect.Says(t, dialog.await("[d]eny?"), "\a", "Always lets")
	awaitWatch("Always lets", 2)
	dialog.press("o")
	expect.OK(t, <-done)
	awaitWatch("allowed unlock Red for control, once", 1)
	expect.Equal(t, h.effects(audit.KindTessie, "answer")[0].Via, "admin socket: authority approvals")
	expect.Says(t, h.Run("log"), "admin socket: authority approvals")
	expect.Equal(t, watch.Stop(), 0)
}

func TestASecretIsStoredAndNeverShown(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Run("init")
	const token = "123:hidden-value"
	stored := func() string {
		value, err := os.ReadFile(h.data("authority", "secret-telegram"))
		expect.OK(t, err)
		return string(value)
	}
	h.SetSecret("telegram", "\uFEFF "+token+"\r\n")
	expect.Equal(t, stored(), token)
	info, err := os.Stat(h.data("authority", "secret-telegram"))
	expect.OK(t, err)
	expect.Equal(t, info.Mode(), 0o600)

	shown := h.Run("secret", "list") + h.Run("secret", "list", "--json")
	expect.Says(t, shown, "telegram")
	for given, cause := range map[string]string{"": "empty", "hidden-value": "@BotFather", token + "\nmore": "second line"} {
		cmd := h.Command("authority", "secret", "set", "telegram")
		cmd.Stdin = strings.NewReader(given)
		result := testbed.Finish(t, cmd)
		expect.Says(t, result.Stderr, cause)
		shown += result.Stderr
	}
	shown += h.Try("secret", "set", token).Stderr
	expect.Equal(t, stored(), token)
	expect.Equal(t, strings.Contains(shown, "hidden-value"), false)

	h.Run("secret", "remove", "telegram")
	expect.Equal(t, h.Run("secret", "list", "--json"), "[]\n")
	expect.Says(t, h.Try("secret", "remove", "telegram").Stderr, "is not set")
}
