package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/host-authority/host-authority/internal/core/protected"
)

// process is a command that runs in a process group of its own.
type process struct {
	argv           []string
	env            map[string]string // added to the runner's own
	stdin          string
	stdout, stderr io.Writer
	grace          time.Duration // from SIGTERM to SIGKILL
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it ran for longer than %s", timeout))
}

// run waits for the command. Its process group is ended if ctx ends or this program dies.
func (p process) run(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, p.argv[0], p.argv[1:]...)
	// A run inherits neither a secret nor another task's context.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "NANOCLAW_") || protected.IsSecretVariable(name) // check: run-gets-no-secret
	})
	for name, value := range p.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(p.stdin), p.stdout, p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return endProcessGroup(cmd.Process.Pid, p.grace) }
	cmd.WaitDelay = killTimeout
	err := runWatched(cmd, p.grace)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped (%w): %w", context.Cause(ctx), err)
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // the command succeeded, and left a child that holds one of its pipes open
	}
	return err
}

// watchdogScript reads the id of a process group, and ends that group when its
// own input closes, as it does when the runner dies. $1 is the grace in seconds.
const watchdogScript = `read -r group || exit
read -r _
kill -s TERM -- "-$group" || exit
left=$1
while [ "$left" -gt 0 ]; do
	sleep 1
	kill -s 0 -- "-$group" || exit
	left=$((left - 1))
done
kill -s KILL -- "-$group"`

// runWatched runs cmd beside a watchdog process. A runner that gets SIGKILL can
// end nothing itself, and a parent-death signal would not reach cmd's children.
func runWatched(cmd *exec.Cmd, grace time.Duration) error {
	seconds := strconv.Itoa(int(grace.Seconds()))
	watchdog := exec.Command("/bin/sh", "-c", watchdogScript, "watchdog", seconds) //nolint:noctx // it outlives us
	watchdog.Env = []string{"PATH=" + os.Getenv("PATH")}
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return fmt.Errorf("its watchdog cannot be started: %w", err)
	}
	defer func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait()
	}()
	if err := cmd.Start(); err != nil {
		return err
	}
	fmt.Fprintln(input, cmd.Process.Pid) // check: run-ends-with-its-runner
	return cmd.Wait()
}

// endProcessGroup ends a run's children too, which could otherwise overlap the task's next run.
func endProcessGroup(leader int, timeout time.Duration) error {
	if err := syscall.Kill(-leader, syscall.SIGTERM); err != nil {
		return os.ErrProcessDone
	}
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if syscall.Kill(-leader, 0) != nil {
			return nil //nolint:nilerr // no process of the group is left
		}
	}
	_ = syscall.Kill(-leader, syscall.SIGKILL) // check: whole-run-killed
	return nil
}

// tail keeps the last limit bytes that are written to it.
type tail struct {
	limit int
	mu    sync.Mutex
	kept  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-t.limit):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.kept)
}
