package agent

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// rig is a group's directory, from which a test answers by hand.
type rig struct {
	t              *testing.T
	path           string
	tasks, replies *heldfs.Dir

	mu    sync.Mutex
	taken []ipc.Request
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, path: t.TempDir()}
	var tasksErr, repliesErr error
	r.tasks, tasksErr = heldfs.Ensure(filepath.Join(r.path, ipc.TasksDir))
	r.replies, repliesErr = heldfs.Ensure(filepath.Join(r.path, ipc.DefaultSession.InputDir()))
	expect.OK(t, errors.Join(tasksErr, repliesErr))
	t.Cleanup(r.tasks.Close)
	t.Cleanup(r.replies.Close)
	return r
}

func (r *rig) client() Client { return Client{Dir: r.path} }

// take claims the requests that wait.
func (r *rig) take() (requests []ipc.Request) {
	names, _ := r.tasks.Names()
	for _, name := range names {
		data, _, err := r.tasks.Read(name, heldfs.Rule{MaxBytes: ipc.MaxRequestBytes})
		if err != nil || !strings.HasSuffix(name, ipc.RequestSuffix) || r.tasks.Remove(name) != nil {
			continue
		}
		_, request, err := ipc.ParseRequest(data)
		if err != nil {
			r.t.Errorf("the request %s: %v", data, err)
		}
		requests = append(requests, request)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.taken = append(r.taken, requests...)
	return requests
}

func (r *rig) reply(id, file string) {
	if err := r.replies.Replace(ipc.ReplyName(id), []byte(file)); err != nil {
		r.t.Error(err)
	}
}

// serve answers each request until the test ends.
func (r *rig) serve(answer func(ipc.Request) string) *rig {
	var serving sync.WaitGroup
	serving.Go(func() {
		for ; r.t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			for _, request := range r.take() {
				r.reply(request.ID, answer(request))
			}
		}
	})
	r.t.Cleanup(serving.Wait)
	return r
}

// asked names the requests that were taken, in order.
func (r *rig) asked() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	names := make([]string, len(r.taken))
	for i, request := range r.taken {
		names[i] = strings.TrimPrefix(fmt.Sprintf("%T", request.Body), "ipc.")
		if vehicle, ok := request.Body.(ipc.Vehicle); ok {
			names[i] = vehicle.Path[1:]
		}
	}
	return strings.Join(names, " ")
}

func (r *rig) expectNoLitter() {
	r.t.Helper()
	for _, dir := range []*heldfs.Dir{r.tasks, r.replies} {
		if names, _ := dir.Names(); len(names) > 0 {
			r.t.Errorf("%s still holds %q", dir.Path(), names)
		}
	}
}
