package scenario_test

import (
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (r *rig) pendingIDs() []identified {
	r.t.Helper()
	return expect.JSON[[]identified](r.t, r.Run("approvals", "list", "--json"))
}

// answerUnlock has an unlock ask, gives the command its id, and returns how the unlock ended.
func (r *rig) answerUnlock(command string) error {
	r.t.Helper()
	done := r.unlockLater()
	expect.Eventually(r.t, "the unlock asks", func() bool { return len(r.pendingIDs()) == 1 })
	r.Run("approvals", command, r.pendingIDs()[0].ID)
	return <-done
}

func TestRulesAreAddedListedAndRevoked(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.Equal(t, r.start().Stop(), 0)
	r.Run("rules", "add", "deny", "--control", "lock", "--vehicle", "Red")
	r.Serve()
	r.expectRefused(r.control(ipc.NewID(), "lock"), refusal.Denied)
	r.Run("rules", "add", "allow", "--group", family, "--control", "unlock", "--per-hour", "1", "--for", "2d")
	expect.Says(t, r.Run("rules", "list"), "deny", "Red", "unlock", "1 an hour")
	expect.OK(t, r.control(ipc.NewID(), "unlock"), r.answerUnlock("approve"))
	r.expectRefused(r.answerUnlock("deny"), refusal.ApprovalDenied)
	answers := r.effects(audit.KindTessie, "answer")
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
		result := r.Try(append([]string{"rules"}, strings.Fields(args)...)...)
		expect.Says(t, result.Stderr, cause)
		expect.Equal(t, result.Code != 0, true)
	}
	expect.Equal(t, r.rules(), []identified{{"1"}, {"2"}})
	r.Run("rules", "revoke", "1", "2")
	expect.OK(t, r.control(ipc.NewID(), "lock"))
	expect.Equal(t, []int{len(r.rules()), r.sim.Posts()}, []int{0, 3})
	r.Run("rules", "add", "allow", "--group", family, "--harness", "notes", "--subcommand", "echo")
	expect.OK(t, r.echo(ipc.NewID()))
}

func TestTheDialogAndWatchOutlastARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.Run("rules", "add", "ask", "--control", "unlock")
	dialog := testbed.InTerminal(t, r.Command("authority", "approvals"), &pty.Winsize{Rows: 40, Cols: 120})
	watch := r.Start(r.Command("authority", "approvals", "watch"))
	awaitWatch := func(text string, times int) {
		expect.Eventually(t, "watch shows "+text, func() bool { return strings.Count(watch.Output(), text) == times })
	}
	done := r.unlockLater()
	expect.Says(t, dialog.Until("Always lets"), "\a", "unlock")
	awaitWatch("Always lets", 1)
	service.Kill()
	expect.Equal(t, <-done != nil, true)
	dialog.Until("because the authority stopped")
	dialog.Until("Press Enter")
	dialog.Press("\r")
	awaitWatch("because the authority stopped", 1)

	r.Serve()
	done = r.unlockLater()
	expect.Says(t, dialog.Until("[d]eny?"), "\a", "Always lets")
	awaitWatch("Always lets", 2)
	dialog.Press("o")
	expect.OK(t, <-done)
	awaitWatch("allowed unlock Red for control, once", 1)
	expect.Equal(t, r.effects(audit.KindTessie, "answer")[0].Via, "admin socket: authority approvals")
	expect.Says(t, r.Run("log"), "admin socket: authority approvals")
	expect.Equal(t, watch.Stop(), 0)
}

func TestASecretIsStoredAndNeverShown(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.Run("init")
	const token = "123:hidden-value"
	stored := func() string {
		value, err := os.ReadFile(r.data("authority", "secret-telegram"))
		expect.OK(t, err)
		return string(value)
	}
	r.SetSecret("telegram", "\uFEFF "+token+"\r\n")
	expect.Equal(t, stored(), token)
	info, err := os.Stat(r.data("authority", "secret-telegram"))
	expect.OK(t, err)
	expect.Equal(t, info.Mode(), 0o600)

	shown := r.Run("secret", "list") + r.Run("secret", "list", "--json")
	expect.Says(t, shown, "telegram")
	for given, cause := range map[string]string{"": "empty", "hidden-value": "@BotFather", token + "\nmore": "second line"} {
		cmd := r.Command("authority", "secret", "set", "telegram")
		cmd.Stdin = strings.NewReader(given)
		result := testbed.Finish(t, cmd)
		expect.Says(t, result.Stderr, cause)
		shown += result.Stderr
	}
	shown += r.Try("secret", "set", token).Stderr
	expect.Equal(t, stored(), token)
	expect.Equal(t, strings.Contains(shown, "hidden-value"), false)

	r.Run("secret", "remove", "telegram")
	expect.Equal(t, r.Run("secret", "list", "--json"), "[]\n")
	expect.Says(t, r.Try("secret", "remove", "telegram").Stderr, "is not set")
}
