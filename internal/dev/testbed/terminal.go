package testbed

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// Terminal is a command on a pseudo-terminal. It is killed when the test ends.
type Terminal struct {
	t      testing.TB
	cmd    *exec.Cmd
	keys   io.Writer
	screen string // a file with all that the command has shown
	seen   int
	exited atomic.Bool
}

// InTerminal starts cmd on a terminal, which reports no size if size is nil.
func InTerminal(t testing.TB, cmd *exec.Cmd, size *pty.Winsize) *Terminal {
	t.Helper()
	screen := expect.Must(os.CreateTemp(t.TempDir(), "screen"))
	keys := expect.Must(pty.StartWithSize(cmd, size))
	term := &Terminal{t: t, cmd: cmd, keys: keys, screen: screen.Name()}
	go func() {
		_, _ = io.Copy(screen, keys) // a terminal ends in an error
		_, _, _ = cmd.Wait(), keys.Close(), screen.Close()
		term.exited.Store(true)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if term.Exit(); t.Failed() {
			t.Logf("the terminal showed:\n%s", term.Screen())
		}
	})
	return term
}

// Screen is all that the command has shown.
func (term *Terminal) Screen() string { return expect.ReadFile(term.t, term.screen) }

// Until waits for text after whatever was last awaited, and returns what was shown up to and with it.
func (term *Terminal) Until(text string) (shown string) {
	term.t.Helper()
	expect.Eventually(term.t, "the terminal shows "+text, func() (found bool) {
		shown, _, found = strings.Cut(term.Screen()[term.seen:], text)
		return found
	})
	term.seen += len(shown) + len(text)
	return shown + text
}

// Press types keys.
func (term *Terminal) Press(keys string) {
	term.t.Helper()
	expect.OK(term.t, expect.ErrorOf(io.WriteString(term.keys, keys)))
}

// Exit waits for the command to end, and returns its exit code.
func (term *Terminal) Exit() int {
	term.t.Helper()
	expect.Eventually(term.t, "the command in the terminal ends", term.exited.Load)
	return term.cmd.ProcessState.ExitCode()
}
