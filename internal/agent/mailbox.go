package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// mailbox is the two directories through which a session talks to the host.
type mailbox struct {
	session        ipc.Session
	tasks, replies *heldfs.Dir

	mu    sync.Mutex
	event chan struct{}
}

func openMailbox(hostDir string) (*mailbox, error) {
	named := os.Getenv(ipc.SessionVariable)
	session, err := ipc.ParseSession(named)
	if err != nil {
		return nil, Failed.errorf(codeNoChannel, "%s: %v", ipc.SessionVariable, err)
	}
	m, input := &mailbox{session: session}, ipc.ContainerInput
	if hostDir != "" {
		input = m.session.InputDir()
	}
	root, err := heldfs.Open(cmp.Or(hostDir, ipc.ContainerDir))
	if err == nil {
		defer root.Close()
		m.replies, err = root.OpenDir(input)
	}
	if err != nil {
		return nil, Failed.errorf(codeNoChannel, "%v; run this in a container that is mounted as authority mounts prints", err)
	}
	if m.tasks, err = root.OpenDir(ipc.TasksDir); err != nil {
		m.replies.Close()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, Denied.errorf(string(refusal.Denied), "this container has no tasks directory, as befits an untrusted group; only the owner can change that")
		}
		return nil, Failed.errorf(codeNoChannel, "%v", err)
	}
	if named == "" && isMountedFrom(m.replies, root, ipc.MaintenanceSession.InputDir()) {
		// Some hosts name the session only to their own tools.
		m.session = ipc.MaintenanceSession
	}
	watch(m.replies, m.wake)
	return m, nil
}

func isMountedFrom(dir, parent *heldfs.Dir, name string) bool {
	mounted, err := dir.Stat()
	source, sourceErr := parent.Lstat(name)
	return err == nil && sourceErr == nil && mounted.ID == source.ID
}

func (m *mailbox) send(call call) error {
	file, err := ipc.Request{ID: call.id, Session: m.session, Body: call.body}.Encode()
	if err != nil {
		return refusal.InvalidRequest.Errorf("the request must be text in UTF-8: %w", err)
	}
	if len(file) > ipc.MaxRequestBytes {
		return refusal.TooLarge.Errorf("the request is %d bytes and the limit is %d", len(file), ipc.MaxRequestBytes)
	}
	temporary := call.fileName() + ".tmp"
	if err = m.tasks.Write(temporary, heldfs.WriteOptions{}, file); err == nil {
		err = m.tasks.Rename(temporary, m.tasks, call.fileName())
	}
	if err != nil {
		_ = m.tasks.Remove(temporary)
		return Failed.errorf(codeNoChannel, "%v; nothing was sent", err)
	}
	return nil
}

// nextEvent is closed once anything more appears among the replies.
func (m *mailbox) nextEvent() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.event == nil {
		m.event = make(chan struct{})
	}
	return m.event
}

func (m *mailbox) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.event != nil {
		close(m.event)
		m.event = nil
	}
}
