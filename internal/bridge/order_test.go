package bridge_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func control(vin, alias, action string) ipc.Vehicle {
	return ipc.Vehicle{
		Method: "POST", Path: "/" + vin + "/command/" + action, Confirmation: new(alias + ":" + action),
		Query: map[string]string{"wait_for_completion": "true", "max_attempts": "1"},
	}
}

var lock, unlock = control(simulator.OwnedVIN, "Red", "lock"), control(simulator.OwnedVIN, "Red", "unlock")

// posted lists the controls that reached Tessie: a share by its value, any other by its action.
func (h *host) posted() (controls []string) {
	for _, r := range h.tessie.Requests() {
		if r.Method == "POST" && r.Query.Has("value") {
			controls = append(controls, r.Query.Get("value"))
		} else if r.Method == "POST" {
			controls = append(controls, r.Path[strings.LastIndex(r.Path, "/")+1:])
		}
	}
	return controls
}

// sendAged writes a request for the group a that is already of that age.
func (h *host) sendAged(body ipc.Body, age time.Duration) (id string) {
	h.t.Helper()
	id = ipc.NewID()
	path, at := h.TaskPath("a", id), time.Now().Add(-age)
	expect.OK(h.t, os.WriteFile(path, encode(h.t, id, body), 0o600))
	expect.OK(h.t, os.Chtimes(path, at, at))
	expect.OK(h.t, os.Rename(path, path+".json"))
	return id
}

func (h *host) awaitTaken() {
	h.t.Helper()
	testbed.Eventually(h.t, "every file is taken", func() bool { return len(h.names("a", "tasks")) == 0 })
}

func TestASlowControlHoldsUpOnlyItsOwnCar(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, tasksOn, "a")
	h.InstallPolicy(strings.NewReplacer("control@chat.test", "a@chat.test",
		`"vehicles": [`, `"vehicles": [{"vin": "`+simulator.SharedVIN+`", "alias": "Blue", "shared": true}, `).Replace(testbed.Policy))
	h.Bridge()
	h.wantOK(h.Ask("a", daily("t")))
	posted, release := h.hold("/share")
	ids := []string{h.Send("a", ipc.NewID(), share("slow"))}
	<-posted
	for range 20 { // more than the authority queues for one car
		ids = append(ids, h.Send("a", ipc.NewID(), share("behind")))
	}

	h.wantOK(h.Ask("a", control(simulator.SharedVIN, "Blue", "lock")))
	h.wantOK(h.Ask("a", ipc.CancelTask{TaskID: "t"}))
	h.wantOK(h.Ask("a", battery))
	expect.Equal(t, h.posted(), []string{"slow", "lock"})
	release()
	for _, id := range ids {
		h.wantOK(h.Reply("a", id))
	}
}

func TestSlowReadsDoNotHoldUpALock(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.Bridge()
	arrived, _ := h.hold("/battery")
	for range 12 {
		h.Send("a", ipc.NewID(), battery)
	}
	for range 4 {
		<-arrived
	}
	// A client asks for these two before it sends a control.
	h.wantOK(h.Ask("a", ipc.Policy{}))
	h.wantOK(h.Ask("a", ipc.Vehicle{Method: "GET", Path: "/vehicles"}))
	h.wantOK(h.Ask("a", lock))
	h.wantNeverBusy()
}

func TestALockOutlastsItsAgeBehindASlowUnlock(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.Bridge()
	h.served("a")
	posted, release := h.hold("/unlock")
	first := h.sendAged(unlock, 41*time.Second)
	<-posted
	tooOld := time.After(5500 * time.Millisecond)
	other := h.sendAged(share("expires"), 40*time.Second)
	last := h.sendAged(lock, 40*time.Second)
	h.awaitTaken()
	<-tooOld
	release()
	h.wantOK(h.Reply("a", first))
	h.wantRefusal(h.Reply("a", other), refusal.Expired)
	h.wantOK(h.Reply("a", last))
	expect.Equal(t, h.posted(), []string{"unlock", "lock"})
}

// The authority counts locks apart, so it would take a lock that overtook the unlock.
func TestALockDoesNotOvertakeAnUnlockThatFoundTheQueueFull(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.Bridge()
	posted, release := h.hold("/share")
	h.sendAged(share("x"), 3*time.Second)
	<-posted
	for range 9 {
		h.sendAged(share("x"), 2*time.Second)
	}
	h.sendAged(unlock, time.Second)
	last := h.sendAged(lock, 0)
	testbed.Eventually(t, "the authority is busy", func() bool { return h.busyRefusals() > 1 })
	h.served("a")
	if !exists(h.TaskPath("a", last+".json")) {
		t.Error("the lock was sent while the unlock had no place")
	}
	release()
	h.wantOK(h.Reply("a", last))
	expect.Equal(t, h.posted(), append(slices.Repeat([]string{"x"}, 10), "unlock", "lock"))
}

func TestControlsThatFindTheQueueFullLetALockThroughInTime(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	h.Bridge()
	posted, release := h.hold("/share")
	h.sendAged(share("slow"), 31*time.Second)
	<-posted
	var refused string
	for range 20 {
		refused = h.sendAged(share("x"), 29*time.Second)
	}
	last := h.sendAged(lock, 28*time.Second)
	h.wantRefusal(h.Reply("a", refused), refusal.Busy)
	h.awaitTaken()
	release()
	h.wantOK(h.Reply("a", last))
}

func TestControlsKeepTheirOrderAcrossARestart(t *testing.T) {
	t.Parallel()
	for _, killBridge := range []bool{false, true} {
		h := newHost(t, "a")
		p := h.Bridge()
		posted, release := h.hold("/share")
		h.Send("a", ipc.NewID(), share("cut short"))
		<-posted
		want := []string{"cut short"}
		for _, value := range strings.Fields("1 2 3 4 5 6") {
			h.sendAged(share(value), 0)
			want = append(want, value)
		}
		h.awaitTaken()
		h.authority.Kill()
		if killBridge {
			p.Kill()
			h.Bridge()
		}
		release()
		last := h.sendAged(lock, 0)
		h.Serve()
		h.wantOK(h.Reply("a", last))
		expect.Equal(t, h.posted(), append(want, "lock"))
	}
}

func TestALockIsQueuedBehindASlowControlThatANewBridgeRepeats(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	p := h.Bridge()
	posted, release := h.hold("/unlock")
	first := h.Send("a", ipc.NewID(), unlock)
	<-posted
	p.Kill()
	h.Bridge()
	last := h.Send("a", ipc.NewID(), lock)
	h.awaitTaken()
	release()
	h.wantOK(h.Reply("a", first))
	h.wantOK(h.Reply("a", last))
	expect.Equal(t, h.posted(), []string{"unlock", "lock"})
}
