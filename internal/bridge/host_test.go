package bridge_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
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

// host is a running authority with Tessie on, and no bridge yet.
type host struct {
	*testbed.Host
	t         testing.TB
	tessie    *simulator.Simulator
	authority *testbed.Process
}

// newHost registers folders as trusted groups that may control the car.
func newHost(t testing.TB, folders ...string) *host {
	return newHostWith(t, func(*host) {}, folders...)
}

func newHostWith(t testing.TB, prepare func(*host), folders ...string) *host {
	t.Helper()
	h := &host{Host: testbed.New(t), t: t}
	h.tessie = h.WithTessie()
	prepare(h)
	h.authority = h.Serve()
	var chats []string
	for _, folder := range folders {
		h.AddGroup(folder, "trusted")
		chats = append(chats, `"`+coretest.JID(folder)+`"`)
	}
	h.InstallPolicy(strings.Replace(testbed.Policy, `"control@chat.test"`, strings.Join(chats, ","), 1))
	return h
}

// bridgeHere runs an unconfined bridge in this process, where the race detector sees it.
func (h *host) bridgeHere() {
	h.t.Helper()
	config := *h.Settings
	config.LogLevel = slog.LevelError
	b, err := bridge.Open(&config)
	expect.OK(h.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- b.Serve(ctx) }()
	h.t.Cleanup(func() {
		cancel()
		if err := <-served; err != nil {
			h.t.Error(err)
		}
		b.Close()
	})
}

// share is a control that the simulator counts under its value.
func share(value string) ipc.Vehicle {
	return ipc.Vehicle{
		Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/share", Confirmation: new("Red:share"),
		Query: map[string]string{"value": value, "locale": "en-US", "wait_for_completion": "true", "max_attempts": "1"},
	}
}

var battery = ipc.Vehicle{Method: "GET", Path: "/" + simulator.OwnedVIN + "/battery"}

func encode(t testing.TB, id string, body ipc.Body) []byte {
	t.Helper()
	file, err := ipc.Request{ID: id, Body: body}.Encode()
	expect.OK(t, err)
	return file
}

// hold keeps Tessie from answering paths that end in suffix until release is called.
func (h *host) hold(suffix string) (arrived <-chan simulator.Request, release func()) {
	requests, released := make(chan simulator.Request, 1000), make(chan struct{})
	h.tessie.Intercept(func(r simulator.Request) *simulator.Fault {
		if strings.HasSuffix(r.Path, suffix) {
			requests <- r
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	h.t.Cleanup(release)
	return requests, release
}

func (h *host) wantOK(reply ipc.RawReply) {
	h.t.Helper()
	if reply.Error != nil {
		h.t.Fatalf("refused: %+v", reply.Error)
	}
}

func (h *host) wantRefusal(reply ipc.RawReply, code refusal.Code) {
	h.t.Helper()
	if reply.Error == nil || *reply.Error != *ipc.Refused(code).Error {
		h.t.Fatalf("got %+v %s, want the refusal %s", reply.Error, reply.Data, code)
	}
}

// served shows that the bridge has caught up with what folder held before.
func (h *host) served(folder string) {
	h.t.Helper()
	h.wantOK(h.Ask(folder, ipc.Policy{}))
}

// names lists a directory beneath the IPC root.
func (h *host) names(path ...string) (names []string) {
	h.t.Helper()
	entries, err := os.ReadDir(h.path(path...))
	expect.OK(h.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (h *host) path(path ...string) string { return filepath.Join(h.IPCDir, filepath.Join(path...)) }

// spooled is the paths of all claims and staged replies.
func (h *host) spooled() []string { return h.glob(bridge.SpoolDir, "*", "*") }

// spool is the path of the only group's spool, which exists once it has been served.
func (h *host) spool() string { return h.glob(bridge.SpoolDir, "*.*")[0] }

func (h *host) glob(pattern ...string) []string {
	paths, err := filepath.Glob(h.path(pattern...))
	expect.OK(h.t, err)
	return paths
}

func (h *host) awaitEmptySpool() {
	h.t.Helper()
	testbed.Eventually(h.t, "the spool is empty", func() bool { return len(h.spooled()) == 0 })
}

func (h *host) awaitOutput(p *testbed.Process, text string) {
	h.t.Helper()
	testbed.Eventually(h.t, "the bridge says "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// freezeAuthority leaves the authority connected but answering nothing.
func (h *host) freezeAuthority() (thaw func()) {
	h.t.Helper()
	expect.OK(h.t, h.authority.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	for !status.Stopped() {
		_, err := syscall.Wait4(h.authority.Process.Pid, &status, syscall.WUNTRACED, nil)
		if !errors.Is(err, syscall.EINTR) {
			expect.OK(h.t, err)
		}
	}
	return func() { expect.OK(h.t, h.authority.Process.Signal(syscall.SIGCONT)) }
}
