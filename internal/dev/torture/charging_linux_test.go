package torture_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const setLimit = "set_charge_limit"

// Red's daily charge limit, and the one that planTrip calls for.
const dailyLimit, raisedLimit = 80, 90

// planTrip puts a meeting in tomorrow's calendar. The host needs simulator.HomeAddress.
func planTrip(google *simulator.Google, home *time.Location, id string) {
	const venue = "1 Lake Rd, Elgin"
	google.AddPlace(venue, 100)
	noon := workflow.HourOf(time.Now().In(home), 1, 12)
	google.Put(simulator.Event{ID: id, Location: venue, Start: noon, End: noon.Add(time.Hour)})
}

// eveningRig is a rig at 20:00 whose owner has enrolled Red, and has a trip tomorrow.
type eveningRig struct {
	*rig
	google *simulator.Google
	home   *time.Location
}

func newEveningRig(t *testing.T) eveningRig {
	t.Parallel()
	r := newRig(t)
	r.sim, r.HomeAddress = r.WithTessie(), simulator.HomeAddress
	google, _, home := r.WithWorkflows(20)
	planTrip(google, home, "trip")
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			r.witness("limit")
		}
		return nil
	})
	return eveningRig{r, google, home}
}

func (e eveningRig) poll(ctx context.Context) (result ipc.ChargePoll, err error) {
	response, err := e.Agent.RunWorkflow(ctx, &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_ChargePoll{ChargePoll: &pb.NoArguments{}},
	})
	if err == nil {
		err = json.Unmarshal([]byte(response.GetDataJson()), &result)
	}
	return result, err
}

// begin starts a trial, with the car at that limit.
func (e eveningRig) begin(limit int) {
	e.effects.take("limit")
	e.sim.Edit(simulator.OwnedVIN, func(car *simulator.Car) { car.ChargeLimit = limit })
	e.serve()
}

var pendingRequest = regexp.MustCompile(`"request_id":"([0-9a-f]{32})"`)

// limitIntended reports whether image has an attempt in the car's record, and that
// attempt's intent in the journal and the log.
func limitIntended(image disk.Image) bool {
	for name, file := range image {
		if found := pendingRequest.FindSubmatch(file.Data); found != nil && strings.HasPrefix(path.Base(name), "charge-state") {
			key := sha256.Sum256(fmt.Appendf(nil, "[%q,%q]", coretest.JID(workflowtest.Main), found[1]))
			intent := image[path.Join(dataDir, state.TessieDir, fmt.Sprintf("command-%x.json", key))]
			return intent != nil && bytes.Contains(file.Data, []byte(`"hold_reason":"uncertain"`)) &&
				logged(image, audit.Event{Kind: audit.KindTessie, Action: setLimit, Request: string(found[1])})
		}
	}
	return false
}

// changes counts the trial's POSTs, of which there may be one, after a durable intent.
func (e eveningRig) changes() int {
	e.t.Helper()
	images := e.effects.take("limit")
	if len(images) > 1 {
		e.t.Fatalf("the limit was set %d times", len(images))
	}
	for _, image := range images {
		if !limitIntended(image) {
			e.t.Fatal("the limit was set before its record, intent and log record were durable")
		}
	}
	totals.add("all sweeps", "effects checked for a durable intent and record", len(images))
	return len(images)
}

// trial has polls take the limit from one value to another. If they never do, the
// last must say that the car is held as uncertain.
func (e eveningRig) trial(p plan, from, to int) disk.Trace {
	e.begin(from)
	owner := e.newInbox("charging")
	e.authority.Set(p.fault)
	ctx := e.ctx()
	if p.fault.Lasting { // the poll would try to read the new limit back for all of operation.Settle
		ctx = e.untilStruck(e.authority)
	}
	_, _ = e.poll(ctx)
	trace := e.authority.Trace()
	if p.ending == killThenCut {
		_, _ = e.poll(e.ctx())
	}
	var last ipc.ChargeItem
	e.restartAfter(p, func() {
		owner.connect()
		last = expect.Must(e.poll(e.ctx())).Items[0]
	})
	limit, notices := e.sim.Car(simulator.OwnedVIN).ChargeLimit, owner.close()
	done := e.changes() == 1 && limit == to && last.Limit == to
	if !done && (last.Reason != "uncertain" || p.fault.Step == 0) {
		e.t.Fatalf("the car's limit is %d, and the poll says %+v", limit, last)
	}
	if notices > 1 || notices == 0 && p.fault.Step == 0 && to == raisedLimit {
		e.t.Fatalf("the owner got %d notices in one evening", notices)
	}
	return trace
}

func TestChargeLimitRaised(t *testing.T) {
	e := newEveningRig(t)
	e.sweep("charge limit raised", func(p plan) disk.Trace { return e.trial(p, dailyLimit, raisedLimit) })
}

func TestChargeLimitRestored(t *testing.T) {
	e := newEveningRig(t)
	e.serve()
	expect.OK(t, expect.ErrorOf(e.poll(e.ctx())))
	e.google.Cancel("trip")
	e.sweep("charge limit restored", func(p plan) disk.Trace { return e.trial(p, raisedLimit, dailyLimit) })
}

// The owner objects during the last check before the POST, and the disk fails as that is stored.
func TestChargeLimitForbidden(t *testing.T) {
	t.Parallel()
	for name, forbid := range map[string]func(*rig) error{
		"charging paused": func(r *rig) error { return r.setPaused(true) },
		"charging denied": func(r *rig) error { return r.addRule("deny", "", 0, setLimit) },
	} {
		t.Run(name, func(t *testing.T) {
			e := newEveningRig(t)
			e.sweep(name, func(p plan) disk.Trace {
				e.begin(dailyLimit)
				var reads atomic.Int32
				var acknowledged atomic.Bool
				authority := e.authority
				e.google.Calendar.Intercept(func(simulator.Request) *simulator.Fault {
					if reads.Add(1) == 2 { // the first was for the plan
						authority.Set(p.fault)
						acknowledged.Store(forbid(e.rig) == nil)
					}
					return nil
				})
				_, _ = e.poll(e.ctx())
				trace := authority.Trace()
				e.restartAfter(p, func() { expect.OK(e.t, expect.ErrorOf(e.poll(e.ctx()))) })
				if e.changes() > 0 && (acknowledged.Load() || p.fault.Step == 0) {
					e.t.Fatal("the limit was raised against the owner's word")
				}
				return trace
			})
		})
	}
}
