package charge

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheIntentIsStoredBeforeTheBrokerHearsOfIt(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	stored := make(chan string, 1)
	r.beforePost(func() { stored <- r.state() })
	r.expect("raised 90")
	expect.Says(t, <-stored, `"phase":"held"`, `"hold_reason":"uncertain"`, `"to_limit":90`, `"before":{`)
}

func TestAnAttemptThatMayHaveActedIsNeverRepeated(t *testing.T) {
	for name, c := range map[string]struct {
		fault *simulator.Fault
		want  string
	}{
		"lost":           {&simulator.Fault{Drop: true}, "uncertain 80"},
		"lost, but done": {&simulator.Fault{Drop: true, Act: true}, "uncertain 90"},
		"status 500":     {&simulator.Fault{Status: 500, Body: "{}"}, "uncertain 80"},
		"result false":   {&simulator.Fault{Body: `{"result":false}`}, "refused 80"},
		"accepted only":  {acceptedOnly, "unconfirmed 80"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.trip("a", mill)
			r.pollWithoutReadback(c.fault)
			r.restart()
			r.expect(c.want)
			if name == "accepted only" {
				expect.Says(t, r.notices()[0], "Tessie accepted", "has not shown it")
			}
			r.cancel("a")
			r.Until(20)
			r.trip("b", lake)
			r.expect(c.want)
			expect.Equal(t, r.Tessie.Posts(), 1)
			expect.Says(t, r.findings(), "from 80% to 90%", "authority charging enroll")
		})
	}
}

func TestAnAcceptedChangeIsConfirmedByReadingAlone(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	before := r.Now().Add(-time.Second)
	r.pollWithoutReadback(acceptedOnly)
	r.edit(func(c *car, l *life) { c.ChargeLimit, c.Updated, l.Offline = 90, before, true })
	r.expect("unconfirmed 90") // that state is from before the dispatch
	r.edit(func(_ *car, l *life) { l.Offline = false })
	r.Until(21)
	expect.Equal(t, r.expect("raised 90").Changed, 1)
	expect.Equal(t, r.Tessie.Posts(), 1)
}

func TestAThirdLimitEndsAnAttempt(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.pollWithoutReadback(acceptedOnly)
	r.setInApp(70)
	r.expect("manual_limit_changed 70")
	r.setInApp(90)
	r.expect("manual_limit_changed 90")
	expect.Says(t, r.state(), `"to_limit":90`)
}

func TestTheLastCheckBeforeARaise(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*rig)
		// next is the following poll, under the first policy.
		next string
	}{
		"cancelled":   {func(r *rig) { r.cancel("a") }, "unchanged 80"},
		"changed":     {func(r *rig) { r.trip("a", lake) }, "raised 98"},
		"app":         {func(r *rig) { r.setInApp(70) }, "manual_limit_changed 70"},
		"marked":      {func(r *rig) { expect.OK(r.t, r.store.override(red)) }, "manual_limit_changed 80"},
		"unplugged":   {func(r *rig) { r.Garage.DriveTo(red, 0) }, "unplugged 80"},
		"midnight":    {func(r *rig) { r.Until(0) }, "unchanged 80"},
		"renamed":     {func(r *rig) { r.edit(func(c *car, _ *life) { c.Name = "Rose" }) }, "raised 90"},
		"re-enrolled": {func(r *rig) { r.Install("0123", "4567") }, "raised 90"},
		"role lost":   {func(r *rig) { r.Install(workflowtest.Enrollment, "null", "owner@", "other@") }, "raised 90"},
		"moved house": {func(r *rig) { r.SetHome("Asia/Seoul") }, "raised 90"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.trip("a", mill)
			r.beforePost(func() { c.meanwhile(r) })
			_, _ = r.Poll(t.Context(), asMain)
			r.expectCounts(0, 0)
			if name != "marked" {
				expect.Says(t, r.state(), `"hold_reason":"not_dispatched"`)
			}
			r.Install()
			r.SetHome("Asia/Tokyo")
			r.edit(func(c *car, _ *life) { c.Name = "Red" })
			r.expect(c.next)
		})
	}
}

func TestTheLastCheckBeforeARestoration(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"moved": func(r *rig) { r.tripAt("a", mill, r.Today(17)) },
		"left":  func(r *rig) { r.Garage.DriveTo(red, 5) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRaised(t)
			active := r.state()
			r.Until(16)
			r.beforePost(func() { meanwhile(r) })
			r.expect("not_dispatched 90")
			r.expect("active 90")
			expect.Equal(t, r.state(), active)
		})
	}
}

func TestACheckpointComesBackOnlyWithAuthorityAndAWitness(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.beforePost(func() { r.trip("a", mill) })
	r.expect("not_dispatched 80")
	unsent := r.state()
	r.Tessie.Intercept(func(simulator.Request) *simulator.Fault { r.Install("0123", "4567"); return nil })
	_, err := r.Poll(t.Context(), asMain)
	expect.Refused(t, err, refusal.SourceChanged)
	expect.Equal(t, r.state(), unsent)

	r.Install()
	r.onPost(&simulator.Fault{Drop: true})
	r.expect("uncertain 80")
	relabelled := strings.Replace(r.state(), "uncertain", "not_dispatched", 1)
	expect.OK(t, os.WriteFile(r.statePath(), []byte(relabelled), 0o600))
	r.expect("uncertain 80")
	commands, _, err := r.Vehicles.Journal("", false, 10)
	expect.OK(t, err)
	expect.Equal(t, fmt.Sprint(commands[0].State, " ", commands[1].State, " ", r.Tessie.Posts()),
		"not_sent uncertain 1")
}

func TestAnOverrideKeepsACheckpointFromComingBack(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.beforePost(func() { r.trip("a", mill) })
	r.expect("not_dispatched 80")
	r.Tessie.InterceptPath("/vehicles", func(simulator.Request) *simulator.Fault { expect.OK(t, r.store.override(red)); return nil })
	r.expect("manual_limit_changed 80")
	expect.Says(t, r.state(), `"phase":"owner_override"`, `"to_limit":90`)
}

func TestACrashAtEveryBoundary(t *testing.T) {
	// The writes are the baseline, the intent, its result, the notice's reservation and its result.
	const reservedAndNotSent = 7
	for boundary := range 10 {
		t.Run(fmt.Sprint(boundary), func(t *testing.T) {
			r := newRig(t)
			r.trip("a", mill)
			crash := func(boundary int) {
				r.crashAt(boundary)
				_, err := r.Poll(t.Context(), asMain)
				expect.Says(t, err, errCrash.Error())
				r.restart()
				expect.Equal(t, r.poll().Held, 0)
			}
			crash(boundary)
			expect.Equal(t, r.limit(), 90)
			r.cancel("a")
			crash(boundary % 4)
			r.expect("unchanged 80")
			if boundary == reservedAndNotSent {
				r.expectCounts(2, 0)
			} else {
				r.expectCounts(2, 1)
			}
		})
	}
}

func TestAChangeInTheAppDuringTheLastCalendarReadIsSeen(t *testing.T) {
	r := newRig(t)
	r.trip("a", mill)
	r.beforePost(func() {
		r.Google.Calendar.Intercept(func(simulator.Request) *simulator.Fault { r.setInApp(70); return nil })
	})
	r.expect("not_dispatched 70")
	r.expect("manual_limit_changed 70")
	r.expectCounts(0, 0)
}

func TestTheOwnerIsToldOnceOfAChangeThatFailed(t *testing.T) {
	for name, c := range map[string]struct {
		fault            *simulator.Fault
		charging, broker int
	}{
		"lost":          {&simulator.Fault{Drop: true}, 0, 1},
		"status 500":    {&simulator.Fault{Status: 500, Body: "{}"}, 1, 0},
		"result false":  {&simulator.Fault{Body: `{"result":false}`}, 1, 0},
		"accepted only": {acceptedOnly, 1, 0},
	} {
		for _, action := range []string{raise, restore} {
			t.Run(name+" "+action, func(t *testing.T) {
				r := newRig(t)
				r.trip("a", mill)
				if action == restore {
					r.expect("raised 90")
					r.Until(16)
				}
				before := len(r.notices())
				r.pollWithoutReadback(c.fault)
				for _, hour := range []int{21, 22, 8, 20} {
					r.Until(hour)
					expect.Equal(t, r.poll().Held, 1)
				}
				expect.Equal(t, len(r.notices())-before, c.charging)
				expect.Eventually(t, "the broker's notices have come", func() bool {
					r.mu.Lock()
					defer r.mu.Unlock()
					return len(r.others) == c.broker
				})
			})
		}
	}
}
