package bridge_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestARefusalIsNotSeenUntilItsClaimIsDurablyGone(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{bridge.SpoolDir + "/a.*", "a/tasks"} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "a")
			r.Run("pause")
			p, add := r.faultyBridge()
			r.served("a")
			add(fault{unix.SYS_FSYNC, unix.EIO, r.glob(dir)[0]})
			id := r.Send("a", ipc.NewID(), testbed.Share("never"))
			r.awaitOutput(p, "replies to a are held up: input/output error")
			r.served("a") // a read needs no sync
			if expect.Exists(r.ReplyPath("a", id)) {
				t.Fatal("the reply is visible")
			}

			// Nor may the next bridge show it before it has synced.
			p.Kill()
			r.Run("resume")
			r.authority.Kill()
			p, add = r.faultyBridge()
			add(fault{unix.SYS_FSYNC, unix.EIO, ""})
			r.Serve()
			r.awaitOutput(p, "replies to a are held up")
			p.Kill()
			if expect.Exists(r.ReplyPath("a", id)) {
				t.Fatal("the reply is visible")
			}

			r.Bridge()
			reply := r.Reply("a", id)
			if dir == "a/tasks" {
				// The claim outlasted the failure, and nobody saw it refused.
				if reply.Error != nil || r.sim.Posts() != 1 {
					t.Errorf("the reply is %+v after %d POSTs", reply, r.sim.Posts())
				}
				return
			}
			r.wantRefusal(reply, refusal.Paused)
			if r.sim.Posts() != 0 {
				t.Error("the refusal became an effect")
			}
		})
	}
}

func TestAReplyIsNotSeenWhileItsClaimCannotBeRemoved(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p, add := r.faultyBridge()
	r.served("a")
	add(fault{unix.SYS_UNLINKAT, unix.EIO, r.spool()})
	id := r.Send("a", ipc.NewID(), testbed.Share("once"))
	r.awaitOutput(p, "replies to a are held up")
	p.Kill()
	if expect.Exists(r.ReplyPath("a", id)) || len(r.spooled()) != 2 {
		t.Fatalf("the spool holds %v", r.spooled())
	}
	r.Bridge()
	r.wantOK(r.Reply("a", id))
	if r.sim.Posts() != 1 {
		t.Errorf("%d POSTs", r.sim.Posts())
	}
}

// With no event to tell it of the swap, the bridge has only its own checks.
func TestADetachedDirectoryGetsNoReplyAndMakesNoCall(t *testing.T) {
	t.Parallel()
	for _, resubmitted := range []bool{false, true} {
		t.Run(fmt.Sprint("resubmitted ", resubmitted), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "a")
			arrived, release := coretest.Hold(t, r.sim, "/battery")
			r.Send("a", ipc.NewID(), battery)
			r.faultyBridge(fault{call: unix.SYS_INOTIFY_ADD_WATCH})
			<-arrived
			expect.OK(t, os.Rename(r.path("a"), r.path(".old")))
			if resubmitted {
				r.authority.Kill()
				r.Serve()
			}
			release()
			r.awaitEmptySpool()
			if len(r.names(".old", "input-default")) > 0 || len(arrived) > 0 {
				t.Errorf("it got %v, after %d more calls", r.names(".old", "input-default"), len(arrived))
			}
		})
	}
}

func TestAFileThatCannotBeClaimedIsNotSubmitted(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b")
	p, add := r.faultyBridge()
	r.served("a")
	// Permissions would not stop root.
	add(fault{unix.SYS_RENAMEAT, unix.EACCES, r.path("a", "tasks")})
	opens := r.countOpens("a")
	id := r.Send("a", ipc.NewID(), testbed.Share("never"))
	complaint := fmt.Sprintf("cannot take files from %s (owner uid %d, mode 0700)", r.path("a", "tasks"), os.Geteuid())
	r.awaitOutput(p, complaint)
	r.Send("a", ipc.NewID(), testbed.Share("nor this"))
	time.Sleep(twoScans)
	r.served("b")
	if reads := opens()[id+".json"]; r.sim.Posts() != 0 || len(r.names("a", "tasks")) != 2 || strings.Count(p.Output(), complaint) != 1 || reads != 1 {
		t.Errorf("%d POSTs, %d reads, and the log:\n%s", r.sim.Posts(), reads, p.Output())
	}
}

// twoScans outlasts two safety scans.
const twoScans = 6100 * time.Millisecond

// countOpens returns how often each of a group's task files has been opened.
func (r *rig) countOpens(folder string) func() map[string]int {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	expect.OK(r.t, err)
	r.t.Cleanup(func() { _ = unix.Close(fd) })
	// With the closes too, since the kernel merges equal events that are adjacent.
	_, err = unix.InotifyAddWatch(fd, r.path(folder, "tasks"), unix.IN_OPEN|unix.IN_CLOSE_NOWRITE)
	expect.OK(r.t, err)
	return func() map[string]int {
		opens, events := map[string]int{}, make([]byte, 1<<20)
		n, _ := unix.Read(fd, events)
		for rest := events[:max(n, 0)]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			if binary.NativeEndian.Uint32(rest[4:]) == unix.IN_OPEN {
				opens[strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00")]++
			}
			rest = rest[end:]
		}
		return opens
	}
}

func TestTheHostsOwnFilesAreReadOnceAndLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	files := map[string]string{
		"group.json":     `{"type":"register_group","requestId":"r","name":"\ud83d"}`,
		"large.json":     `{"type":"message","text":"` + strings.Repeat("x", 2<<20) + `"}`,
		"torn.json":      `{"type":"message","te`,
		"tasks-off.json": `{"type":"cancel_task","taskId":"t","request_id":"r"}`,
		"unfinished.tmp": string(encode(t, ipc.NewID(), ipc.Policy{})),
	}
	before := map[string]syscall.Stat_t{}
	stat := func(name string) (st syscall.Stat_t) {
		expect.OK(t, syscall.Lstat(r.TaskPath("a", name), &st))
		st.Atim, st.Blocks = syscall.Timespec{}, 0
		return st
	}
	for name, text := range files {
		r.WriteTaskFile("a", name, []byte(text))
		before[name] = stat(name)
	}
	opens := r.countOpens("a")
	r.bridgeHere()
	for deadline := time.Now().Add(twoScans); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		r.served("a")
	}
	counts := opens()
	for name := range files {
		if stat(name) != before[name] || counts[name] > 2 || name == "group.json" && counts[name] != 1 {
			t.Errorf("%s was changed, or opened %d times", name, counts[name])
		}
	}
	if left := slices.Concat(r.names("a", "input-default"), r.names("errors")); len(left) > 0 {
		t.Errorf("it made %v", left)
	}
}

func TestLostEventsLoseNoFile(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault     fault
		complaint string
	}{
		"no watcher":      {fault{call: unix.SYS_INOTIFY_INIT1, errno: unix.EMFILE}, "fs.inotify.max_user_instances"},
		"no more watches": {fault{call: unix.SYS_INOTIFY_ADD_WATCH, errno: unix.ENOSPC}, "fs.inotify.max_user_watches"},
		"silent watches":  {fault{call: unix.SYS_INOTIFY_ADD_WATCH}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "a")
			p, _ := r.faultyBridge(c.fault)
			r.served("a")
			r.AddGroup("late", "trusted")
			id := r.Send("a", ipc.NewID(), ipc.Policy{})
			r.wantRefusal(r.Ask("late", ipc.Policy{}), refusal.Denied)
			r.wantOK(r.Reply("a", id))
			r.awaitOutput(p, c.complaint)
		})
	}
}

func TestAnOverflowOfEventsLosesNoFile(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b")
	p := r.Bridge()
	r.served("a")
	r.served("b")
	setting, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	expect.OK(t, err)
	queued, err := strconv.Atoi(strings.TrimSpace(string(setting)))
	expect.OK(t, err)
	expect.OK(t, p.Process.Signal(syscall.SIGSTOP))
	// The margin is for what the bridge reads before the signal has stopped it.
	for i := range queued + 4096 {
		fd, err := unix.Open(r.TaskPath("a", strconv.Itoa(i%2)), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
		expect.OK(t, err)
		expect.OK(t, unix.Close(fd))
	}
	id := r.Send("b", ipc.NewID(), ipc.Policy{})
	expect.OK(t, p.Process.Signal(syscall.SIGCONT))
	r.wantOK(r.Reply("b", id))
	r.awaitOutput(p, "file events were lost")
}

func TestConfinementIsAsFarAsTheKernelGoes(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.OK(t, err)
	defer listener.Close()
	version, _ := ll.LandlockGetABIVersion()
	denied := map[string]bool{
		"file " + filepath.Join(r.DataDir, "tessie-authority", "policy.json"): version >= 2,
		"file " + filepath.Join(r.DataDir, "authority"):                       version >= 2,
		"tcp " + listener.Addr().String():                                     version >= 4,
		"unix " + r.AdminSocket():                                             version >= 9,
		"unix " + r.AgentSocket():                                             false,
		"file " + r.path("a"):                                                 false,
	}
	probe := r.role("confined")
	for target := range denied {
		probe.Args = append(probe.Args, target)
	}
	got := testbed.Finish(t, probe).Stdout
	for target, want := range denied {
		if !strings.Contains(got, fmt.Sprintf("%s: denied %t\n", target, want)) {
			t.Errorf("with Landlock %d, %s should be denied: %t\n%s", version, target, want, got)
		}
	}

	r.LogLevel = 0
	p := r.Bridge()
	r.served("a")
	if confined := strings.Contains(p.Output(), `confinement="Landlock: shut out of the stores`); confined != (version >= 2) {
		t.Errorf("with Landlock %d the program says %s", version, p.Output())
	}
}

// The systemd unit shows the bridge its directories through bind mounts, which
// only a new start of the unit renews.
func TestItExitsWhenADirectoryIsDeletedUnderABindMount(t *testing.T) {
	t.Parallel()
	for _, deleted := range []string{"ipc", "run"} {
		r := newRig(t, "a")
		view := filepath.Join(r.Root, "v")
		serve := r.Command("ipc-bridge", "serve", "--ipc-dir", view+"/ipc", "--run-dir", view)
		cmd := exec.Command("bwrap", append([]string{
			"--dev-bind", "/", "/", "--unshare-net", "--die-with-parent",
			"--bind", r.IPCDir, view + "/ipc", "--bind", filepath.Dir(r.AgentSocket()), view + "/agent",
		}, serve.Args...)...)
		cmd.Env = serve.Env
		p := r.Start(cmd)
		r.served("a")
		r.authority.Kill()
		expect.OK(t, os.RemoveAll(map[string]string{"ipc": r.IPCDir, "run": r.RunDir}[deleted]))
		expect.Equal(t, p.Exit(), 1)
	}
}
