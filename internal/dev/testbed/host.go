package testbed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// Host is one installation in a temporary directory. Change its Settings
// before starting a process.
type Host struct {
	*settings.Settings
	// Root holds the data and run directories, and is the programs' home.
	Root                 string
	AgentConn, AdminConn *grpc.ClientConn
	Agent                pb.AuthorityServiceClient
	Admin                pb.AdminServiceClient

	simulator *simulator.Simulator
	t         testing.TB
}

// New returns a host on which nothing runs yet and every power is off.
func New(t testing.TB) *Host {
	t.Helper()
	h := &Host{Settings: coretest.Settings(t), t: t}
	h.Root = filepath.Dir(h.DataDir)
	h.AgentConn, h.AdminConn = h.dial(h.AgentSocket()), h.dial(h.AdminSocket())
	h.Agent, h.Admin = pb.NewAuthorityServiceClient(h.AgentConn), pb.NewAdminServiceClient(h.AdminConn)
	return h
}

func (h *Host) dial(socket string) *grpc.ClientConn {
	conn, err := rpc.Dial(socket)
	expect.OK(h.t, err)
	h.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Environ is the whole environment of the host's programs.
func (h *Host) Environ() []string {
	path := filepath.Dir(Binary(h.t, "authority")) + ":" + os.Getenv("PATH")
	return append(h.Settings.Environ(), "PATH="+path, "HOME="+h.Root)
}

// Command prepares one of the two programs with the host's settings.
func (h *Host) Command(program string, args ...string) *exec.Cmd {
	return h.CommandUnder(nil, program, args...)
}

// CommandUnder is Command through a wrapper, such as nohup or bwrap with its options.
func (h *Host) CommandUnder(wrapper []string, program string, args ...string) *exec.Cmd {
	argv := slices.Concat(wrapper, []string{Binary(h.t, program)}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Dir = h.Environ(), h.Root
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Finish runs cmd to its end.
func Finish(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Try runs an authority command.
func (h *Host) Try(args ...string) Result {
	h.t.Helper()
	return Finish(h.t, h.Command("authority", args...))
}

// Run runs an authority command that must succeed, and returns its output.
func (h *Host) Run(args ...string) string {
	h.t.Helper()
	result := h.Try(args...)
	if result.Code != 0 {
		h.t.Fatalf("authority %s: exit %d\n%s%s", strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// AddGroup registers folder for coretest.JID(folder) with the running authority.
func (h *Host) AddGroup(folder, tier string) {
	h.t.Helper()
	group := &pb.Group{Folder: folder, Jid: coretest.JID(folder), Tier: tier}
	_, err := h.Admin.AddGroup(h.t.Context(), &pb.AddGroupRequest{Group: group})
	expect.OK(h.t, err)
}

// Folders names n groups.
func Folders(n int) (folders []string) {
	for i := range n {
		folders = append(folders, fmt.Sprint("g", i))
	}
	return folders
}

// WithHarness installs the sample harness beneath Root, in tools, and turns harnesses on.
func (h *Host) WithHarness() *sample.Harness {
	h.t.Helper()
	notes, err := sample.Install(filepath.Join(h.Root, "tools"))
	expect.OK(h.t, err)
	h.HarnessRegistry = notes.Registry
	return notes
}

// Process is a running program. It is killed when the test ends.
type Process struct {
	*exec.Cmd
	output string
	exited chan struct{}
}

// Start starts cmd and keeps its output, which a failed test prints.
func (h *Host) Start(cmd *exec.Cmd) *Process {
	h.t.Helper()
	output, err := os.CreateTemp(h.Root, "output-")
	expect.OK(h.t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	expect.OK(h.t, cmd.Start())
	p := &Process{Cmd: cmd, output: output.Name(), exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Exit reports how it ended
		close(p.exited)
	}()
	h.t.Cleanup(func() {
		if p.Kill(); h.t.Failed() {
			text := p.Output()
			h.t.Logf("%s said:\n%s", filepath.Base(cmd.Path), text[max(0, len(text)-4096):])
		}
	})
	return p
}

// Serve starts the authority and waits until both sockets answer.
func (h *Host) Serve() *Process {
	h.t.Helper()
	p := h.Start(h.Command("authority", "serve"))
	expect.Eventually(h.t, "the authority serves", func() bool {
		if p.Exited() {
			h.t.Fatalf("the authority ended: %s", p.Output())
		}
		return h.Serving()
	})
	return p
}

// Serving reports whether both sockets answer.
func (h *Host) Serving() bool {
	for _, conn := range []*grpc.ClientConn{h.AgentConn, h.AdminConn} {
		health := healthpb.NewHealthClient(conn)
		if _, err := health.Check(context.Background(), &healthpb.HealthCheckRequest{}); err != nil {
			conn.ResetConnectBackoff()
			return false
		}
	}
	return true
}

// Bridge starts the bridge.
func (h *Host) Bridge() *Process {
	h.t.Helper()
	return h.Start(h.Command("ipc-bridge", "serve"))
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.output)
	return string(text)
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Exit waits for the process to end and returns its exit code.
func (p *Process) Exit() int {
	<-p.exited
	return p.ProcessState.ExitCode()
}

// Stop asks the process to end and returns its exit code.
func (p *Process) Stop() int {
	_ = p.Process.Signal(syscall.SIGTERM)
	return p.Exit()
}

// Kill ends the process at once.
func (p *Process) Kill() {
	_ = p.Process.Kill()
	<-p.exited
}
