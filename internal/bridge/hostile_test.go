package bridge_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestHostileFilesAreSetAsideWithAReason(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	outside := filepath.Join(r.Root, "outside.json")
	expect.OK(t, os.WriteFile(outside, encode(t, ipc.NewID(), testbed.Share("outside")), 0o600))
	r.WriteTaskFile("a", "big.json", bytes.Repeat([]byte("x"), 3<<20))
	expect.OK(t, os.Symlink(outside, r.TaskPath("a", "symlink.json")))
	expect.OK(t, os.Link(outside, r.TaskPath("a", "hardlink.json")))
	expect.OK(t, syscall.Mkfifo(r.TaskPath("a", "fifo.json"), 0o600))
	expect.OK(t, os.Mkdir(r.TaskPath("a", "directory.json"), 0o700))
	r.WriteTaskFile("a", "bracket.json", []byte("["))
	r.WriteTaskFile("a", "\x1b[2J\n\xff.json", []byte(`{"type":"tessie_request","requestId":"../../x"}`))
	id := r.Send("a", ipc.NewID(), ipc.Policy{})
	p := r.Bridge()

	r.wantOK(r.Reply("a", id))
	expect.Eventually(t, "six are set aside", func() bool { return len(r.names("errors")) == 6 })
	for _, reason := range []string{"3145728 bytes, and the limit is 1048576", "a link or a special file", "2 hard links", "not a JSON object", "request id is not", "is ignored"} {
		r.awaitOutput(p, reason)
	}
	for _, name := range r.names("errors") {
		info, err := os.Lstat(r.path("errors", name))
		expect.OK(t, err)
		kept, _ := os.ReadFile(r.path("errors", name))
		if !info.Mode().IsRegular() || info.Size() > 64<<10 || bytes.Contains(kept, []byte("outside")) || strings.ContainsAny(name, "\x1b\n") ||
			strings.HasSuffix(name, "bracket.json") && string(kept) != "[" {
			t.Errorf("%q is %v with %d bytes", name, info.Mode(), info.Size())
		}
	}
	if left := r.names("a", "tasks"); !slices.Equal(left, []string{"directory.json"}) || r.sim.Posts() != 0 || !expect.Exists(outside) || strings.Contains(p.Output(), "\x1b") {
		t.Errorf("left %v, with %d POSTs", left, r.sim.Posts())
	}
}

func TestWhatCanBeAnsweredIs(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	cases := map[string]refusal.Code{
		`"payload":"nonsense"}`:            refusal.InvalidRequest,
		"\"payload\":{\"path\":\"\xff\"}}": refusal.InvalidRequest,
		`"payload":"pol`:                   refusal.InvalidRequest,
		`"payload":"policy","pad":"` + strings.Repeat("x", ipc.MaxRequestBytes) + `"}`: refusal.TooLarge,
	}
	want := map[string]refusal.Code{}
	for rest, code := range cases {
		id := ipc.NewID()
		r.WriteTaskFile("a", id+".json", []byte(`{"type":"tessie_request","requestId":"`+id+`",`+rest))
		want[id] = code
	}
	for id, code := range want {
		r.wantRefusal(r.Reply("a", id), code)
	}
}

func TestAHalfWrittenFileIsAnsweredOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	id := ipc.NewID()
	whole := encode(t, id, testbed.Share("once"))
	expect.OK(t, os.WriteFile(r.TaskPath("a", "a.json"), whole[:30], 0o600))
	r.served("a")
	time.Sleep(300 * time.Millisecond)
	file, err := os.OpenFile(r.TaskPath("a", "a.json"), os.O_WRONLY|os.O_APPEND, 0)
	expect.OK(t, err)
	defer file.Close() // no event comes while it stays open
	_, err = file.Write(whole[30:])
	expect.OK(t, err)
	r.wantOK(r.Reply("a", id))
	r.served("a")
	if r.sim.Posts() != 1 || expect.Exists(r.ReplyPath("a", id)) || len(r.names("errors")) > 0 {
		t.Errorf("%d POSTs, errors %v", r.sim.Posts(), r.names("errors"))
	}
}

func TestAWaitingFileThatIsRewrittenIsReadAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	arrived, release := coretest.Hold(t, r.sim, "/battery")
	for range 4 { // which fills the group's queue of reads
		r.Send("a", ipc.NewID(), battery)
		<-arrived
	}
	rewritten, replaced := r.Send("a", ipc.NewID(), battery), r.Send("a", ipc.NewID(), battery)
	r.served("a")
	expect.OK(t, os.WriteFile(r.TaskPath("a", rewritten+".json"), encode(t, rewritten, testbed.Share("after!")), 0o600))
	r.WriteTaskFile("a", replaced+".json", []byte(`{"type":"refresh_groups"}`))
	release()
	r.wantOK(r.Reply("a", rewritten))
	r.wantOK(r.Ask("a", battery))
	if r.sim.Effects("after!") != 1 || len(arrived) != 1 || !slices.Equal(r.names("a", "tasks"), []string{replaced + ".json"}) {
		t.Errorf("%d POSTs, and %v left", r.sim.Posts(), r.names("a", "tasks"))
	}
}

func TestLinksInPlaceOfDirectoriesLeadNowhere(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b", "victim")
	// Both lead to another group, where confinement would not stop the bridge.
	for link, target := range map[string]string{r.path("a", "input-default"): r.path("victim", "input-default"), r.path("b", "tasks"): r.path("victim", "messages")} {
		expect.OK(t, os.Remove(link))
		expect.OK(t, os.Symlink(target, link))
	}
	expect.OK(t, os.Symlink("victim", r.path("alias")))
	bait := r.path("victim", "messages", "bait.json")
	expect.OK(t, os.WriteFile(bait, encode(t, ipc.NewID(), testbed.Share("bait")), 0o600))
	id := r.Send("a", ipc.NewID(), ipc.Policy{})
	p := r.Bridge()

	r.wantOK(r.Reply("a", id))
	r.awaitOutput(p, "cannot take files from "+r.path("b", "tasks"))
	for range 10 {
		r.served("victim")
	}
	r.awaitEmptySpool()
	if len(r.names("victim", "input-default")) > 0 || !expect.Exists(bait) {
		t.Errorf("the victim got %v", r.names("victim", "input-default"))
	}

	// The group recovers once it has a real directory again.
	expect.OK(t, os.Remove(r.path("b", "tasks")))
	expect.OK(t, os.Mkdir(r.path("b", "tasks"), 0o700))
	r.served("b")
}

func TestALinkAtTheReplysNameIsReplaced(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	id, target := ipc.NewID(), filepath.Join(r.Root, "target")
	expect.OK(t, os.Symlink(target, r.ReplyPath("a", id)))
	r.wantOK(r.Reply("a", r.Send("a", id, ipc.Policy{})))
	if expect.Exists(target) {
		t.Error("the reply went through the link")
	}
}

func TestEntriesSwappedWhileTheBridgeWorks(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "victim")
	r.bridgeHere()
	secret := filepath.Join(r.Root, "secret.json")
	expect.OK(t, os.WriteFile(secret, encode(t, ipc.NewID(), testbed.Share("secret")), 0o600))
	input, aside := r.path("a", "input-default"), r.path("a", "aside")
	var stop atomic.Bool
	var swapping sync.WaitGroup
	swapping.Go(func() {
		for !stop.Load() {
			// Any step may lose a race with the bridge, which makes a missing directory.
			_ = os.Rename(input, aside)
			_ = os.Symlink(r.path("victim", "input-default"), input)
			time.Sleep(100 * time.Microsecond)
			_ = os.RemoveAll(input)
			_ = os.RemoveAll(aside)
		}
	})
	for i := range 200 {
		name := fmt.Sprint(i, ".json")
		r.WriteTaskFile("a", name, encode(t, ipc.NewID(), ipc.Policy{}))
		expect.OK(t, os.Symlink(secret, r.TaskPath("a", "link")))
		expect.OK(t, os.Rename(r.TaskPath("a", "link"), r.TaskPath("a", name)))
		// One that stays, so that replies keep meeting the swapped directory.
		r.Send("a", ipc.NewID(), ipc.Policy{})
	}
	expect.Eventually(t, "all is cleared away", func() bool { return len(r.names("a", "tasks"))+len(r.spooled()) == 0 })
	stop.Store(true)
	swapping.Wait()
	r.served("a")
	if r.sim.Posts() != 0 || len(r.names("victim", "input-default")) > 0 || !expect.Exists(secret) {
		t.Errorf("%d POSTs, and the victim got %v", r.sim.Posts(), r.names("victim", "input-default"))
	}
}

func TestErrorsAndTheLogAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, "flood", "quiet")
	expect.OK(t, os.MkdirAll(r.path("errors"), 0o700))
	expect.OK(t, os.WriteFile(r.path("errors", "flood-1.2.json"), nil, 0o600)) // the host's own
	r.WriteTaskFile("quiet", "x.json", []byte("junk"))
	// The bound holds across a restart.
	for range 2 {
		for i := range 300 {
			r.WriteTaskFile("flood", fmt.Sprint(i, ".json"), []byte("junk"))
		}
		p := r.Bridge()
		expect.Eventually(t, "all are taken", func() bool { return len(r.names("flood", "tasks"))+len(r.names("quiet", "tasks")) == 0 })
		p.Stop()
		if strings.Count(p.Output(), "\n") > 40 {
			t.Errorf("%d lines were logged", strings.Count(p.Output(), "\n"))
		}
	}
	if kept := r.names("errors"); len(kept) != 1+32+1 || kept[0] != "flood-1.2.json" || !strings.HasPrefix(kept[33], "quiet.") {
		t.Errorf("errors holds %v", kept)
	}
}

func TestUnreadRepliesAreSwept(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a")
	plant := func(name string, size int64, age time.Duration) {
		path := r.path("a", "input-default", name)
		expect.OK(t, os.WriteFile(path, nil, 0o600))
		expect.OK(t, os.Truncate(path, size))
		expect.OK(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	plant("123-message.json", 1, 2*time.Hour)
	plant(ipc.ReplyName("new"), 40<<20, time.Minute)
	plant(ipc.ReplyName("older"), 40<<20, 2*time.Minute)
	stale := r.path("a", "input-maintenance", ipc.ReplyName("stale"))
	expect.OK(t, os.WriteFile(stale, nil, 0o600))
	expect.OK(t, os.Chtimes(stale, time.Time{}, time.Now().Add(-2*time.Hour)))
	r.Bridge()
	r.served("a")
	if left := r.names("a", "input-default"); !slices.Equal(left, []string{"123-message.json", ipc.ReplyName("new")}) || expect.Exists(stale) {
		t.Errorf("left: %v", left)
	}

	// Replies that keep coming bring on a sweep, which bounds their number.
	seed := r.ReplyPath("a", "seed")
	expect.OK(t, os.WriteFile(seed, nil, 0o600))
	for i := range 10_000 {
		expect.OK(t, os.Link(seed, r.ReplyPath("a", fmt.Sprint(i))))
	}
	var last string
	for range 1999 {
		last = r.Send("a", ipc.NewID(), ipc.PauseTask{TaskID: "none"}) // these go in batches
	}
	expect.Eventually(t, "the oldest are gone", func() bool { return !expect.Exists(r.ReplyPath("a", "new")) && !expect.Exists(r.ReplyPath("a", "0")) })
	expect.Eventually(t, "the newest fit", func() bool { return len(r.names("a", "input-default")) == 10_001 })
	r.wantRefusal(r.Reply("a", last), refusal.TaskNotFound)
}
