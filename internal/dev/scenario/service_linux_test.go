package scenario_test

import (
	"net"
	"os"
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

func (r *rig) expectFilesAnswered() {
	r.t.Helper()
	expect.Equal(r.t, r.Ask(family, ipc.Policy{}).Error, nil)
}

func (r *rig) awaitExit(p *testbed.Process) int {
	r.t.Helper()
	expect.Eventually(r.t, "the program ends", p.Exited)
	return p.Exit()
}

func TestPauseReachesAServiceWhoseSocketsWereDeleted(t *testing.T) {
	t.Parallel()
	for name, deleted := range map[string]string{"all": ".", "admin": "admin", "agent_socket": "agent/authority.sock"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.start()
			bridge := r.Bridge()
			r.expectFilesAnswered()
			expect.OK(t, os.Rename(filepath.Join(r.RunDir, deleted), filepath.Join(r.Root, "deleted")))
			expect.OK(t, os.RemoveAll(filepath.Join(r.Root, "deleted")))

			r.Run("pause")
			r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Paused)
			r.expectFilesAnswered()
			// A new bridge has no connection from before.
			expect.Equal(t, bridge.Stop(), 0)
			r.Bridge()
			r.expectFilesAnswered()
		})
	}
}

func TestAServiceThatCannotListenAgainStops(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	expect.OK(t, os.Rename(r.RunDir, r.RunDir+".old"), os.WriteFile(r.RunDir, nil, 0o600))
	expect.Equal(t, r.awaitExit(service), 1)
	expect.Says(t, service.Output(), "the sockets are lost", r.RunDir)
	r.Run("pause")
	expect.Equal(t, r.isPaused(), true)
}

func TestTheIPCRootIsMadeAgain(t *testing.T) {
	t.Parallel()
	for name, recreate := range map[string]bool{"deleted": false, "recreated": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.start()
			r.AddGroup("main", "main")
			expect.OK(t, r.schedule(family, "kept", "a stored prompt"))
			expect.OK(t, os.RemoveAll(r.IPCDir))
			if recreate {
				expect.OK(t, os.MkdirAll(r.IPCDir, 0o700))
			}
			for _, folder := range []string{family, "main"} {
				expect.Eventually(t, folder+" has its snapshots again", func() bool {
					tasks, _ := os.ReadFile(filepath.Join(r.IPCDir, folder, ipc.TaskSnapshot))
					hasGroups := expect.Exists(filepath.Join(r.IPCDir, folder, ipc.GroupSnapshot))
					return hasGroups && strings.Contains(string(tasks), "a stored prompt")
				})
			}
			r.Bridge()
			expect.Says(t, r.container(family).run("ipc-bridge agent vehicles; ipc-bridge agent tasks list"), "Red", "kept")
		})
	}
}

// awaitDirectoryAgain waits for family's snapshot, which is written last, and then uses the directory.
func (r *rig) awaitDirectoryAgain() {
	r.t.Helper()
	expect.Eventually(r.t, "the directory is made anew", func() bool {
		return expect.Exists(filepath.Join(r.IPCDir, family, ipc.TaskSnapshot))
	})
	r.expectFilesAnswered()
}

func TestOneGroupsIPCDirectoryIsMadeAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.Bridge()
	r.expectFilesAnswered()
	expect.OK(t, os.RemoveAll(filepath.Join(r.IPCDir, family)))
	r.awaitDirectoryAgain()
}

func TestADirectoryThatCouldNotBeMadeInANewIPCRootIsTriedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	// The obstacle lies inside the group's directory, so its removal does not change the root.
	obstacle := filepath.Join(family, ipc.TasksDir)
	next := r.IPCDir + ".next"
	expect.OK(t, os.MkdirAll(filepath.Join(next, family), 0o700), os.WriteFile(filepath.Join(next, obstacle), nil, 0o600))
	expect.OK(t, unix.Renameat2(unix.AT_FDCWD, next, unix.AT_FDCWD, r.IPCDir, unix.RENAME_EXCHANGE))
	expect.Eventually(t, "the first attempt fails", func() bool {
		return strings.Contains(service.Output(), "a group's directory is unusable")
	})
	expect.OK(t, os.Remove(filepath.Join(r.IPCDir, obstacle)))
	expect.Eventually(t, "the next succeeds", func() bool {
		return strings.Contains(service.Output(), "a group's directories were missing")
	})
	r.Bridge()
	r.awaitDirectoryAgain()
}

func TestAHangUpIsACleanStop(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	// The tests themselves may run under nohup, which their children would inherit.
	service := r.serveUnder("authority", "env", "--default-signal=HUP")
	expect.Eventually(t, "the authority serves", r.Serving)
	r.AddGroup(family, "trusted")
	bridge := r.serveUnder("ipc-bridge", "env", "--default-signal=HUP")
	r.expectFilesAnswered()
	expect.OK(t, bridge.Process.Signal(syscall.SIGHUP))
	expect.Equal(t, r.awaitExit(bridge), 0)

	arrived, release := make(chan struct{}), make(chan struct{})
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			close(arrived)
			<-release
		}
		return nil
	})
	locked := make(chan error)
	go func() { locked <- r.control(ipc.NewID(), "lock") }()
	<-arrived
	expect.OK(t, service.Process.Signal(syscall.SIGHUP))
	expect.Eventually(t, "the authority is stopping", func() bool { return !r.Serving() })
	close(release)
	expect.OK(t, <-locked)
	expect.Equal(t, r.awaitExit(service), 0)
	records := coretest.Events(t, r.Settings, audit.Filter{})
	expect.Equal(t, records[len(records)-1].Action, "stop")
}

// serveUnder starts one of the two programs through a wrapper, such as nohup.
func (r *rig) serveUnder(program string, wrapper ...string) *testbed.Process {
	return r.Start(r.CommandUnder(wrapper, program, "serve"))
}

func TestAHangUpIsIgnoredUnderNohup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.serveUnder("authority", "nohup")
	expect.Eventually(t, "the authority serves", r.Serving)
	r.AddGroup(family, "trusted")
	bridge := r.serveUnder("ipc-bridge", "nohup")
	r.expectFilesAnswered()
	expect.OK(t, service.Process.Signal(syscall.SIGHUP), bridge.Process.Signal(syscall.SIGHUP))
	for range 3 {
		r.expectFilesAnswered()
	}
	expect.Equal(t, service.Exited() || bridge.Exited(), false)
}

func TestOwnerCommandsWorkWhileTheServiceStartsAndStops(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.Equal(t, r.start().Stop(), 0)
	commands := []string{
		"pause", "rules list", "group list", "group set " + family + " --tier trusted", "tasks list", "journal list",
	}
	runAll := func() (wait func()) {
		var running sync.WaitGroup
		for _, line := range commands {
			cmd := r.Command("authority", strings.Fields(line)...)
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
		service := r.Serve()
		wait()
		wait = runAll()
		code := service.Stop()
		wait()
		expect.Equal(t, code, 0)
	}
}

// expectNotBlocking checks that a command which is stuck keeps out neither pause nor serve.
func (r *rig) expectNotBlocking(isStuck func() bool) {
	r.t.Helper()
	r.Run("pause")
	r.Serve()
	r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Paused)
	expect.Equal(r.t, isStuck(), true)
}

func TestADoctorStuckOnTheGatewayBlocksNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.Equal(t, r.start().Stop(), 0)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer silent.Close()
	doctor := r.Start(r.Command("authority", "doctor", "--onecli-url", "http://"+silent.Addr().String()))
	conn, err := silent.Accept()
	expect.OK(t, err)
	defer conn.Close()
	r.expectNotBlocking(func() bool { return !doctor.Exited() })
}

func TestAListThatNobodyReadsBlocksNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	for i := range 12 { // more than a pipe holds
		expect.OK(t, r.schedule(family, "task"+strconv.Itoa(i), strings.Repeat("x", 16<<10)))
	}
	expect.Equal(t, service.Stop(), 0)
	list := r.Command("authority", "tasks", "list", "--json")
	output, err := list.StdoutPipe()
	expect.OK(t, err, list.Start())
	defer func() {
		_ = output.Close()
		_ = list.Wait()
	}()
	_, err = output.Read(make([]byte, 1))
	expect.OK(t, err)
	r.expectNotBlocking(func() bool { return expect.Exists("/proc/" + strconv.Itoa(list.Process.Pid) + "/fd/1") })
}

func TestASecondServiceIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	// A service waits longer for a command's lock than awaitExit does, so ending in time shows that it did not wait.
	for _, runDir := range []string{r.RunDir, r.RunDir + "2"} {
		second := r.Start(r.Command("authority", "serve", "--run-dir", runDir))
		expect.Equal(t, r.awaitExit(second), 1)
		expect.Says(t, second.Output(), "another authority is using")
	}
	r.inBareShell("pause")
	r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Paused)
}
