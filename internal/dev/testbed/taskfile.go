package testbed

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// TaskPath is where a group's task file of that name lies.
func (h *Host) TaskPath(folder, name string) string {
	return filepath.Join(h.IPCDir, folder, ipc.TasksDir, name)
}

// ReplyPath is where the reply to id appears in a group's default session.
func (h *Host) ReplyPath(folder, id string) string {
	return filepath.Join(h.IPCDir, folder, ipc.DefaultSession.InputDir(), ipc.ReplyName(id))
}

// WriteTaskFile puts data in a group's tasks directory as a container does:
// under another name first, and then renamed.
func (h *Host) WriteTaskFile(folder, name string, data []byte) {
	h.t.Helper()
	path := h.TaskPath(folder, name)
	expect.OK(h.t, errors.Join(os.WriteFile(path+".tmp", data, 0o600), os.Rename(path+".tmp", path)))
}

// Send writes the task file that asks for body under id, and returns id.
func (h *Host) Send(folder, id string, body ipc.Body) string {
	h.t.Helper()
	data, err := ipc.Request{ID: id, Session: ipc.DefaultSession, Body: body}.Encode()
	expect.OK(h.t, err)
	h.WriteTaskFile(folder, id+ipc.RequestSuffix, data)
	return id
}

// ReplyFile waits for the reply to id, removes it and returns its bytes.
func (h *Host) ReplyFile(folder, id string) (file []byte) {
	h.t.Helper()
	path := h.ReplyPath(folder, id)
	var err error
	expect.Eventually(h.t, folder+" has a reply to "+id, func() bool {
		file, err = os.ReadFile(path)
		return !errors.Is(err, fs.ErrNotExist)
	})
	expect.OK(h.t, errors.Join(err, os.Remove(path)))
	return file
}

// Reply is ReplyFile, parsed.
func (h *Host) Reply(folder, id string) ipc.RawReply {
	h.t.Helper()
	file := h.ReplyFile(folder, id)
	reply, err := ipc.ParseReply(file)
	if err != nil {
		h.t.Fatalf("%v: %s", err, file)
	}
	return reply
}

// Ask sends body under a fresh id and waits for the reply.
func (h *Host) Ask(folder string, body ipc.Body) ipc.RawReply {
	h.t.Helper()
	return h.Reply(folder, h.Send(folder, ipc.NewID(), body))
}
