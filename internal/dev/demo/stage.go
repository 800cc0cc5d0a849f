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

// patience bounds each step, so that a broken one fails instead of hanging.
const patience = time.Minute

// stage is one installation in a temporary directory. Once a step has failed,
// err says why and later steps do nothing.
type stage struct {
	settings.Settings
	ctx       context.Context
	out       io.Writer
	root, bin string
	sim       *simulator.Simulator
	authority *exec.Cmd
	services  []*exec.Cmd
	// contained is false where this system cannot start containers.
	contained bool
	err       error
}

func (s *stage) say(format string, args ...any) {
	if s.err == nil {
		_, s.err = io.WriteString(s.out, printable.Text(fmt.Sprintf(format+"\n", args...)))
	}
}

func (s *stage) check(err error) {
	if s.err == nil {
		s.err = err
	}
}

// A cue is a command, and how the narration shows it.
type cue struct {
	shown string
	argv  []string
	stdin string
}

func (s *stage) owner(args ...string) cue {
	return cue{shown: "host$ authority " + shellescape.QuoteCommand(args), argv: append([]string{filepath.Join(s.bin, "authority")}, args...)}
}

// inside runs argv in the folder's container.
func (s *stage) inside(folder string, argv ...string) []string {
	if !s.contained {
		return argv
	}
	return s.owner(append([]string{"exec", folder, "--"}, argv...)...).argv
}

func (s *stage) agent(folder string, args ...string) cue {
	argv := []string{"ipc-bridge", "agent"}
	if !s.contained {
		argv = []string{filepath.Join(s.bin, "ipc-bridge"), "agent", "--dir", filepath.Join(s.IPCDir, folder)}
	}
	return cue{shown: folder + "$ ipc-bridge agent " + shellescape.QuoteCommand(args), argv: s.inside(folder, append(argv, args...)...)}
}

// byHand is the whole file protocol, as any container can speak it.
const byHand = `cat >"$1/$3.tmp" && mv "$1/$3.tmp" "$1/$3.json" &&
until [ -e "$2/_script_result_$3.json" ]; do sleep 0.01; done &&
cat "$2/_script_result_$3.json" && rm "$2/_script_result_$3.json"`

func (s *stage) taskFile(folder, id, contents string) cue {
	tasks, input := "/workspace/ipc/tasks", "/workspace/ipc/input"
	if !s.contained {
		tasks, input = filepath.Join(s.IPCDir, folder, "tasks"), filepath.Join(s.IPCDir, folder, "input-default")
	}
	return cue{
		shown: fmt.Sprintf("%s writes tasks/%s….json, and reads the reply", folder, id[:8]),
		argv:  s.inside(folder, "sh", "-c", byHand, "sh", tasks, input, id), stdin: contents,
	}
}

func (s *stage) command(ctx context.Context, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Dir = append(s.Environ(), "PATH="+os.Getenv("PATH"), "HOME="+s.root), s.root
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// result is how a command ended.
type result struct {
	*stage
	cue    cue
	output string
	code   int
}

// begin starts a command; calling what it returns waits for the end.
func (s *stage) begin(c cue) func() result {
	r := result{stage: s, cue: c}
	if s.err != nil {
		return func() result { return r }
	}
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	cmd := s.command(ctx, c.argv)
	var output strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.stdin), &output, &output
	s.check(cmd.Start())
	return func() result {
		defer cancel()
		if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
			s.check(err)
		}
		r.output, r.code = strings.TrimSpace(output.String()), cmd.ProcessState.ExitCode()
		return r
	}
}

func (s *stage) quietly(c cue) result { return s.begin(c)() }

func (s *stage) run(c cue) result {
	s.say("  %s", c.shown)
	return s.quietly(c).show()
}

func (r result) show() result {
	for line := range strings.Lines(r.output) {
		r.say("    %s", strings.TrimRight(line, " \n"))
	}
	return r
}

// ends fails the demo unless the command ended with code and said every part.
func (r result) ends(code int, parts ...string) result {
	if r.code != code {
		r.check(fmt.Errorf("%s: want exit code %d, got %d:\n%s", r.cue.shown, code, r.code, r.output))
	}
	for _, part := range parts {
		if !strings.Contains(r.output, part) {
			r.check(fmt.Errorf("%s: want %q in:\n%s", r.cue.shown, part, r.output))
		}
	}
	return r
}

// without fails the demo if the command said any of parts.
func (r result) without(parts ...string) {
	for _, part := range parts {
		if strings.Contains(r.output, part) {
			r.check(fmt.Errorf("%s: must not show %q", r.cue.shown, part))
		}
	}
}

// await repeats a command until its output holds part.
func (s *stage) await(c cue, part string) result {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		r := s.quietly(c)
		if s.check(s.ctx.Err()); s.err != nil || strings.Contains(r.output, part) || time.Now().After(deadline) {
			return r.ends(0, part)
		}
	}
}

// serve starts a program that runs until the demo ends, and logs to a file.
func (s *stage) serve(log string, argv ...string) *exec.Cmd {
	if s.err != nil {
		return nil
	}
	file, err := os.OpenFile(filepath.Join(s.root, log), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if s.check(err); err != nil {
		return nil
	}
	defer file.Close()
	cmd := s.command(s.ctx, argv)
	cmd.Stdout, cmd.Stderr = file, file
	s.check(cmd.Start())
	s.services = append(s.services, cmd)
	return cmd
}

func (s *stage) startAuthority() {
	s.authority = s.serve("authority.log", s.owner("serve").argv...)
	// This command needs the server, and so never takes the lock from it.
	s.await(s.owner("approvals", "list", "--json"), "[]")
}
