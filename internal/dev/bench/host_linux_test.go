package bench

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// host is an installation with the policy of testbed, not yet started.
type host struct {
	*testbed.Host
	b                 *testing.B
	authority, bridge *testbed.Process
}

func newHost(b *testing.B) *host {
	h := &host{Host: testbed.New(b), b: b}
	h.TessieEnabled, h.TasksEnabled = true, true
	h.InstallPolicy(testbed.Policy)
	return h
}

// start runs both programs, with owner as main, and read and folders trusted.
func (h *host) start(folders ...string) *host {
	h.authority = h.Serve()
	h.AddGroup("owner", "main")
	request := &pb.ImportGroupsRequest{}
	for _, folder := range append(folders, "read") {
		request.Groups = append(request.Groups, &pb.Group{Folder: folder, Jid: coretest.JID(folder), Tier: "trusted"})
	}
	h.ok(h.Admin.ImportGroups(h.b.Context(), request))
	h.bridge = h.Bridge()
	h.Ask("read", ipc.Policy{})
	return h
}

func numbered(n int) (folders []string) {
	for i := range n {
		folders = append(folders, fmt.Sprint("g", i))
	}
	return folders
}

func (h *host) ok(_ any, err error) { expect.OK(h.b, err) }

func (h *host) healthCheck() {
	h.ok(healthpb.NewHealthClient(h.AgentConn).Check(h.b.Context(), &healthpb.HealthCheckRequest{}))
}

// play starts the test binary in a role, and returns the line that it prints when ready.
func (h *host) play(role string, args ...string) []byte {
	self, err := os.Executable()
	expect.OK(h.b, err)
	cmd := exec.Command(self, args...)
	cmd.Env = []string{roleVariable + "=" + role}
	process := h.Start(cmd)
	testbed.Eventually(h.b, role+" is ready", func() bool { return strings.HasSuffix(process.Output(), "\n") })
	return []byte(process.Output())
}

// arrivals is a bare, blocking inotify descriptor for files renamed into some directories.
type arrivals struct {
	fd     int
	dirs   map[uint32]string
	buffer [64 << 10]byte
}

func watch(dirs ...string) (a *arrivals, err error) {
	a = &arrivals{dirs: map[uint32]string{}}
	a.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC)
	for _, dir := range dirs {
		id, watchErr := unix.InotifyAddWatch(a.fd, dir, unix.IN_MOVED_TO)
		a.dirs[uint32(id)], err = dir, errors.Join(err, watchErr)
	}
	return a, err
}

func (a *arrivals) next() (paths []string) {
	for len(paths) == 0 {
		n, _ := unix.Read(a.fd, a.buffer[:])
		for rest := a.buffer[:max(n, 0)]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
			paths, rest = append(paths, a.dirs[binary.NativeEndian.Uint32(rest)]+"/"+string(name)), rest[end:]
		}
	}
	return paths
}

func (h *host) replies(folders ...string) *arrivals {
	var inputs []string
	for _, folder := range folders {
		inputs = append(inputs, filepath.Join(h.IPCDir, folder, ipc.DefaultSession.InputDir()))
	}
	replies, err := watch(inputs...)
	expect.OK(h.b, err)
	h.b.Cleanup(func() { _ = unix.Close(replies.fd) })
	return replies
}

// asker returns a function that sends a task file and returns its reply, which must be no error.
func (h *host) asker(folder string) func(ipc.Body) []byte {
	replies := h.replies(folder)
	return func(body ipc.Body) []byte {
		id := h.Send(folder, ipc.NewID(), body)
		for !slices.Contains(replies.next(), h.ReplyPath(folder, id)) {
			continue // a reply to some other way of asking
		}
		reply := h.ReplyFile(folder, id)
		if bytes.HasPrefix(reply, []byte(`{"schema_version":1,"error"`)) {
			h.b.Fatalf("%s", reply)
		}
		return reply
	}
}

// byFile returns a function that asks for each body in turn.
func (h *host) byFile(folder string, bodies ...ipc.Body) func() {
	ask := h.asker(folder)
	return func() {
		for _, body := range bodies {
			ask(body)
		}
	}
}

// fileEcho answers each task file of some groups' directories with its own bytes.
func fileEcho(groups []string) (err error) {
	var watched []string
	for _, group := range groups {
		watched = append(watched, group+"/tasks")
		err = errors.Join(err, os.MkdirAll(group+"/tasks", 0o700), os.Mkdir(group+"/input-default", 0o700))
	}
	requests, watchErr := watch(watched...)
	buffer := make([]byte, 4096)
	fmt.Println("ready")
	for err = errors.Join(err, watchErr); err == nil; {
		for _, path := range requests.next() {
			group, name, _ := strings.Cut(path, "/tasks/")
			n, takeErr := bareTake(path, buffer)
			err = errors.Join(err, takeErr, bareWrite(group+"/input-default/"+ipc.ReplyName(strings.TrimSuffix(name, ipc.RequestSuffix)), buffer[:n]))
		}
	}
	return err
}

// bareWrite and bareTake make no system call that either end could do without.
func bareWrite(path string, data []byte) error {
	fd, err := unix.Open(path+".tmp", unix.O_WRONLY|unix.O_CREAT, 0o600)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, data)
	return errors.Join(err, unix.Close(fd), unix.Rename(path+".tmp", path))
}

func bareTake(path string, into []byte) (int, error) {
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return 0, err
	}
	n, err := unix.Read(fd, into)
	return max(n, 0), errors.Join(err, unix.Close(fd), unix.Unlink(path))
}

// echoes starts a file echo for as many groups, which the bridge leaves alone.
func (h *host) echoes(n int) (folders []string) {
	var dirs []string
	for _, folder := range numbered(n) {
		folders, dirs = append(folders, ".echo"+folder), append(dirs, filepath.Join(h.IPCDir, ".echo"+folder))
	}
	h.play("echo", dirs...)
	return folders
}

// echo returns the floor of a task file's way there and back.
func (h *host) echo() func() { return h.byFile(h.echoes(1)[0], ipc.Policy{}) }

// durableEcho is echo for an effect, whose request must not come back after a
// power cut: the directories that it left and entered are synced.
func (h *host) durableEcho() func() {
	folder := h.echoes(1)[0]
	parts := []func(){h.byFile(folder, ipc.Policy{})}
	for _, name := range []string{ipc.TasksDir, ipc.DefaultSession.InputDir()} {
		dir, err := os.Open(filepath.Join(h.IPCDir, folder, name))
		expect.OK(h.b, err)
		h.b.Cleanup(func() { _ = dir.Close() })
		parts = append(parts, func() { expect.OK(h.b, dir.Sync()) })
	}
	return all(parts...)
}

// appendAndSync returns the floor of one durable record.
func (h *host) appendAndSync() func() {
	file, err := os.CreateTemp(h.Root, "log")
	expect.OK(h.b, err)
	h.b.Cleanup(func() { _ = file.Close() })
	return func() {
		h.ok(file.Write(make([]byte, 500)))
		expect.OK(h.b, file.Sync())
	}
}
