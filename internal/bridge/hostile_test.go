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

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestHostileFilesAreSetAsideWithAReason(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	outside := filepath.Join(h.Root, "outside.json")
	expect.OK(t, os.WriteFile(outside, encode(t, ipc.NewID(), share("outside")), 0o600))
	h.WriteTaskFile("a", "big.json", bytes.Repeat([]byte("x"), 3<<20))
	expect.OK(t, os.Symlink(outside, h.TaskPath("a", "symlink.json")))
	expect.OK(t, os.Link(outside, h.TaskPath("a", "hardlink.json")))
	expect.OK(t, syscall.Mkfifo(h.TaskPath("a", "fifo.json"), 0o600))
	expect.OK(t, os.Mkdir(h.TaskPath("a", "directory.json"), 0o700))
	h.WriteTaskFile("a", "bracket.json", []byte("["))
	h.WriteTaskFile("a", "\x1b[2J\n\xff.json", []byte(`{"type":"tessie_request","requestId":"../../x"}`))
	id := h.Send("a", ipc.NewID(), ipc.Policy{})
	p := h.Bridge()

	h.wantOK(h.Reply("a", id))
	testbed.Eventually(t, "six are set aside", func() bool { return len(h.names("errors")) == 6 })
	for _, reason := range []string{"3145728 bytes, and the limit is 1048576", "a link or a special file", "2 hard links", "not a JSON object", "request id is not", "is ignored"} {
		h.awaitOutput(p, reason)
	}
	for _, name := range h.names("errors") {
		info, err := os.Lstat(h.path("errors", name))
		expect.OK(t, err)
		kept, _ := os.ReadFile(h.path("errors", name))
		if !info.Mode().IsRegular() || info.Size() > 64<<10 || bytes.Contains(kept, []byte("outside")) || strings.ContainsAny(name, "\x1b\n") ||
			strings.HasSuffix(name, "bracket.json") && string(kept) != "[" {
			t.Errorf("%q is %v with %d bytes", name, info.Mode(), info.Size())
		}
	}
	if left := h.names("a", "tasks"); !slices.Equal(left, []string{"directory.json"}) || h.tessie.Posts() != 0 || !exists(outside) || strings.Contains(p.Output(), "\x1b") {
		t.Errorf("left %v, with %d POSTs", left, h.tessie.Posts())
	}
}

func TestWhatCanBeAnsweredIs(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	cases := map[string]refusal.Code{
		`"payload":"nonsense"}`:            refusal.InvalidRequest,
		"\"payload\":{\"path\":\"\xff\"}}": refusal.InvalidRequest,
		`"payload":"pol`:                   refusal.InvalidRequest,
		`"payload":"policy","pad":"` + strings.Repeat("x", ipc.MaxRequestBytes) + `"}`: refusal.TooLarge,
	}
	want := map[string]refusal.Code{}
	for rest, code := range cases {
		id := ipc.NewID()
		h.WriteTaskFile("a", id+".json", []byte(`{"type":"tessie_request","requestId":"`+id+`",`+rest))
		want[id] = code
	}
	for id, code := range want {
		h.wantRefusal(h.Reply("a", id), code)
	}
}

func TestAHalfWrittenFileIsAnsweredOnce(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	id := ipc.NewID()
	whole := encode(t, id, share("once"))
	expect.OK(t, os.WriteFile(h.TaskPath("a", "a.json"), whole[:30], 0o600))
	h.served("a")
	time.Sleep(300 * time.Millisecond)
	file, err := os.OpenFile(h.TaskPath("a", "a.json"), os.O_WRONLY|os.O_APPEND, 0)
	expect.OK(t, err)
	defer file.Close() // no event comes while it stays open
	_, err = file.Write(whole[30:])
	expect.OK(t, err)
	h.wantOK(h.Reply("a", id))
	h.served("a")
	if h.tessie.Posts() != 1 || exists(h.ReplyPath("a", id)) || len(h.names("errors")) > 0 {
		t.Errorf("%d POSTs, errors %v", h.tessie.Posts(), h.names("errors"))
	}
}

func TestAWaitingFileThatIsRewrittenIsReadAgain(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	arrived, release := h.hold("/battery")
	for range 4 { // which fills the group's queue of reads
		h.Send("a", ipc.NewID(), battery)
		<-arrived
	}
	rewritten, replaced := h.Send("a", ipc.NewID(), battery), h.Send("a", ipc.NewID(), battery)
	h.served("a")
	expect.OK(t, os.WriteFile(h.TaskPath("a", rewritten+".json"), encode(t, rewritten, share("after!")), 0o600))
	h.WriteTaskFile("a", replaced+".json", []byte(`{"type":"refresh_groups"}`))
	release()
	h.wantOK(h.Reply("a", rewritten))
	h.wantOK(h.Ask("a", battery))
	if h.tessie.Effects("after!") != 1 || len(arrived) != 1 || !slices.Equal(h.names("a", "tasks"), []string{replaced + ".json"}) {
		t.Errorf("%d POSTs, and %v left", h.tessie.Posts(), h.names("a", "tasks"))
	}
}

func TestLinksInPlaceOfDirectoriesLeadNowhere(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a", "b", "victim")
	// Both lead to another group, where confinement would not stop the bridge.
	for link, target := range map[string]string{h.path("a", "input-default"): h.path("victim", "input-default"), h.path("b", "tasks"): h.path("victim", "messages")} {
		expect.OK(t, os.Remove(link))
		expect.OK(t, os.Symlink(target, link))
	}
	expect.OK(t, os.Symlink("victim", h.path("alias")))
	bait := h.path("victim", "messages", "bait.json")
	expect.OK(t, os.WriteFile(bait, encode(t, ipc.NewID(), share("bait")), 0o600))
	id := h.Send("a", ipc.NewID(), ipc.Policy{})
	p := h.Bridge()

	h.wantOK(h.Reply("a", id))
	h.awaitOutput(p, "cannot take files from "+h.path("b", "tasks"))
	for range 10 {
		h.served("victim")
	}
	h.awaitEmptySpool()
	if len(h.names("victim", "input-default")) > 0 || !exists(bait) {
		t.Errorf("the victim got %v", h.names("victim", "input-default"))
	}

	// The group recovers once it has a real directory again.
	expect.OK(t, os.Remove(h.path("b", "tasks")))
	expect.OK(t, os.Mkdir(h.path("b", "tasks"), 0o700))
	h.served("b")
}

func TestALinkAtTheReplysNameIsReplaced(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.bridgeHere()
	id, target := ipc.NewID(), filepath.Join(h.Root, "target")
	expect.OK(t, os.Symlink(target, h.ReplyPath("a", id)))
	h.wantOK(h.Reply("a", h.Send("a", id, ipc.Policy{})))
	if exists(target) {
		t.Error("the reply went through the link")
	}
}

func TestEntriesSwappedWhileTheBridgeWorks(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a", "victim")
	h.bridgeHere()
	secret := filepath.Join(h.Root, "secret.json")
	expect.OK(t, os.WriteFile(secret, encode(t, ipc.NewID(), share("secret")), 0o600))
	input, aside := h.path("a", "input-default"), h.path("a", "aside")
	var stop atomic.Bool
	var swapping sync.WaitGroup
	swapping.Go(func() {
		for !stop.Load() {
			// Any step may lose a race with the bridge, which makes a missing directory.
			_ = os.Rename(input, aside)
			_ = os.Symlink(h.path("victim", "input-default"), input)
			time.Sleep(100 * time.Microsecond)
			_ = os.RemoveAll(input)
			_ = os.RemoveAll(aside)
		}
	})
	for i := range 200 {
		name := fmt.Sprint(i, ".json")
		h.WriteTaskFile("a", name, encode(t, ipc.NewID(), ipc.Policy{}))
		expect.OK(t, os.Symlink(secret, h.TaskPath("a", "link")))
		expect.OK(t, os.Rename(h.TaskPath("a", "link"), h.TaskPath("a", name)))
		// One that stays, so that replies keep meeting the swapped directory.
		h.Send("a", ipc.NewID(), ipc.Policy{})
	}
	testbed.Eventually(t, "all is cleared away", func() bool { return len(h.names("a", "tasks"))+len(h.spooled()) == 0 })
	stop.Store(true)
	swapping.Wait()
	h.served("a")
	if h.tessie.Posts() != 0 || len(h.names("victim", "input-default")) > 0 || !exists(secret) {
		t.Errorf("%d POSTs, and the victim got %v", h.tessie.Posts(), h.names("victim", "input-default"))
	}
}

func TestErrorsAndTheLogAreBounded(t *testing.T) {
	t.Parallel()
	h := newHost(t, "flood", "quiet")
	expect.OK(t, os.MkdirAll(h.path("errors"), 0o700))
	expect.OK(t, os.WriteFile(h.path("errors", "flood-1.2.json"), nil, 0o600)) // the host's own
	h.WriteTaskFile("quiet", "x.json", []byte("junk"))
	// The bound holds across a restart.
	for range 2 {
		for i := range 300 {
			h.WriteTaskFile("flood", fmt.Sprint(i, ".json"), []byte("junk"))
		}
		p := h.Bridge()
		testbed.Eventually(t, "all are taken", func() bool { return len(h.names("flood", "tasks"))+len(h.names("quiet", "tasks")) == 0 })
		p.Stop()
		if strings.Count(p.Output(), "\n") > 40 {
			t.Errorf("%d lines were logged", strings.Count(p.Output(), "\n"))
		}
	}
	if kept := h.names("errors"); len(kept) != 1+32+1 || kept[0] != "flood-1.2.json" || !strings.HasPrefix(kept[33], "quiet.") {
		t.Errorf("errors holds %v", kept)
	}
}

func TestUnreadRepliesAreSwept(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, tasksOn, "a")
	plant := func(name string, size int64, age time.Duration) {
		path := h.path("a", "input-default", name)
		expect.OK(t, os.WriteFile(path, nil, 0o600))
		expect.OK(t, os.Truncate(path, size))
		expect.OK(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
	plant("123-message.json", 1, 2*time.Hour)
	plant(ipc.ReplyName("new"), 40<<20, time.Minute)
	plant(ipc.ReplyName("older"), 40<<20, 2*time.Minute)
	stale := h.path("a", "input-maintenance", ipc.ReplyName("stale"))
	expect.OK(t, os.WriteFile(stale, nil, 0o600))
	expect.OK(t, os.Chtimes(stale, time.Time{}, time.Now().Add(-2*time.Hour)))
	h.Bridge()
	h.served("a")
	if left := h.names("a", "input-default"); !slices.Equal(left, []string{"123-message.json", ipc.ReplyName("new")}) || exists(stale) {
		t.Errorf("left: %v", left)
	}

	// Replies that keep coming bring on a sweep, which bounds their number.
	seed := h.ReplyPath("a", "seed")
	expect.OK(t, os.WriteFile(seed, nil, 0o600))
	for i := range 10_000 {
		expect.OK(t, os.Link(seed, h.ReplyPath("a", fmt.Sprint(i))))
	}
	var last string
	for range 1999 {
		last = h.Send("a", ipc.NewID(), ipc.PauseTask{TaskID: "none"}) // these go in batches
	}
	testbed.Eventually(t, "the oldest are gone", func() bool { return !exists(h.ReplyPath("a", "new")) && !exists(h.ReplyPath("a", "0")) })
	testbed.Eventually(t, "the newest fit", func() bool { return len(h.names("a", "input-default")) == 10_001 })
	h.wantRefusal(h.Reply("a", last), refusal.TaskNotFound)
}
