package bridge_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestTessieRequestsAreAnswered(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a", "b")
	h.Bridge()

	// The file's own claims about its sender count for nothing.
	id := ipc.NewID()
	h.WriteTaskFile("a", "x.json", []byte(`{"type":"tessie_request","requestId":"`+id+`","groupFolder":"b","isMain":true,"payload":"policy"}`))
	if policy := h.Reply("a", id); policy.Status != 200 || !strings.Contains(string(policy.Data), `"control_chats":["a@chat.test"]`) {
		t.Errorf("policy: %d %s", policy.Status, policy.Data)
	}
	if read := h.Ask("a", battery); read.Status != 200 || read.DispatchedAtEpoch != nil || !strings.Contains(string(read.Data), "battery_level") {
		t.Errorf("read: %+v", read)
	}

	before := float64(time.Now().UnixMicro()) / 1e6
	first := h.Reply("a", h.Send("a", id, share("home")))
	again := h.Reply("a", h.Send("a", id, share("home")))
	if string(first.Data) != `{"result":true}` || *first.DispatchedAtEpoch < before || *again.DispatchedAtEpoch != *first.DispatchedAtEpoch || h.tessie.Posts() != 1 {
		t.Errorf("control: %+v, then %+v, with %d POSTs", first, again, h.tessie.Posts())
	}
	h.wantRefusal(h.Reply("a", h.Send("a", id, share("work"))), refusal.BindingMismatch)
	if left := slices.Concat(h.names("a", "tasks"), h.names("errors"), h.spooled()); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAReplyIsPrivateSingleLinkedAndInItsOwnSession(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	owner := os.Geteuid()
	if owner == 0 {
		owner = 1000
	}
	expect.OK(t, os.Chown(h.path("a", "input-maintenance"), owner, -1))
	h.Bridge()
	id := ipc.NewID()
	file, err := ipc.Request{ID: id, Session: ipc.MaintenanceSession, Body: ipc.Policy{}}.Encode()
	expect.OK(t, err)
	h.WriteTaskFile("a", "x.json", file)

	path := h.path("a", "input-maintenance", ipc.ReplyName(id))
	testbed.Eventually(t, "the reply comes", func() bool { return exists(path) })
	var st syscall.Stat_t
	expect.OK(t, syscall.Lstat(path, &st))
	if st.Mode != syscall.S_IFREG|0o600 || st.Nlink != 1 || int(st.Uid) != owner || len(h.names("a", "input-default")) > 0 {
		t.Errorf("mode %o, %d links, uid %d", st.Mode, st.Nlink, st.Uid)
	}
}

func TestNewGroupsAreFound(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	h.served("a")
	h.AddGroup("late", "trusted")
	h.wantRefusal(h.Ask("late", ipc.Policy{}), refusal.Denied)
	expect.OK(t, os.MkdirAll(h.path("stranger", "tasks"), 0o700))
	h.wantRefusal(h.Ask("stranger", ipc.Policy{}), refusal.UnknownGroup)
}

func TestWrittenAtIsTheEarlierOfMtimeAndCtime(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	old, postdated := h.Send("a", ipc.NewID(), share("old")), h.Send("a", ipc.NewID(), share("postdated"))
	ancient := h.Send("a", ipc.NewID(), share("ancient"))
	h.date(old, time.Now().Add(-time.Minute))
	h.date(postdated, time.Now().Add(time.Hour))
	h.date(ancient, time.Unix(-1e9, 0))
	h.bridgeHere()
	h.wantRefusal(h.Reply("a", old), refusal.Expired)
	h.wantRefusal(h.Reply("a", ancient), refusal.Expired)
	h.wantOK(h.Reply("a", postdated))
}

func (h *host) date(id string, at time.Time) {
	h.t.Helper()
	expect.OK(h.t, os.Chtimes(h.TaskPath("a", id+".json"), at, at))
}

func TestControlsGoByMtimeThenName(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	var ids, want []string
	start := time.Now().Add(-time.Second)
	for i := range 20 {
		// Pairs share an mtime, and names run against time from pair to pair.
		id := fmt.Sprintf("%030d%02d", 100-i/2, i)
		ids, want = append(ids, h.Send("a", id, share(id))), append(want, id)
		h.date(id, start.Add(time.Duration(i/2)*time.Millisecond))
	}
	h.bridgeHere()
	for _, id := range ids {
		h.wantOK(h.Reply("a", id))
	}
	var got []string
	for _, r := range h.tessie.Requests() {
		if r.Method == "POST" {
			got = append(got, r.Query.Get("value"))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent in the order %v", got)
	}
}

func TestReadsDoNotWaitBehindControls(t *testing.T) {
	t.Parallel()
	folders := numbered(40)
	h := newHost(t, folders...)
	h.bridgeHere()
	posted, release := h.hold("/share")
	first := h.Send("g0", ipc.NewID(), share("first"))
	<-posted
	ids := map[string]string{}
	for _, folder := range folders {
		ids[folder] = h.Send(folder, ipc.NewID(), share(folder))
	}
	for _, folder := range folders {
		h.wantOK(h.Ask(folder, battery))
	}
	release()
	h.wantOK(h.Reply("g0", first))
	for folder, id := range ids {
		h.wantOK(h.Reply(folder, id))
	}
	h.wantNeverBusy()
}

func numbered(n int) (folders []string) {
	for i := range n {
		folders = append(folders, fmt.Sprint("g", i))
	}
	return folders
}

func (h *host) busyRefusals() (n int) {
	for _, r := range coretest.Events(h.t, h.Settings, audit.Filter{}) {
		if r.Code == refusal.Busy {
			n++
		}
	}
	return n
}

func (h *host) wantNeverBusy() {
	h.t.Helper()
	if n := h.busyRefusals(); n > 0 {
		h.t.Errorf("the authority was busy %d times", n)
	}
}

func TestBurstsFromManyGroupsWait(t *testing.T) {
	t.Parallel()
	folders := numbered(12)
	h := newHost(t, folders...)
	h.bridgeHere()
	arrived, release := h.hold("/battery")
	ids := map[string]string{}
	for _, folder := range folders {
		for range 12 {
			ids[h.Send(folder, ipc.NewID(), battery)] = folder
		}
	}
	for range 24 {
		<-arrived
	}
	release()
	for id, folder := range ids {
		h.wantOK(h.Reply(folder, id))
	}
	h.wantNeverBusy()
}

func TestAQueueThatOthersFilledIsWaitedOut(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	arrived, release := h.hold("/battery")
	for range 8 {
		go func() {
			_, _ = h.Agent.Request(t.Context(), &pb.RequestRequest{Group: "a", Method: "GET", Path: battery.Path})
		}()
		<-arrived
	}
	id := h.Send("a", ipc.NewID(), battery)
	testbed.Eventually(t, "the authority is busy", func() bool { return h.busyRefusals() > 0 })
	release()
	h.wantOK(h.Reply("a", id))
}

func TestAFloodIsServedWholeAndStarvesNobody(t *testing.T) {
	t.Parallel()
	h := newHost(t, "flood", "quiet")
	const files = 4200 // more than the bridge keeps track of at once
	for i := range files {
		id := fmt.Sprintf("%032x", i)
		expect.OK(t, os.WriteFile(h.TaskPath("flood", id+".json"), encode(t, id, ipc.Policy{}), 0o600))
	}
	h.Bridge()
	h.served("quiet")
	if exists(h.ReplyPath("flood", fmt.Sprintf("%032x", files-1))) {
		t.Error("the quiet group waited for the whole flood")
	}
	for i := range files {
		h.wantOK(h.Reply("flood", fmt.Sprintf("%032x", i)))
	}
}

func TestARemovedGroupLeavesNothingToTheNextChat(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	posted, release := h.hold("/share")
	h.Send("a", ipc.NewID(), share("under way"))
	<-posted
	waiting := h.Send("a", ipc.NewID(), share("waiting"))
	container, err := os.OpenRoot(h.path("a"))
	expect.OK(t, err)
	defer container.Close()

	h.Run("group", "remove", "a")
	h.AddGroup("a", "trusted")
	expect.OK(t, container.WriteFile("tasks/late.json", encode(t, ipc.NewID(), share("late")), 0o600))
	release()
	h.wantOK(h.Ask("a", share("new chat")))
	h.awaitEmptySpool()

	old := h.names(".removed")[0]
	// The control that waited may be refused before its directory is moved.
	early := h.path(".removed", old, "input-default", ipc.ReplyName(waiting))
	if file, err := os.ReadFile(early); err == nil {
		reply, err := ipc.ParseReply(file)
		expect.OK(t, err, os.Remove(early))
		h.wantRefusal(reply, refusal.UnknownGroup)
	}
	if replies := slices.Concat(h.names("a", "input-default"), h.names(".removed", old, "input-default")); len(replies) > 0 {
		t.Errorf("replies: %v", replies)
	}
	if h.tessie.Posts() != 2 || !exists(h.path(".removed", old, "tasks", "late.json")) {
		t.Errorf("%d POSTs, and the old directory holds %v", h.tessie.Posts(), h.names(".removed", old, "tasks"))
	}
}
