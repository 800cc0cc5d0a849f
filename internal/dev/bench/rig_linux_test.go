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

// rig is an installation with the policy of testbed, not yet started.
type rig struct {
	*testbed.Host
	b                 *testing.B
	authority, bridge *testbed.Process
}

func newRig(b *testing.B) *rig {
	r := &rig{Host: testbed.New(b), b: b}
	r.TessieEnabled, r.TasksEnabled = true, true
	r.InstallPolicy(testbed.Policy)
	return r
}

// start runs both programs, with owner as main, and read and folders trusted.
func (r *rig) start(folders ...string) *rig {
	r.authority = r.Serve()
	r.AddGroup("owner", "main")
	request := &pb.ImportGroupsRequest{}
	for _, folder := range append(folders, "read") {
		request.Groups = append(request.Groups, &pb.Group{Folder: folder, Jid: coretest.JID(folder), Tier: "trusted"})
	}
	expect.Must(r.Admin.ImportGroups(r.b.Context(), request))
	r.bridge = r.Bridge()
	r.Ask("read", ipc.Policy{})
	return r
}

func (r *rig) healthCheck() {
	expect.Must(healthpb.NewHealthClient(r.AgentConn).Check(r.b.Context(), &healthpb.HealthCheckRequest{}))
}

// play starts the test binary in a role, and returns the line that it prints when ready.
func (r *rig) play(role string, args ...string) []byte {
	self := expect.Must(os.Executable())
	cmd := exec.Command(self, args...)
	cmd.Env = []string{roleVariable + "=" + role}
	process := r.Start(cmd)
	expect.Eventually(r.b, role+" is ready", func() bool { return strings.HasSuffix(process.Output(), "\n") })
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

func (r *rig) replies(folders ...string) *arrivals {
	var inputs []string
	for _, folder := range folders {
		inputs = append(inputs, filepath.Join(r.IPCDir, folder, ipc.DefaultSession.InputDir()))
	}
	replies, err := watch(inputs...)
	expect.OK(r.b, err)
	r.b.Cleanup(func() { _ = unix.Close(replies.fd) })
	return replies
}

// asker returns a function that sends a task file and returns its reply, which must be no error.
func (r *rig) asker(folder string) func(ipc.Body) []byte {
	replies := r.replies(folder)
	return func(body ipc.Body) []byte {
		id := r.Send(folder, ipc.NewID(), body)
		for !slices.Contains(replies.next(), r.ReplyPath(folder, id)) {
			continue // a reply to some other way of asking
		}
		reply := r.ReplyFile(folder, id)
		if bytes.HasPrefix(reply, []byte(`{"schema_version":1,"error"`)) {
			r.b.Fatalf("%s", reply)
		}
		return reply
	}
}

// byFile returns a function that asks for each body in turn.
func (r *rig) byFile(folder string, bodies ...ipc.Body) func() {
	ask := r.asker(folder)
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
func (r *rig) echoes(n int) (folders []string) {
	var dirs []string
	for _, folder := range testbed.Folders(n) {
		folders, dirs = append(folders, ".echo"+folder), append(dirs, filepath.Join(r.IPCDir, ".echo"+folder))
	}
	r.play("echo", dirs...)
	return folders
}

// echo returns the floor of a task file's way there and back.
func (r *rig) echo() func() { return r.byFile(r.echoes(1)[0], ipc.Policy{}) }

// durableEcho is echo for an effect, whose request must not come back after a
// power cut: the directories that it left and entered are synced.
func (r *rig) durableEcho() func() {
	folder := r.echoes(1)[0]
	parts := []func(){r.byFile(folder, ipc.Policy{})}
	for _, name := range []string{ipc.TasksDir, ipc.DefaultSession.InputDir()} {
		dir, err := os.Open(filepath.Join(r.IPCDir, folder, name))
		expect.OK(r.b, err)
		r.b.Cleanup(func() { _ = dir.Close() })
		parts = append(parts, func() { expect.OK(r.b, dir.Sync()) })
	}
	return all(parts...)
}

// appendAndSync returns the floor of one durable record.
func (r *rig) appendAndSync() func() {
	file, err := os.CreateTemp(r.Root, "log")
	expect.OK(r.b, err)
	r.b.Cleanup(func() { _ = file.Close() })
	return func() {
		expect.Must(file.Write(make([]byte, 500)))
		expect.OK(r.b, file.Sync())
	}
}
