package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/refusal"
)

// killPatience is how long a killed sandbox gets to end and close its output.
const killPatience = 2 * time.Second

// ErrNotStarted means that bubblewrap gave up before the program began, and
// wrote why to standard error.
var ErrNotStarted = errors.New("bubblewrap could not start the program")

// Bubblewrap is one run of bwrap.
type Bubblewrap struct {
	Args           []string
	Env            []string
	Files          []*os.File // descriptors 3 and up
	Network        bool       // whether Args share the host's network
	Stdin          io.Reader  // /dev/null if nil
	Stdout, Stderr io.Writer
}

// Run returns the program's exit status. When ctx ends it kills every process
// of the sandbox, waits for them, and returns ctx's cause.
func (b Bubblewrap) Run(ctx context.Context) (rc int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// Bubblewrap dies with the thread that started it, so the thread is kept
		// until then. One that was restricted stays locked, and Go discards it.
		runtime.LockOSThread()
		if !b.Network {
			defer runtime.UnlockOSThread()
		}
		if err = refusal.SandboxUnavailable.Wrap(errors.Join(sealInherited(), restrictThread(b.Network))); err == nil {
			rc, err = b.supervise(ctx)
		}
	}()
	<-done
	return rc, err
}

func (b Bubblewrap) supervise(ctx context.Context) (int, error) {
	program, err := exec.LookPath("bwrap")
	if err != nil {
		return 0, refusal.SandboxUnavailable.Errorf("bubblewrap is missing (%w); install the package bubblewrap", err)
	}
	statusReader, statusWriter, err := os.Pipe()
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	defer statusReader.Close()
	cmd := exec.CommandContext(ctx, program, slices.Concat([]string{"--json-status-fd", strconv.Itoa(3 + len(b.Files))}, b.Args)...)
	cmd.Env, cmd.Dir = append([]string{}, b.Env...), "/" // a nil Env would inherit ours
	cmd.Stdin, cmd.Stdout, cmd.Stderr = b.Stdin, b.Stdout, b.Stderr
	cmd.ExtraFiles = append(slices.Clone(b.Files), statusWriter)
	// A terminal's Ctrl-C is for us: we end the sandbox in the order below.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return nil }
	cmd.WaitDelay = killPatience
	err = cmd.Start()
	_ = statusWriter.Close()
	if err != nil && ctx.Err() != nil {
		return killedStatus, context.Cause(ctx)
	}
	if err != nil {
		return 0, refusal.SandboxUnavailable.Wrap(err)
	}
	exited := make(chan *int, 1)
	go func() { exited <- watch(ctx, statusReader) }()
	_ = cmd.Wait() // the status below says more
	_ = statusReader.SetReadDeadline(time.Now().Add(killPatience))
	rc := <-exited

	switch {
	case ctx.Err() != nil && (rc == nil || *rc == killedStatus):
		return killedStatus, context.Cause(ctx)
	case rc != nil:
		return *rc, nil
	case cmd.ProcessState.ExitCode() == 1:
		return 1, ErrNotStarted
	}
	return killedStatus, refusal.Uncertain.Errorf("bubblewrap was ended from outside: %v", cmd.ProcessState)
}

// watch reads bubblewrap's reports and returns the program's exit status, which
// is reported only if the program started.
//
// When ctx ends it kills the sandbox's first process, and the kernel kills the
// rest. Killing bubblewrap instead would miss a sandbox that is still starting.
func watch(ctx context.Context, reports io.Reader) *int {
	for decoder := jsontext.NewDecoder(reports); ; {
		var report struct {
			PID      int  `json:"child-pid"`
			ExitCode *int `json:"exit-code"`
		}
		if err := json.UnmarshalDecode(decoder, &report); err != nil || report.ExitCode != nil {
			return report.ExitCode
		}
		if report.PID > 0 {
			first, _ := os.FindProcess(report.PID) // it cannot fail on Unix
			kill := sync.OnceFunc(func() {
				_ = first.Kill()
				_ = first.Release()
			})
			defer kill()
			defer context.AfterFunc(ctx, kill)()
		}
	}
}

// The fixes for what bubblewrap says when it cannot start, most specific first.
var fixes = []struct {
	signs []string
	fix   string
}{
	{[]string{"Unknown option", "setuid"}, "install bubblewrap 0.10 or later, not setuid"},
	{
		[]string{"RTM_NEWADDR", "uid map", "gid map"},
		"AppArmor may be restricting user namespaces, as on Ubuntu 24.04: install apparmor-profiles and load its bwrap-userns-restrict profile",
	},
	{
		[]string{"mount proc", "make / slave", "pivot_root", "max_user_namespaces:"},
		"a container is restricting mounts: run the authority on the host, or give Docker --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
	},
	{
		[]string{"namespace"},
		"user namespaces are not allowed: raise the sysctl user.max_user_namespaces, or in Docker add --security-opt seccomp=unconfined",
	},
}

// diagnose turns the message of a bubblewrap that gave up into a refusal.
func diagnose(said string) error {
	if strings.Contains(said, "bwrap: execvp ") {
		return refusal.HarnessFailed.Errorf("%s; check that the program is executable, and that its interpreter is among the read paths", complaint(said))
	}
	for _, known := range fixes {
		if slices.ContainsFunc(known.signs, func(sign string) bool { return strings.Contains(said, sign) }) {
			return refusal.SandboxUnavailable.Errorf("%s; %s", complaint(said), known.fix)
		}
	}
	return refusal.SandboxUnavailable.Errorf("%w: %s", ErrNotStarted, complaint(said))
}
