package bridge_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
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
func (r *rig) posted() (controls []string) {
	for _, request := range r.sim.Requests() {
		if request.Method == "POST" && request.Query.Has("value") {
			controls = append(controls, request.Query.Get("value"))
		} else if request.Method == "POST" {
			controls = append(controls, request.Path[strings.LastIndex(request.Path, "/")+1:])
		}
	}
	return controls
}

// sendAged writes a request for the group a that is already of that age.
func (r *rig) sendAged(body ipc.Body, age time.Duration) (id string) {
	r.t.Helper()
	id = ipc.NewID()
	path, at := r.TaskPath("a", id), time.Now().Add(-age)
	expect.OK(r.t, os.WriteFile(path, encode(r.t, id, body), 0o600))
	expect.OK(r.t, os.Chtimes(path, at, at))
	expect.OK(r.t, os.Rename(path, path+".json"))
	return id
}

func (r *rig) awaitTaken() {
	r.t.Helper()
	expect.Eventually(r.t, "every file is taken", func() bool { return len(r.names("a", "tasks")) == 0 })
}

func TestASlowControlHoldsUpOnlyItsOwnCar(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a")
	r.InstallPolicy(strings.NewReplacer("control@chat.test", "a@chat.test",
		`"vehicles": [`, `"vehicles": [{"vin": "`+simulator.SharedVIN+`", "alias": "Blue", "shared": true}, `).Replace(testbed.Policy))
	r.Bridge()
	r.wantOK(r.Ask("a", daily("t")))
	posted, release := coretest.Hold(t, r.sim, "/share")
	ids := []string{r.Send("a", ipc.NewID(), testbed.Share("slow"))}
	<-posted
	for range 20 { // more than the authority queues for one car
		ids = append(ids, r.Send("a", ipc.NewID(), testbed.Share("behind")))
	}

	r.wantOK(r.Ask("a", control(simulator.SharedVIN, "Blue", "lock")))
	r.wantOK(r.Ask("a", ipc.CancelTask{TaskID: "t"}))
	r.wantOK(r.Ask("a", battery))
	expect.Equal(t, r.posted(), []string{"slow", "lock"})
	release()
	for _, id := range ids {
		r.wantOK(r.Reply("a", id))
	}
}

func TestSlowReadsDoNotHoldUpALock(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.Bridge()
	arrived, _ := coretest.Hold(t, r.sim, "/battery")
	for range 12 {
		r.Send("a", ipc.NewID(), battery)
	}
	for range 4 {
		<-arrived
	}
	// A client asks for these two before it sends a control.
	r.wantOK(r.Ask("a", ipc.Policy{}))
	r.wantOK(r.Ask("a", ipc.Vehicle{Method: "GET", Path: "/vehicles"}))
	r.wantOK(r.Ask("a", lock))
	r.wantNeverBusy()
}

func TestALockOutlastsItsAgeBehindASlowUnlock(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.Bridge()
	r.served("a")
	posted, release := coretest.Hold(t, r.sim, "/unlock")
	first := r.sendAged(unlock, 41*time.Second)
	<-posted
	tooOld := time.After(5500 * time.Millisecond)
	other := r.sendAged(testbed.Share("expires"), 40*time.Second)
	last := r.sendAged(lock, 40*time.Second)
	r.awaitTaken()
	<-tooOld
	release()
	r.wantOK(r.Reply("a", first))
	r.wantRefusal(r.Reply("a", other), refusal.Expired)
	r.wantOK(r.Reply("a", last))
	expect.Equal(t, r.posted(), []string{"unlock", "lock"})
}

// The authority counts locks apart, so it would take a lock that overtook the unlock.
func TestALockDoesNotOvertakeAnUnlockThatFoundTheQueueFull(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.Bridge()
	posted, release := coretest.Hold(t, r.sim, "/share")
	r.sendAged(testbed.Share("x"), 3*time.Second)
	<-posted
	for range 9 {
		r.sendAged(testbed.Share("x"), 2*time.Second)
	}
	r.sendAged(unlock, time.Second)
	last := r.sendAged(lock, 0)
	expect.Eventually(t, "the authority is busy", func() bool { return r.busyRefusals() > 1 })
	r.served("a")
	if !expect.Exists(r.TaskPath("a", last+".json")) {
		t.Error("the lock was sent while the unlock had no place")
	}
	release()
	r.wantOK(r.Reply("a", last))
	expect.Equal(t, r.posted(), append(slices.Repeat([]string{"x"}, 10), "unlock", "lock"))
}

func TestControlsThatFindTheQueueFullLetALockThroughInTime(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.Bridge()
	posted, release := coretest.Hold(t, r.sim, "/share")
	r.sendAged(testbed.Share("slow"), 31*time.Second)
	<-posted
	var refused string
	for range 20 {
		refused = r.sendAged(testbed.Share("x"), 29*time.Second)
	}
	last := r.sendAged(lock, 28*time.Second)
	r.wantRefusal(r.Reply("a", refused), refusal.Busy)
	r.awaitTaken()
	release()
	r.wantOK(r.Reply("a", last))
}

func TestControlsKeepTheirOrderAcrossARestart(t *testing.T) {
	t.Parallel()
	for _, killBridge := range []bool{false, true} {
		r := newRig(t, "a")
		p := r.Bridge()
		posted, release := coretest.Hold(t, r.sim, "/share")
		r.Send("a", ipc.NewID(), testbed.Share("cut short"))
		<-posted
		want := []string{"cut short"}
		for _, value := range strings.Fields("1 2 3 4 5 6") {
			r.sendAged(testbed.Share(value), 0)
			want = append(want, value)
		}
		r.awaitTaken()
		r.authority.Kill()
		if killBridge {
			p.Kill()
			r.Bridge()
		}
		release()
		last := r.sendAged(lock, 0)
		r.Serve()
		r.wantOK(r.Reply("a", last))
		expect.Equal(t, r.posted(), append(want, "lock"))
	}
}

func TestALockIsQueuedBehindASlowControlThatANewBridgeRepeats(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p := r.Bridge()
	posted, release := coretest.Hold(t, r.sim, "/unlock")
	first := r.Send("a", ipc.NewID(), unlock)
	<-posted
	p.Kill()
	r.Bridge()
	last := r.Send("a", ipc.NewID(), lock)
	r.awaitTaken()
	release()
	r.wantOK(r.Reply("a", first))
	r.wantOK(r.Reply("a", last))
	expect.Equal(t, r.posted(), []string{"unlock", "lock"})
}
