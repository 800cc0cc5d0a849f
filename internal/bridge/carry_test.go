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
	r := newRig(t, "a", "b")
	r.Bridge()

	// The file's own claims about its sender count for nothing.
	id := ipc.NewID()
	r.WriteTaskFile("a", "x.json", []byte(`{"type":"tessie_request","requestId":"`+id+`","groupFolder":"b","isMain":true,"payload":"policy"}`))
	if policy := r.Reply("a", id); policy.Status != 200 || !strings.Contains(string(policy.Data), `"control_chats":["a@chat.test"]`) {
		t.Errorf("policy: %d %s", policy.Status, policy.Data)
	}
	if read := r.Ask("a", battery); read.Status != 200 || read.DispatchedAtEpoch != nil || !strings.Contains(string(read.Data), "battery_level") {
		t.Errorf("read: %+v", read)
	}

	before := float64(time.Now().UnixMicro()) / 1e6
	first := r.Reply("a", r.Send("a", id, testbed.Share("home")))
	again := r.Reply("a", r.Send("a", id, testbed.Share("home")))
	if string(first.Data) != `{"result":true}` || *first.DispatchedAtEpoch < before || *again.DispatchedAtEpoch != *first.DispatchedAtEpoch || r.sim.Posts() != 1 {
		t.Errorf("control: %+v, then %+v, with %d POSTs", first, again, r.sim.Posts())
	}
	r.wantRefusal(r.Reply("a", r.Send("a", id, testbed.Share("work"))), refusal.BindingMismatch)
	if left := slices.Concat(r.names("a", "tasks"), r.names("errors"), r.spooled()); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAReplyIsPrivateSingleLinkedAndInItsOwnSession(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	owner := os.Geteuid()
	if owner == 0 {
		owner = 1000
	}
	expect.OK(t, os.Chown(r.path("a", "input-maintenance"), owner, -1))
	r.Bridge()
	id := ipc.NewID()
	file, err := ipc.Request{ID: id, Session: ipc.MaintenanceSession, Body: ipc.Policy{}}.Encode()
	expect.OK(t, err)
	r.WriteTaskFile("a", "x.json", file)

	path := r.path("a", "input-maintenance", ipc.ReplyName(id))
	expect.Eventually(t, "the reply comes", func() bool { return expect.Exists(path) })
	var st syscall.Stat_t
	expect.OK(t, syscall.Lstat(path, &st))
	if st.Mode != syscall.S_IFREG|0o600 || st.Nlink != 1 || int(st.Uid) != owner || len(r.names("a", "input-default")) > 0 {
		t.Errorf("mode %o, %d links, uid %d", st.Mode, st.Nlink, st.Uid)
	}
}

func TestNewGroupsAreFound(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	r.served("a")
	r.AddGroup("late", "trusted")
	r.wantRefusal(r.Ask("late", ipc.Policy{}), refusal.Denied)
	expect.OK(t, os.MkdirAll(r.path("stranger", "tasks"), 0o700))
	r.wantRefusal(r.Ask("stranger", ipc.Policy{}), refusal.UnknownGroup)
}

func TestWrittenAtIsTheEarlierOfMtimeAndCtime(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	old, postdated := r.Send("a", ipc.NewID(), testbed.Share("old")), r.Send("a", ipc.NewID(), testbed.Share("postdated"))
	ancient := r.Send("a", ipc.NewID(), testbed.Share("ancient"))
	r.date(old, time.Now().Add(-time.Minute))
	r.date(postdated, time.Now().Add(time.Hour))
	r.date(ancient, time.Unix(-1e9, 0))
	r.bridgeHere()
	r.wantRefusal(r.Reply("a", old), refusal.Expired)
	r.wantRefusal(r.Reply("a", ancient), refusal.Expired)
	r.wantOK(r.Reply("a", postdated))
}

func (r *rig) date(id string, at time.Time) {
	r.t.Helper()
	expect.OK(r.t, os.Chtimes(r.TaskPath("a", id+".json"), at, at))
}

func TestControlsGoByMtimeThenName(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	var ids, want []string
	start := time.Now().Add(-time.Second)
	for i := range 20 {
		// Pairs share an mtime, and names run against time from pair to pair.
		id := fmt.Sprintf("%030d%02d", 100-i/2, i)
		ids, want = append(ids, r.Send("a", id, testbed.Share(id))), append(want, id)
		r.date(id, start.Add(time.Duration(i/2)*time.Millisecond))
	}
	r.bridgeHere()
	for _, id := range ids {
		r.wantOK(r.Reply("a", id))
	}
	var got []string
	for _, request := range r.sim.Requests() {
		if request.Method == "POST" {
			got = append(got, request.Query.Get("value"))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent in the order %v", got)
	}
}

func TestReadsDoNotWaitBehindControls(t *testing.T) {
	t.Parallel()
	folders := testbed.Folders(40)
	r := newRig(t, folders...)
	r.bridgeHere()
	posted, release := coretest.Hold(t, r.sim, "/share")
	first := r.Send("g0", ipc.NewID(), testbed.Share("first"))
	<-posted
	ids := map[string]string{}
	for _, folder := range folders {
		ids[folder] = r.Send(folder, ipc.NewID(), testbed.Share(folder))
	}
	for _, folder := range folders {
		r.wantOK(r.Ask(folder, battery))
	}
	release()
	r.wantOK(r.Reply("g0", first))
	for folder, id := range ids {
		r.wantOK(r.Reply(folder, id))
	}
	r.wantNeverBusy()
}

func (r *rig) busyRefusals() (n int) {
	for _, record := range coretest.Events(r.t, r.Settings, audit.Filter{}) {
		if record.Code == refusal.Busy {
			n++
		}
	}
	return n
}

func (r *rig) wantNeverBusy() {
	r.t.Helper()
	if n := r.busyRefusals(); n > 0 {
		r.t.Errorf("the authority was busy %d times", n)
	}
}

func TestBurstsFromManyGroupsWait(t *testing.T) {
	t.Parallel()
	folders := testbed.Folders(12)
	r := newRig(t, folders...)
	r.bridgeHere()
	arrived, release := coretest.Hold(t, r.sim, "/battery")
	ids := map[string]string{}
	for _, folder := range folders {
		for range 12 {
			ids[r.Send(folder, ipc.NewID(), battery)] = folder
		}
	}
	for range 24 {
		<-arrived
	}
	release()
	for id, folder := range ids {
		r.wantOK(r.Reply(folder, id))
	}
	r.wantNeverBusy()
}

func TestAQueueThatOthersFilledIsWaitedOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	arrived, release := coretest.Hold(t, r.sim, "/battery")
	for range 8 {
		go func() {
			_, _ = r.Agent.Request(t.Context(), &pb.RequestRequest{Group: "a", Method: "GET", Path: battery.Path})
		}()
		<-arrived
	}
	id := r.Send("a", ipc.NewID(), battery)
	expect.Eventually(t, "the authority is busy", func() bool { return r.busyRefusals() > 0 })
	release()
	r.wantOK(r.Reply("a", id))
}

func TestAFloodIsServedWholeAndStarvesNobody(t *testing.T) {
	t.Parallel()
	r := newRig(t, "flood", "quiet")
	const files = 4200 // more than the bridge keeps track of at once
	for i := range files {
		id := fmt.Sprintf("%032x", i)
		expect.OK(t, os.WriteFile(r.TaskPath("flood", id+".json"), encode(t, id, ipc.Policy{}), 0o600))
	}
	r.Bridge()
	r.served("quiet")
	if expect.Exists(r.ReplyPath("flood", fmt.Sprintf("%032x", files-1))) {
		t.Error("the quiet group waited for the whole flood")
	}
	for i := range files {
		r.wantOK(r.Reply("flood", fmt.Sprintf("%032x", i)))
	}
}

func TestARemovedGroupLeavesNothingToTheNextChat(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	posted, release := coretest.Hold(t, r.sim, "/share")
	r.Send("a", ipc.NewID(), testbed.Share("under way"))
	<-posted
	waiting := r.Send("a", ipc.NewID(), testbed.Share("waiting"))
	container, err := os.OpenRoot(r.path("a"))
	expect.OK(t, err)
	defer container.Close()

	r.Run("group", "remove", "a")
	r.AddGroup("a", "trusted")
	expect.OK(t, container.WriteFile("tasks/late.json", encode(t, ipc.NewID(), testbed.Share("late")), 0o600))
	release()
	r.wantOK(r.Ask("a", testbed.Share("new chat")))
	r.awaitEmptySpool()

	old := r.names(".removed")[0]
	// The control that waited may be refused before its directory is moved.
	early := r.path(".removed", old, "input-default", ipc.ReplyName(waiting))
	if file, err := os.ReadFile(early); err == nil {
		reply, err := ipc.ParseReply(file)
		expect.OK(t, err, os.Remove(early))
		r.wantRefusal(reply, refusal.UnknownGroup)
	}
	if replies := slices.Concat(r.names("a", "input-default"), r.names(".removed", old, "input-default")); len(replies) > 0 {
		t.Errorf("replies: %v", replies)
	}
	if r.sim.Posts() != 2 || !expect.Exists(r.path(".removed", old, "tasks", "late.json")) {
		t.Errorf("%d POSTs, and the old directory holds %v", r.sim.Posts(), r.names(".removed", old, "tasks"))
	}
}
