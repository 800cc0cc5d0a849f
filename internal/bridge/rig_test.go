package bridge_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/bridge"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// rig is a running authority with Tessie on, and no bridge yet.
type rig struct {
	*testbed.Host
	t         testing.TB
	sim       *simulator.Simulator
	authority *testbed.Process
}

// newRig registers folders as trusted groups that may control the car.
func newRig(t testing.TB, folders ...string) *rig {
	return newRigWith(t, func(*rig) {}, folders...)
}

func newRigWith(t testing.TB, prepare func(*rig), folders ...string) *rig {
	t.Helper()
	r := &rig{Host: testbed.New(t), t: t}
	r.sim = r.WithTessie()
	prepare(r)
	r.authority = r.Serve()
	var chats []string
	for _, folder := range folders {
		r.AddGroup(folder, "trusted")
		chats = append(chats, `"`+coretest.JID(folder)+`"`)
	}
	r.InstallPolicy(strings.Replace(testbed.Policy, `"control@chat.test"`, strings.Join(chats, ","), 1))
	return r
}

// bridgeHere runs an unconfined bridge in this process, where the race detector sees it.
func (r *rig) bridgeHere() {
	r.t.Helper()
	config := *r.Settings
	config.LogLevel = slog.LevelError
	b, err := bridge.Open(&config)
	expect.OK(r.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- b.Serve(ctx) }()
	r.t.Cleanup(func() {
		cancel()
		if err := <-served; err != nil {
			r.t.Error(err)
		}
		b.Close()
	})
}

var battery = ipc.Vehicle{Method: "GET", Path: "/" + simulator.OwnedVIN + "/battery"}

func encode(t testing.TB, id string, body ipc.Body) []byte {
	t.Helper()
	file, err := ipc.Request{ID: id, Body: body}.Encode()
	expect.OK(t, err)
	return file
}

func (r *rig) wantOK(reply ipc.RawReply) {
	r.t.Helper()
	if reply.Error != nil {
		r.t.Fatalf("refused: %+v", reply.Error)
	}
}

func (r *rig) wantRefusal(reply ipc.RawReply, code refusal.Code) {
	r.t.Helper()
	if reply.Error == nil || *reply.Error != *ipc.Refused(code).Error {
		r.t.Fatalf("got %+v %s, want the refusal %s", reply.Error, reply.Data, code)
	}
}

// served shows that the bridge has caught up with what folder held before.
func (r *rig) served(folder string) {
	r.t.Helper()
	r.wantOK(r.Ask(folder, ipc.Policy{}))
}

// names lists a directory beneath the IPC root.
func (r *rig) names(path ...string) (names []string) {
	r.t.Helper()
	entries, err := os.ReadDir(r.path(path...))
	expect.OK(r.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (r *rig) path(path ...string) string { return filepath.Join(r.IPCDir, filepath.Join(path...)) }

// spooled is the paths of all claims and staged replies.
func (r *rig) spooled() []string { return r.glob(bridge.SpoolDir, "*", "*") }

// spool is the path of the only group's spool, which exists once it has been served.
func (r *rig) spool() string { return r.glob(bridge.SpoolDir, "*.*")[0] }

func (r *rig) glob(pattern ...string) []string {
	paths, err := filepath.Glob(r.path(pattern...))
	expect.OK(r.t, err)
	return paths
}

func (r *rig) awaitEmptySpool() {
	r.t.Helper()
	expect.Eventually(r.t, "the spool is empty", func() bool { return len(r.spooled()) == 0 })
}

func (r *rig) awaitOutput(p *testbed.Process, text string) {
	r.t.Helper()
	expect.Eventually(r.t, "the bridge says "+text, func() bool { return strings.Contains(p.Output(), text) })
}

// freezeAuthority leaves the authority connected but answering nothing.
func (r *rig) freezeAuthority() (thaw func()) {
	r.t.Helper()
	expect.OK(r.t, r.authority.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	for !status.Stopped() {
		_, err := syscall.Wait4(r.authority.Process.Pid, &status, syscall.WUNTRACED, nil)
		if !errors.Is(err, syscall.EINTR) {
			expect.OK(r.t, err)
		}
	}
	return func() { expect.OK(r.t, r.authority.Process.Signal(syscall.SIGCONT)) }
}
