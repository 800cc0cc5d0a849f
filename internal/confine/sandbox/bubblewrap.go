package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// killTimeout is how long a killed sandbox gets to end and close its output.
const killTimeout = 2 * time.Second

// ErrNotStarted means that bubblewrap ended before the program began. If it
// knew why, it wrote that to standard error.
var ErrNotStarted = errors.New("bubblewrap could not start the program")

// Bubblewrap is one run of bwrap.
type Bubblewrap struct {
	Args           []string
	Env            []string
	Files          []*os.File // descriptors 3 and up
	Network        bool       // whether Args share the host's network
	Stdin          io.Reader  // /dev/null if nil
	Stdout, Stderr io.Writer

	limits *limits // nil for none
}

// Run returns the program's exit status. When ctx ends it kills every process
// of the sandbox, waits for them, and returns ctx's cause.
func (b Bubblewrap) Run(ctx context.Context) (rc int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Bubblewrap dies with the thread that started it, so the thread is kept
		// until then. It is never unlocked, so Go discards it and its restrictions.
		runtime.LockOSThread()
		err = refusal.SandboxUnavailable.Wrap(errors.Join(closeInheritedOnExec(), restrictThread(b.Network)))
		if err == nil {
			rc, err = b.supervise(ctx)
		}
	}()
	<-done
	return rc, err
}

// command is bubblewrap's arguments with the descriptors that they name.
type command struct {
	args  []string
	files []*os.File
	// passed is the files that only bubblewrap is to keep open.
	passed []*os.File
}

// pass adds an option whose value is a descriptor.
func (c *command) pass(option string, file *os.File) {
	c.args = slices.Insert(c.args, 0, option, strconv.Itoa(3+len(c.files)))
	c.files, c.passed = append(c.files, file), append(c.passed, file)
}

func (c *command) closePassed() {
	for _, file := range c.passed {
		_ = file.Close()
	}
}

func (b Bubblewrap) supervise(ctx context.Context) (int, error) {
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return 0, refusal.SandboxUnavailable.Errorf("bubblewrap is missing (%w); install the package bubblewrap", err)
	}
	c := command{args: slices.Clone(b.Args), files: slices.Clone(b.Files)}
	defer c.closePassed()
	reports, reportWriter, err := os.Pipe()
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	defer reports.Close()
	c.pass("--json-status-fd", reportWriter)
	blocked, release, err := endlessPipe()
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	defer release.Close()
	c.pass("--block-fd", blocked)
	if err := c.fitTo(program); err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	group, err := sharedWatchdog.processGroup()
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	cmd := exec.CommandContext(ctx, program, c.args...)
	cmd.Env, cmd.Dir = append([]string{}, b.Env...), "/" // a nil Env would inherit ours
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = b.Stdin, b.Stdout, b.Stderr, c.files
	// Only watch may kill the sandbox, so bubblewrap gets neither a terminal's Ctrl-C nor exec's signal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group} // check: starting-sandbox-dies-with-authority
	cmd.Cancel = func() error { return nil }
	cmd.WaitDelay = killTimeout
	err = cmd.Start()
	c.closePassed()
	if err != nil && ctx.Err() != nil {
		return killedStatus, context.Cause(ctx)
	}
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	watched := make(chan status, 1)
	go func() { watched <- watch(ctx, reports, func(pid int) { stop(b.begin(ctx, pid, release)) }) }()
	_ = cmd.Wait() // the status below says more
	_ = reports.SetReadDeadline(time.Now().Add(killTimeout))

	switch s := <-watched; {
	case s.complete && s.ExitCode == nil && cmd.ProcessState.ExitCode() == 1:
		return 1, ErrNotStarted
	case ctx.Err() != nil && (s.ExitCode == nil || *s.ExitCode == killedStatus):
		return killedStatus, context.Cause(ctx)
	case s.ExitCode != nil:
		return *s.ExitCode, nil
	case s.complete && s.PID == 0:
		return 1, ErrNotStarted
	}
	return killedStatus, refusal.Uncertain.Errorf("bubblewrap was ended from outside: %v", cmd.ProcessState)
}

// endlessPipe is a pipe whose reader is open for writing too, so it never reads an end
// of file. Bubblewrap would otherwise read one when we die, and start the program.
func endlessPipe() (reader, writer *os.File, err error) {
	readOnly, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer readOnly.Close()
	reader, err = os.OpenFile(fmt.Sprint("/proc/self/fd/", readOnly.Fd()), os.O_RDWR, 0)
	if err != nil {
		return nil, nil, errors.Join(err, writer.Close())
	}
	return reader, writer, nil
}

// begin lets the program start once its limits hold, which bubblewrap waits for
// until release is written to. It returns why the sandbox is to be killed.
func (b Bubblewrap) begin(ctx context.Context, pid int, release io.Writer) error {
	remove, err := sharedWatchdog.add(pid) // check: dies-with-authority
	defer remove()
	if err != nil {
		return refusal.SandboxUnavailable.Errorf("the sandbox's watchdog has ended: %w", err)
	}
	if b.limits != nil {
		if err := b.limits.apply(pid); err != nil {
			return refusal.SandboxUnavailable.Errorf("the sandbox cannot be given its limits: %w", err)
		}
	}
	_, _ = release.Write([]byte{0}) // it fails only once the sandbox has ended
	if b.limits != nil {
		if err := b.limits.monitor(ctx, pid); err != nil {
			return limitError{err}
		}
	}
	<-ctx.Done()
	return nil
}

// status is what bubblewrap has reported.
type status struct {
	PID      int  `json:"child-pid"` // of the sandbox's first process, which waits until this is reported
	ExitCode *int `json:"exit-code"` // only of a program that started
	complete bool // whether the reports were read to their end
}

// watch reads bubblewrap's reports, and starts begin once there is a sandbox.
// When ctx ends it kills the sandbox's first process, and the kernel kills the
// rest. Killing bubblewrap instead would miss a sandbox that is still starting.
func watch(ctx context.Context, reports io.Reader, begin func(pid int)) (s status) {
	decoder := jsontext.NewDecoder(reports)
	err := json.UnmarshalDecode(decoder, &s)
	if s.PID > 0 {
		first, _ := os.FindProcess(s.PID) // it cannot fail on Unix
		kill := sync.OnceFunc(func() {
			_ = first.Kill()
			_ = first.Release()
		})
		defer kill()
		defer context.AfterFunc(ctx, kill)()
		go begin(s.PID)
	}
	for err == nil && s.ExitCode == nil {
		err = json.UnmarshalDecode(decoder, &s)
	}
	s.complete = errors.Is(err, io.EOF)
	return s
}

// closeInheritedOnExec keeps from every sandbox the descriptors that our
// parent left open. One on a directory would lead out to the whole host. Those
// that Go opens later are close-on-exec from the start.
var closeInheritedOnExec = sync.OnceValue(func() error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if fd, err := strconv.Atoi(name); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd) // check: no-inherited-descriptor
		}
	}
	return err
})
