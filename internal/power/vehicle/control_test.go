package vehicle_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAControlIsRecordedAndClaimedBeforeItIsSent(t *testing.T) {
	r := newRig(t, explicit)
	held, release := coretest.Hold(r.t, r.sim, "/lock")
	before := float64(time.Now().UnixMicro()) / 1e6
	request := control("control", "lock")
	result := r.start(request)
	<-held
	arrived := float64(time.Now().UnixMicro()) / 1e6
	expect.Says(t, r.journalFiles()[0], `"outcome":"uncertain"`)
	intent := r.events()[0].Event
	expect.Equal(t, intent, audit.Event{
		Kind: audit.KindTessie, Action: "lock", Verdict: audit.Allowed, Effect: true,
		Group: "control", JID: "control@chat.test", Request: request.ID, Subject: red, Ref: intent.Ref, By: "role control",
		Digest: fmt.Sprintf("%x", sha256.Sum256([]byte(explicit))),
	})
	release()

	reply, err := result()
	expect.OK(t, err)
	expect.Equal(t, reply, vehicle.Reply{Status: 200, Data: []byte(`{"result":true}`), DispatchedAt: reply.DispatchedAt})
	expect.Equal(t, *reply.DispatchedAt >= before && *reply.DispatchedAt <= arrived, true)
	expect.Equal(t, r.sim.Car(red).Locked, true)
	expect.Equal(t, r.events()[1].Verdict, audit.Done)
}

func TestAControlNeedsItsExactConfirmationAndAnID(t *testing.T) {
	r := newRig(t, nonArchived)
	for _, confirmation := range []*string{nil, new(""), new("red:lock"), new("Red:unlock"), new("Blue:lock"), new("Red:lock "), new(red + ":lock")} {
		request := control("owner", "lock")
		request.Confirmation = confirmation
		r.refused(request, refusal.Confirmation)
	}
	for _, id := range []string{"", "abc", strings.Repeat("A", 32)} {
		request := control("owner", "lock")
		request.ID = id
		r.refused(request, refusal.InvalidRequest)
	}
	r.sim.Edit(red, func(c *simulator.Car) { c.Name = "Ruby" })
	r.sim.Edit(simulator.SharedVIN, func(c *simulator.Car) { c.Name = "Red" })
	request := control("owner", "lock")
	r.refused(request, refusal.Confirmation)
	expect.Equal(t, r.sim.Posts()+len(r.journalFiles()), 0)
	request.Confirmation = new("Ruby:lock")
	r.succeeds(request)
}

func TestARepeatGetsItsReceiptWithoutReachingTessie(t *testing.T) {
	r := newRig(t, nonArchived)
	request := control("control", "lock")
	receipt := r.succeeds(request)
	r.sim.Edit(red, func(c *simulator.Car) { c.Name, c.Active = "Gone", false })
	expect.OK(t, r.core.Stores.Tessie.Create("charge-state-1.json", []byte("not ours")), r.core.Pause.Set(true))
	r.restart()
	sent := len(r.sim.Requests())

	request.WrittenAt = time.Now().Add(-24 * time.Hour)
	expect.Equal(t, r.succeeds(request), receipt)
	other := request
	other.Query = map[string]string{"max_attempts": "1"}
	r.refused(other, refusal.BindingMismatch)
	r.install(strings.Replace(nonArchived, "control@", "another@", 1))
	r.refused(request, refusal.Denied)
	expect.Equal(t, len(r.sim.Requests()), sent)
}

func TestAReceiptIsGivenEvenIfTheLogCannotBeWritten(t *testing.T) {
	r := newRig(t, explicit)
	request := control("owner", "lock")
	receipt := r.succeeds(request)
	expect.OK(t, r.core.Stores.Authority.Remove("events-000000000001.jsonl"))
	r.refused(control("owner", "unlock"), refusal.Storage)
	expect.Equal(t, r.succeeds(request), receipt)
}

func TestAnotherChatMayUseTheSameID(t *testing.T) {
	r := newRig(t, explicit)
	request := control("owner", "flash")
	r.succeeds(request)
	request.Folder = "control"
	r.succeeds(request)
	expect.Equal(t, r.sim.Effects("flash"), 2)
}

func TestHoweverAPostEndsItIsNeverSentAgain(t *testing.T) {
	for name, c := range map[string]struct {
		fault       *simulator.Fault
		first, then refusal.Code
		answer      string
		state       vehicle.State
	}{
		"acted, yet 503": {fault: &simulator.Fault{Act: true, Status: 503, Body: "detail"}, answer: "503 null", state: vehicle.Complete},
		"declined":       {fault: &simulator.Fault{Body: `{"result":false,"reason":"detail"}`}, answer: `200 {"result":false}`, state: vehicle.Complete},
		"redirected":     {fault: &simulator.Fault{Status: 307, Header: map[string][]string{"Location": {"/again"}}}, answer: "307 null", state: vehicle.Complete},
		"dropped":        {&simulator.Fault{Act: true, Drop: true}, refusal.Uncertain, refusal.Uncertain, "", vehicle.Uncertain},
		"no result":      {&simulator.Fault{Body: `{"result":"true"}`}, refusal.Uncertain, refusal.Uncertain, "", vehicle.Uncertain},
		"no status":      {&simulator.Fault{Status: 799}, refusal.Uncertain, refusal.Uncertain, "", vehicle.Uncertain},
		"lost upstream":  {simulator.ResolutionFailed(true), refusal.Uncertain, refusal.Uncertain, "", vehicle.Uncertain},
		"blocked":        {simulator.GatewayAnswer(403, "blocked_by_policy"), refusal.Gateway, refusal.Uncertain, "", vehicle.NotSent},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, explicit)
			request := control("owner", "unlock")
			r.sim.InterceptPath("/unlock", simulator.Always(c.fault))
			for _, want := range []refusal.Code{c.first, c.then} {
				reply, err := r.Do(t.Context(), request)
				expect.Refused(t, err, want)
				if err == nil {
					expect.Equal(t, fmt.Sprintf("%d %s", reply.Status, reply.Data), c.answer)
				}
				commands, _, err := r.Journal("", false, 10)
				expect.OK(t, err)
				expect.Equal(t, commands[0].State, c.state)
				expect.Equal(t, r.gauge("uncertain_commands") == 1, c.state == vehicle.Uncertain)
				r.sim.Intercept(nil)
				r.restart()
			}
			expect.Equal(t, r.sim.Posts(), 1)
		})
	}
}

func TestTheOwnersFindingLeavesTheIntent(t *testing.T) {
	r := newRig(t, explicit)
	r.succeeds(control("owner", "flash"))
	expect.Equal(t, r.gauge("uncertain_commands"), 0)
	request := control("control", "unlock")
	r.sim.InterceptPath("/unlock", simulator.Always(&simulator.Fault{Drop: true}))
	r.refused(request, refusal.Uncertain)

	commands, total, err := r.Journal("", true, 10)
	expect.OK(t, err)
	asked := commands[0]
	expect.Equal(t, fmt.Sprint(total, asked.Folder, asked.VIN, asked.Action), "1control"+red+"unlock")
	_, err = r.Resolve(r.events()[0].Ref, "flashed")
	expect.Says(t, err, "nothing to resolve")
	_, err = r.Resolve(commands[0].ID[:10], "still locked")
	expect.OK(t, err)

	for range 2 {
		expect.Equal(t, r.gauge("uncertain_commands"), 0)
		r.refused(request, refusal.Uncertain)
		r.restart()
	}
	expect.Equal(t, coretest.Events(t, r.core.Settings, audit.Filter{Kind: audit.KindJournal})[0].Reason, "still locked")
}

func TestAJournalOfAnotherVersionIsKept(t *testing.T) {
	r := newRig(t, explicit)
	request := control("owner", "lock")
	r.succeeds(request)
	paths, _ := filepath.Glob(r.core.Stores.Tessie.Join("command-*"))
	expect.OK(t, os.WriteFile(paths[0], []byte(`{"schema_version":2}`), 0o600))
	r.refused(request, refusal.JournalVersion)
	expect.Equal(t, r.journalFiles(), []string{`{"schema_version":2}`})
	expect.Equal(t, r.sim.Posts(), 1)
}

func TestAStaleOrPausedControlLeavesNoIntent(t *testing.T) {
	r := newRig(t, explicit)
	request := control("owner", "unlock")
	request.WrittenAt = time.Now().Add(-46 * time.Second)
	r.refused(request, refusal.Expired)
	request.WrittenAt = time.Now().Add(time.Minute)
	r.refused(request, refusal.InvalidRequest)
	expect.OK(t, r.core.Pause.Set(true))
	r.refused(control("owner", "unlock"), refusal.Paused)
	expect.Equal(t, len(r.sim.Requests())+len(r.journalFiles()), 0)
	r.succeeds(get("owner", "/vehicles"))
}

func TestAStartedPostOutlivesItsCallerAndADuplicateWaitsForIt(t *testing.T) {
	r := newRig(t, explicit)
	held, release := coretest.Hold(r.t, r.sim, "/lock")
	request := control("owner", "lock")
	ctx, leave := context.WithCancel(t.Context())
	go r.Do(ctx, request) //nolint:errcheck // nobody is listening
	<-held
	leave()
	duplicate := r.queue(request)
	expect.Equal(t, r.gauge("uncertain_commands"), 0)
	release()
	reply, err := duplicate()
	expect.OK(t, err)
	expect.Equal(t, []int{reply.Status, r.sim.Posts()}, []int{200, 1})
}

func (r *rig) awaitDepth(depth int) {
	expect.Eventually(r.t, "the queue has its depth", func() bool { return r.gauge("queue_depth") == depth })
}

func TestControlsTakeTurnsAndReadsDoNotWaitForThem(t *testing.T) {
	r := newRig(t, explicit)
	done := control("control", "flash")
	receipt := r.succeeds(done)
	held, release := coretest.Hold(r.t, r.sim, "/lock")
	first := r.start(control("owner", "lock"))
	<-held
	second := r.start(control("control", "unlock"))
	r.awaitDepth(2)
	r.succeeds(get("read", "/"+red+"/state"))
	expect.Equal(t, r.succeeds(done), receipt)
	expect.Equal(t, r.sim.Posts(), 2)
	release()
	for _, result := range []func() (vehicle.Reply, error){first, second} {
		_, err := result()
		expect.OK(t, err)
	}
	expect.Equal(t, r.sim.Car(red).Locked, false)
}

func TestReadsAreBoundedAndKeepNoLockOut(t *testing.T) {
	r := newRig(t, strings.Replace(explicit, `"read@chat.test"`, `"read@chat.test","stranger@chat.test","fifth@chat.test"`, 1))
	coretest.AddGroup(t, r.core, "fifth", group.Trusted)
	lost := control("owner", "lock")
	r.sim.InterceptPath("/lock", simulator.Always(&simulator.Fault{Drop: true}))
	r.refused(lost, refusal.Uncertain)

	_, release := coretest.Hold(r.t, r.sim, "/vehicles")
	for i, folder := range []string{"owner", "control", "read", "stranger"} {
		for range 8 {
			r.start(get(folder, "/vehicles"))
		}
		r.awaitDepth(8 * (i + 1))
		r.refused(get(folder, "/vehicles"), refusal.Busy)
	}
	r.refused(get("fifth", "/vehicles"), refusal.Busy)
	r.refused(lost, refusal.Uncertain)
	lock := r.queue(control("owner", "lock"))
	r.sim.InterceptPath("/nothing", simulator.Always(nil))
	release()
	_, err := lock()
	expect.OK(t, err)
	r.awaitDepth(0)
	r.succeeds(get("fifth", "/vehicles"))
}

func TestALockOutwaitsASlowControlOfItsOwnCarAlone(t *testing.T) {
	r := newRig(t, explicit)
	aged := func(action string, age time.Duration) vehicle.Request {
		request := control("owner", action)
		request.WrittenAt = time.Now().Add(-age)
		return request
	}
	r.refused(aged("lock", 50*time.Second), refusal.Expired) // nothing was ahead of it
	held, release := coretest.Hold(r.t, r.sim, "/unlock")
	unlock := r.start(aged("unlock", 40*time.Second))
	<-held
	r.refused(aged("flash", gate.MaxAge-100*time.Millisecond), refusal.Expired)
	lock := r.queue(aged("lock", gate.MaxAge-time.Second))
	for range 7 {
		r.queue(control("owner", "flash"))
	}
	r.refused(control("owner", "flash"), refusal.Busy)
	lastLock := r.queue(control("owner", "lock"))

	other := control("owner", "lock")
	other.Path, other.Confirmation = "/"+simulator.AsleepVIN+"/command/lock", new("Sleepy:lock")
	r.succeeds(other)
	time.Sleep(time.Second) // the first lock is now past the usual limit
	release()
	for _, result := range []func() (vehicle.Reply, error){unlock, lock, lastLock} {
		_, err := result()
		expect.OK(t, err)
	}
	expect.Equal(t, r.sim.Car(red).Locked, true)
}
