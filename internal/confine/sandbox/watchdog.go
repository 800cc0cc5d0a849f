package sandbox

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// watchdogScript keeps the last line that it read. When its input closes, as it does
// when this program dies, it kills the processes named there, and its own process group.
const watchdogScript = `while read -r line; do pids=$line; done; kill -s KILL $pids 0`

// watchdog ends the sandboxes that this program leaves behind. Bubblewrap's
// --die-with-parent holds only once the sandbox is set up: if we died before
// that, its program would still start, with no timeout and no limits.
//
// A sandbox is born in the watchdog's process group, and is added by its id
// before it may leave that for a session of its own.
type watchdog struct {
	mu    sync.Mutex
	cmd   *exec.Cmd
	input io.Writer
	pids  []string
}

var sharedWatchdog watchdog

// processGroup starts the watchdog unless it is running, and returns its process group.
func (w *watchdog) processGroup() (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cmd != nil {
		if w.send() == nil {
			return w.cmd.Process.Pid, nil
		}
		_ = w.cmd.Wait() // it was killed
		w.cmd = nil
	}
	cmd := exec.Command("/bin/sh", "-c", watchdogScript) //nolint:noctx // it outlives us
	cmd.Env, cmd.Dir = []string{}, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, fmt.Errorf("the sandbox's watchdog cannot be started: %w", err)
	}
	w.cmd, w.input = cmd, input
	return cmd.Process.Pid, nil
}

// add has the watchdog kill pid if this program dies before it calls remove.
func (w *watchdog) add(pid int) (remove func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	added := strconv.Itoa(pid)
	w.pids = append(w.pids, added)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.pids = slices.DeleteFunc(w.pids, func(other string) bool { return other == added })
		_ = w.send() // a watchdog that is gone kills nothing
	}, w.send()
}

func (w *watchdog) send() error {
	_, err := fmt.Fprintln(w.input, strings.Join(w.pids, " "))
	return err
}
