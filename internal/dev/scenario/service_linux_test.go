package scenario_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (h *host) expectFilesAnswered() {
	h.t.Helper()
	expect.Equal(h.t, h.Ask(family, ipc.Policy{}).Error, nil)
}

func (h *host) awaitExit(p *testbed.Process) int {
	h.t.Helper()
	testbed.Eventually(h.t, "the program ends", p.Exited)
	return p.Exit()
}

func TestPauseReachesAServiceWhoseSocketsWereDeleted(t *testing.T) {
	t.Parallel()
	for name, deleted := range map[string]string{"all": ".", "admin": "admin", "agent_socket": "agent/authority.sock"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.start()
			bridge := h.Bridge()
			h.expectFilesAnswered()
			expect.OK(t, os.Rename(filepath.Join(h.RunDir, deleted), filepath.Join(h.Root, "deleted")))
			expect.OK(t, os.RemoveAll(filepath.Join(h.Root, "deleted")))

			h.Run("pause")
			h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Paused)
			h.expectFilesAnswered()
			// A new bridge has no connection from before.
			expect.Equal(t, bridge.Stop(), 0)
			h.Bridge()
			h.expectFilesAnswered()
		})
	}
}

func TestAServiceThatCannotListenAgainStops(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	expect.OK(t, os.Rename(h.RunDir, h.RunDir+".old"), os.WriteFile(h.RunDir, nil, 0o600))
	expect.Equal(t, h.awaitExit(service), 1)
	expect.Says(t, service.Output(), "the sockets are lost", h.RunDir)
	h.Run("pause")
	expect.Equal(t, h.isPaused(), true)
}

func TestTheIPCRootIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, recreate := range map[string]bool{"deleted": false, "recreated": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.start()
			h.AddGroup("main", "main")
			expect.OK(t, h.schedule(family, "kept", "a stored prompt"))
			expect.OK(t, os.RemoveAll(h.IPCDir))
			if recreate {
				expect.OK(t, os.MkdirAll(h.IPCDir, 0o700))
			}
			for _, folder := range []string{family, "main"} {
				testbed.Eventually(t, folder+" has its snapshots again", func() bool {
					tasks, _ := os.ReadFile(filepath.Join(h.IPCDir, folder, ipc.TaskSnapshot))
					hasGroups := exists(filepath.Join(h.IPCDir, folder, ipc.GroupSnapshot))
					return hasGroups && strings.Contains(string(tasks), "a stored prompt")
				})
			}
			h.Bridge()
			expect.Says(t, h.container(family).run("ipc-bridge agent vehicles; ipc-bridge agent tasks list"), "Red", "kept")
		})
	}
}

// awaitDirectoryAgain waits for family's snapshot, which is written last, and then uses the directory.
func (h *host) awaitDirectoryAgain() {
	h.t.Helper()
	testbed.Eventually(h.t, "the directory is made anew", func() bool {
		return exists(filepath.Join(h.IPCDir, family, ipc.TaskSnapshot))
	})
	h.expectFilesAnswered()
}

func TestOneGroupsIPCDirectoryIsMadeAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start()
	h.Bridge()
	h.expectFilesAnswered()
	expect.OK(t, os.RemoveAll(filepath.Join(h.IPCDir, family)))
	h.awaitDirectoryAgain()
}

func TestADirectoryThatCouldNotBeMadeInANewIPCRootIsTriedAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	// The obstacle lies inside the group's directory, so its removal does not change the root.
	obstacle := filepath.Join(family, ipc.TasksDir)
	next := h.IPCDir + ".next"
	expect.OK(t, os.MkdirAll(filepath.Join(next, family), 0o700), os.WriteFile(filepath.Join(next, obstacle), nil, 0o600))
	expect.OK(t, unix.Renameat2(unix.AT_FDCWD, next, unix.AT_FDCWD, h.IPCDir, unix.RENAME_EXCHANGE))
	testbed.Eventually(t, "the first attempt fails", func() bool {
		return strings.Contains(service.Output(), "a group's directory is unusable")
	})
	expect.OK(t, os.Remove(filepath.Join(h.IPCDir, obstacle)))
	testbed.Eventually(t, "the next succeeds", func() bool {
		return strings.Contains(service.Output(), "a group's directories were missing")
	})
	h.Bridge()
	h.awaitDirectoryAgain()
}

func TestAHangUpIsACleanStop(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// The tests themselves may run under nohup, which their children would inherit.
	service := h.serveUnder("authority", "env", "--default-signal=HUP")
	testbed.Eventually(t, "the authority serves", h.Serving)
	h.AddGroup(family, "trusted")
	bridge := h.serveUnder("ipc-bridge", "env", "--default-signal=HUP")
	h.expectFilesAnswered()
	expect.OK(t, bridge.Process.Signal(syscall.SIGHUP))
	expect.Equal(t, h.awaitExit(bridge), 0)

	arrived, release := make(chan struct{}), make(chan struct{})
	h.sim.Intercept(func(r simulator.Request) *simulator.Fault {
		if r.Method == "POST" {
			close(arrived)
			<-release
		}
		return nil
	})
	locked := make(chan error)
	go func() { locked <- h.control(ipc.NewID(), "lock") }()
	<-arrived
	expect.OK(t, service.Process.Signal(syscall.SIGHUP))
	testbed.Eventually(t, "the authority is stopping", func() bool { return !h.Serving() })
	close(release)
	expect.OK(t, <-locked)
	expect.Equal(t, h.awaitExit(service), 0)
	records := coretest.Events(t, h.Settings, audit.Filter{})
	expect.Equal(t, records[len(records)-1].Action, "stop")
}

// serveUnder starts one of the two programs through a wrapper, such as nohup.
func (h *host) serveUnder(program string, wrapper ...string) *testbed.Process {
	cmd := exec.Command(wrapper[0], append(wrapper[1:], testbed.Binary(h.t, program), "serve")...)
	cmd.Env, cmd.Dir = h.Environ(), h.Root
	return h.Start(cmd)
}

func TestAHangUpIsIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.serveUnder("authority", "nohup")
	testbed.Eventually(t, "the authority serves", h.Serving)
	h.AddGroup(family, "trusted")
	bridge := h.serveUnder("ipc-bridge", "nohup")
	h.expectFilesAnswered()
	expect.OK(t, service.Process.Signal(syscall.SIGHUP), bridge.Process.Signal(syscall.SIGHUP))
	for range 3 {
		h.expectFilesAnswered()
	}
	expect.Equal(t, service.Exited() || bridge.Exited(), false)
}

func TestOwnerCommandsWorkWhileTheServiceStartsAndStops(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	expect.Equal(t, h.start().Stop(), 0)
	commands := []string{
		"pause", "rules list", "group list", "group set " + family + " --tier trusted", "tasks list", "journal list",
	}
	runAll := func() (wait func()) {
		var running sync.WaitGroup
		for _, line := range commands {
			cmd := h.Command("authority", strings.Fields(line)...)
			running.Go(func() {
				if output, err := cmd.CombinedOutput(); err != nil {
					t.Errorf("authority %s: %v\n%s", line, err, output)
				}
			})
		}
		return running.Wait
	}
	for range 3 {
		wait := runAll()
		defer wait() // even if the service does not start
		service := h.Serve()
		wait()
		wait = runAll()
		code := service.Stop()
		wait()
		expect.Equal(t, code, 0)
	}
}

// expectNotBlocking checks that a command which is stuck keeps out neither pause nor serve.
func (h *host) expectNotBlocking(isStuck func() bool) {
	h.t.Helper()
	h.Run("pause")
	h.Serve()
	h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Paused)
	expect.Equal(h.t, isStuck(), true)
}

func TestADoctorStuckOnTheGatewayBlocksNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	expect.Equal(t, h.start().Stop(), 0)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer silent.Close()
	doctor := h.Start(h.Command("authority", "doctor", "--onecli-url", "http://"+silent.Addr().String()))
	conn, err := silent.Accept()
	expect.OK(t, err)
	defer conn.Close()
	h.expectNotBlocking(func() bool { return !doctor.Exited() })
}

func TestAListThatNobodyReadsBlocksNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	for i := range 12 { // more than a pipe holds
		expect.OK(t, h.schedule(family, "task"+strconv.Itoa(i), strings.Repeat("x", 16<<10)))
	}
	expect.Equal(t, service.Stop(), 0)
	list := h.Command("authority", "tasks", "list", "--json")
	output, err := list.StdoutPipe()
	expect.OK(t, err, list.Start())
	defer func() {
		_ = output.Close()
		_ = list.Wait()
	}()
	_, err = output.Read(make([]byte, 1))
	expect.OK(t, err)
	h.expectNotBlocking(func() bool { return exists("/proc/" + strconv.Itoa(list.Process.Pid) + "/fd/1") })
}

func TestASecondServiceIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start()
	// A service waits longer for a command's lock than awaitExit does, so ending in time shows that it did not wait.
	for _, runDir := range []string{h.RunDir, h.RunDir + "2"} {
		second := h.Start(h.Command("authority", "serve", "--run-dir", runDir))
		expect.Equal(t, h.awaitExit(second), 1)
		expect.Says(t, second.Output(), "another authority is using")
	}
	h.inBareShell("pause")
	h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Paused)
}
