package vehicle_test

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A change is something that the owner, or an intruder, does while a request waits.
type change struct {
	make func(r *rig)
	code refusal.Code
}

var changesToAnyRequest = map[string]change{
	"role revoked":  {func(r *rig) { r.install(strings.Replace(explicit, "owner@", "another@", 1)) }, refusal.Denied},
	"policy broken": {func(r *rig) { r.install("{") }, refusal.Policy},
	"group removed": {func(r *rig) { expect.OK(r.t, r.core.Groups.Remove("owner")) }, refusal.UnknownGroup},
	"group demoted": {func(r *rig) {
		_, err := r.core.Groups.Update("owner", func(g *group.Group) { g.Tier = group.Untrusted })
		expect.OK(r.t, err)
	}, refusal.Denied},
	"group registered anew": {func(r *rig) {
		expect.OK(r.t, r.core.Groups.Remove("owner"))
		coretest.AddGroup(r.t, r.core, "owner", group.Main)
	}, refusal.UnknownGroup},
	"policy linked": {func(r *rig) {
		path := r.core.Stores.Tessie.Join("policy.json")
		expect.OK(r.t, os.Rename(path, path+".real"), os.Symlink(path+".real", path))
	}, refusal.Policy},
	"store swapped": {func(r *rig) {
		path := r.core.Stores.Tessie.Path()
		expect.OK(r.t, os.Rename(path, path+".real"), os.Mkdir(path, 0o700))
		r.install(explicit)
	}, refusal.Storage},
}

var (
	unlisted = change{func(r *rig) { r.install(strings.Replace(explicit, red, simulator.SharedVIN, 1)) }, refusal.Denied}
	demoted  = change{func(r *rig) {
		r.install(strings.NewReplacer("owner@", "another@", "read@", "owner@").Replace(explicit))
	}, refusal.Denied}
)

func with(more map[string]change) map[string]change {
	for name, c := range changesToAnyRequest {
		more[name] = c
	}
	return more
}

// A wait runs a request, makes the change while it waits at one point, and
// returns its error.
type wait func(r *rig, request vehicle.Request, change func()) error

func atTessie(suffix string) wait {
	return func(r *rig, request vehicle.Request, change func()) error {
		held, release := coretest.Hold(r.t, r.sim, suffix)
		result := r.start(request)
		<-held
		change()
		release()
		_, err := result()
		return err
	}
}

func inTheQueue(r *rig, request vehicle.Request, change func()) error {
	held, release := coretest.Hold(r.t, r.sim, "/flash")
	ahead := r.start(control("control", "flash"))
	<-held
	result := r.start(request)
	r.awaitDepth(2)
	change()
	release()
	_, aheadErr := ahead()
	_, err := result()
	return errors.Join(err, aheadErr)
}

// afterTheIntent has Tessie close the list's connection, so that the POST
// must wait for a new tunnel.
func afterTheIntent(r *rig, request vehicle.Request, change func()) error {
	list := r.succeeds(get("owner", "/vehicles")).Data
	r.sim.InterceptPath("/vehicles", simulator.Always(&simulator.Fault{Body: string(list), Header: http.Header{"Connection": {"close"}}}))
	held, release := make(chan struct{}), make(chan struct{})
	r.sim.InterceptConnect(func(simulator.Request) *simulator.Fault {
		close(held)
		<-release
		return nil
	})
	result := r.start(request)
	<-held
	expect.Equal(r.t, len(r.journalFiles()), 1)
	change()
	close(release)
	_, err := result()
	events := r.events()
	if refusal.CodeOf(err) != refusal.Storage {
		expect.Says(r.t, r.journalFiles()[0], `"uncertain"`)
	}
	expect.Says(r.t, events[len(events)-1].Reason, "nothing was sent")
	return err
}

func TestNoChangeDuringAWaitLetsAControlThrough(t *testing.T) {
	changes := with(map[string]change{
		"car unlisted":  unlisted,
		"role demoted":  demoted,
		"alias changed": {func(r *rig) { r.install(strings.ReplaceAll(explicit, "Red", "Ruby")) }, refusal.Confirmation},
		"paused":        {func(r *rig) { expect.OK(r.t, r.core.Pause.Set(true)) }, refusal.Paused},
	})
	for where, wait := range map[string]wait{"queue": inTheQueue, "list": atTessie("/vehicles"), "intent": afterTheIntent} {
		for what, c := range changes {
			t.Run(where+" "+what, func(t *testing.T) {
				r := newRig(t, explicit)
				expect.Refused(t, wait(r, control("owner", "unlock"), func() { c.make(r) }), c.code)
				expect.Equal(t, r.sim.Effects("unlock"), 0)
				if where == "list" {
					expect.Equal(t, len(r.journalFiles()), 0)
				}
			})
		}
		t.Run(where+" expired", func(t *testing.T) {
			r := newRig(t, explicit)
			request, deadline := control("owner", "unlock"), time.Now().Add(3*time.Second)
			request.WrittenAt = deadline.Add(-gate.MaxAge)
			expect.Refused(t, wait(r, request, func() { time.Sleep(time.Until(deadline) + time.Millisecond) }), refusal.Expired)
			expect.Equal(t, r.sim.Effects("unlock"), 0)
		})
	}
}

func TestACarArchivedOrRenamedDuringAWaitIsNotControlled(t *testing.T) {
	for where, wait := range map[string]wait{"queue": inTheQueue, "list": atTessie("/vehicles")} {
		for code, edit := range map[refusal.Code]func(*simulator.Car){
			refusal.Denied:       func(c *simulator.Car) { c.Active = false },
			refusal.Confirmation: func(c *simulator.Car) { c.Name = "Ruby" },
		} {
			t.Run(where+" "+string(code), func(t *testing.T) {
				r := newRig(t, nonArchived)
				expect.Refused(t, wait(r, control("owner", "unlock"), func() { r.sim.Edit(red, edit) }), code)
				expect.Equal(t, r.sim.Effects("unlock"), 0)
			})
		}
	}
}

func TestADuplicateThatWaitedGetsNoReceiptOnceRevoked(t *testing.T) {
	r := newRig(t, explicit)
	held, release := coretest.Hold(r.t, r.sim, "/lock")
	request := control("owner", "lock")
	first := r.start(request)
	<-held
	duplicate := r.queue(request)
	demoted.make(r)
	release()
	_, err := first()
	expect.OK(t, err)
	_, err = duplicate()
	expect.Refused(t, err, refusal.Denied)
}

func TestNoChangeDuringAWaitDisclosesALocation(t *testing.T) {
	for _, suffix := range []string{"/vehicles", "/location"} {
		for what, c := range with(map[string]change{"car unlisted": unlisted, "role demoted": demoted}) {
			t.Run(suffix[1:]+" "+what, func(t *testing.T) {
				r := newRig(t, explicit)
				expect.Refused(t, atTessie(suffix)(r, get("owner", "/"+red+"/location"), func() { c.make(r) }), c.code)
				sent := r.sim.Requests()
				expect.Says(t, sent[len(sent)-1].Path, suffix)
			})
		}
	}
}

func TestNoChangeDuringAWaitDisclosesTheFleet(t *testing.T) {
	for what, c := range changesToAnyRequest {
		t.Run(what, func(t *testing.T) {
			r := newRig(t, nonArchived)
			held, release := coretest.Hold(r.t, r.sim, "/vehicles")
			list, projection := r.start(get("owner", "/vehicles")), make(chan error)
			go func() {
				_, err := r.Policy(t.Context(), "owner")
				projection <- err
			}()
			<-held
			<-held
			c.make(r)
			release()
			_, err := list()
			expect.Refused(t, err, c.code)
			expect.Refused(t, <-projection, c.code)
		})
	}
}

func TestAnOwnerDemotedDuringAReadGetsTheLesserView(t *testing.T) {
	r := newRig(t, explicit)
	for route, suffix := range map[string]string{"/state": "/vehicles", "/drives": "/drives"} {
		r.install(explicit)
		held, release := coretest.Hold(r.t, r.sim, suffix)
		result := r.start(get("owner", "/"+red+route))
		<-held
		demoted.make(r)
		release()
		reply, err := result()
		expect.OK(t, err)
		expect.Equal(t, reply, r.succeeds(get("control", "/"+red+route)))
	}
}
