package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// stepTimeout bounds each step, so that a broken one fails instead of hanging.
const stepTimeout = time.Minute

// session is one installation in a temporary directory. Once a step has failed,
// err says why and later steps do nothing.
type session struct {
	settings.Settings
	ctx       context.Context
	out       io.Writer
	root, bin string
	sim       *simulator.Simulator
	bot       *simulator.Telegram
	google    *simulator.Google
	garage    *simulator.Garage
	home      *time.Location
	authority *exec.Cmd
	services  []*exec.Cmd
	// contained is false where this system cannot start containers.
	contained bool
	err       error
}

func (s *session) say(format string, args ...any) {
	if s.err == nil {
		_, s.err = io.WriteString(s.out, printable.Text(fmt.Sprintf(format+"\n", args...)))
	}
}

// check keeps the first error.
func (s *session) check(err error) {
	if s.err == nil {
		s.err = err
	}
}

// A step is a command, and how the narration shows it.
type step struct {
	shown string
	argv  []string
	stdin string
}

func (s *session) owner(args ...string) step {
	argv := append([]string{filepath.Join(s.bin, "authority")}, args...)
	return step{shown: "host$ authority " + shellescape.QuoteCommand(args), argv: argv}
}

// inContainer wraps argv to run in the folder's container.
func (s *session) inContainer(folder string, argv ...string) []string {
	if !s.contained {
		return argv
	}
	return s.owner(append([]string{"exec", folder, "--"}, argv...)...).argv
}

func (s *session) agent(folder string, args ...string) step {
	argv := []string{"ipc-bridge", "agent"}
	if !s.contained {
		argv = []string{filepath.Join(s.bin, "ipc-bridge"), "agent", "--dir", filepath.Join(s.IPCDir, folder)}
	}
	argv = s.inContainer(folder, append(argv, args...)...)
	return step{shown: folder + "$ ipc-bridge agent " + shellescape.QuoteCommand(args), argv: argv}
}

// fileProtocolScript is the whole file protocol, as any container can speak it.
const fileProtocolScript = `cat >"$1/$3.tmp" && mv "$1/$3.tmp" "$1/$3.json" &&
until [ -e "$2/_script_result_$3.json" ]; do sleep 0.01; done &&
cat "$2/_script_result_$3.json" && rm "$2/_script_result_$3.json"`

func (s *session) taskFile(folder, id, contents string) step {
	tasks, input := "/workspace/ipc/tasks", "/workspace/ipc/input"
	if !s.contained {
		tasks, input = filepath.Join(s.IPCDir, folder, "tasks"), filepath.Join(s.IPCDir, folder, "input-default")
	}
	return step{
		shown: fmt.Sprintf("%s writes tasks/%s….json, and reads the reply", folder, id[:8]),
		argv:  s.inContainer(folder, "sh", "-c", fileProtocolScript, "sh", tasks, input, id), stdin: contents,
	}
}

func (s *session) command(ctx context.Context, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(s.Environ(), "PATH="+os.Getenv("PATH"), "HOME="+s.root)
	cmd.Dir = s.root
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// result is how a command ended.
type result struct {
	*session
	step   step
	output string
	code   int
}

// start starts a command; calling what it returns waits for the end.
func (s *session) start(c step) func() result {
	r := result{session: s, step: c}
	if s.err != nil {
		return func() result { return r }
	}
	ctx, cancel := context.WithTimeout(s.ctx, stepTimeout)
	cmd := s.command(ctx, c.argv)
	var output strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), &output, &output
	s.check(cmd.Start())
	return func() result {
		defer cancel()
		if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
			s.check(err)
		}
		r.output = strings.TrimSpace(output.String())
		r.code = cmd.ProcessState.ExitCode()
		return r
	}
}

func (s *session) runQuietly(c step) result { return s.start(c)() }

func (s *session) run(c step) result {
	s.say("  %s", c.shown)
	return s.runQuietly(c).show()
}

func (r result) show() result {
	for line := range strings.Lines(r.output) {
		r.say("    %s", strings.TrimRight(line, " \n"))
	}
	return r
}

// expect fails the demo unless the command ended with code and said every part.
func (r result) expect(code int, parts ...string) result {
	if r.code != code {
		r.check(fmt.Errorf("%s: want exit code %d, got %d:\n%s", r.step.shown, code, r.code, r.output))
	}
	for _, part := range parts {
		if !strings.Contains(r.output, part) {
			r.check(fmt.Errorf("%s: want %q in:\n%s", r.step.shown, part, r.output))
		}
	}
	return r
}

// expectNone fails the demo if the command said any of parts.
func (r result) expectNone(parts ...string) {
	for _, part := range parts {
		if strings.Contains(r.output, part) {
			r.check(fmt.Errorf("%s: must not show %q", r.step.shown, part))
		}
	}
}

// waitFor repeats a command until its output holds part.
func (s *session) waitFor(c step, part string) result {
	for deadline := time.Now().Add(stepTimeout); ; time.Sleep(10 * time.Millisecond) {
		r := s.runQuietly(c)
		s.check(s.ctx.Err())
		if s.err != nil || strings.Contains(r.output, part) || time.Now().After(deadline) {
			return r.expect(0, part)
		}
	}
}

// serve starts a program that runs until the demo ends, and logs to a file.
func (s *session) serve(log string, argv ...string) *exec.Cmd {
	if s.err != nil {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(s.root, log), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		s.check(err)
		return nil
	}
	defer file.Close()
	cmd := s.command(s.ctx, argv)
	cmd.Stdout, cmd.Stderr = file, file
	s.check(cmd.Start())
	s.services = append(s.services, cmd)
	return cmd
}

func (s *session) startAuthority() {
	s.authority = s.serve("authority.log", s.owner("serve").argv...)
	// This command works only through the socket, so it shows when the server is up.
	s.waitFor(s.owner("approvals", "list", "--json"), "[]")
}
