package late_test

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow/late"
)

const (
	venue   = "9 Mill Rd, Elgin"
	venueKm = 30
	guest   = "guest@example.org"
	red     = simulator.OwnedVIN
)

var fromMain = gate.Request{Folder: workflowtest.Main}

// rig has a meeting at 19:20, whose drive block began at 18:50, and a channel to the owner. It is 19:00.
type rig struct {
	*workflowtest.Rig
	*late.Workflow
	t              *testing.T
	gmail          *simulator.Gmail
	meeting, block simulator.Event

	// noReceipt makes the channel report each notice as uncertain.
	noReceipt  atomic.Bool
	disconnect func()
	mu         sync.Mutex
	notices    []string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Rig: workflowtest.New(t), t: t}
	r.gmail = r.Tessie.ServeGmail(r.Google)
	r.Google.AddPlace(venue, venueKm)
	start := r.Today(19).Add(20 * time.Minute)
	r.meeting = simulator.Event{
		ID: "meeting1", Title: "Budget review", Location: venue, Start: start, End: start.Add(time.Hour),
		Guests: []simulator.Guest{{Email: simulator.OwnerEmail, Response: "accepted"}, {Email: guest}},
	}
	r.block = simulator.DriveBlock(
		"block1", "meeting_outbound", "meeting1", simulator.HomeAddress, venue, start.Add(-30*time.Minute), start)
	r.save()
	r.open()
	t.Cleanup(func() { r.disconnect() })
	return r
}

func (r *rig) save() { r.Google.Put(r.meeting, r.block) }

func (r *rig) open() {
	r.Workflow = late.New(r.Host)
	expect.OK(r.t, r.Start())
	r.connectPhone()
}

func (r *rig) restart() {
	r.disconnect()
	r.Restart()
	r.open()
}

func (r *rig) connectPhone() {
	r.disconnect = r.ConnectPhone(func(n notice.Notice) notice.Outcome {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.notices = append(r.notices, n.Text)
		if r.noReceipt.Load() {
			return notice.Outcome{State: notice.Uncertain}
		}
		return notice.Outcome{State: notice.Submitted, MessageID: strconv.FormatInt(n.ID, 10)}
	})
}

// lateBy has Red drive to the meeting, to arrive that many minutes after its start.
func (r *rig) lateBy(minutes int) {
	r.Garage.Navigate(red, venue, venueKm, r.meeting.Start.Add(time.Duration(minutes)*time.Minute))
}

// report changes one member of Red's drive_state.
func (r *rig) report(name string, value any) {
	r.Garage.Edit(red, func(_ *simulator.Car, life *simulator.Life) { life.DriveState[name] = value })
}

func (r *rig) prepare(recipient string) *ipc.LateProposal {
	r.t.Helper()
	proposal, err := r.Prepare(r.t.Context(), fromMain, r.meeting.ID, recipient)
	expect.OK(r.t, err)
	return proposal
}

func (r *rig) answer(proposal *ipc.LateProposal, answer approval.State) error {
	_, err := r.Core.Desk.Answer(proposal.ProposalID[:12], answer, "test")
	return err
}

func (r *rig) approve(recipient string) *ipc.LateProposal {
	r.t.Helper()
	proposal := r.prepare(recipient)
	expect.OK(r.t, r.answer(proposal, approval.Once))
	return proposal
}

func (r *rig) poll() *ipc.LateCounts {
	r.t.Helper()
	counts, err := r.Poll(r.t.Context(), fromMain)
	expect.OK(r.t, err)
	return counts
}

// expectSent checks all that has ever reached the channel and Gmail.
func (r *rig) expectSent(notices, emails int) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	expect.Equal(r.t, []int{len(r.notices), len(r.gmail.Sent())}, []int{notices, emails})
}

func (r *rig) records() late.Records {
	r.t.Helper()
	records, err := r.Records()
	expect.OK(r.t, err)
	return records
}

func (r *rig) expectHeld(reason string) {
	r.t.Helper()
	var reasons []string
	for _, hold := range r.records().Holds {
		reasons = append(reasons, hold.Reason)
	}
	expect.Says(r.t, strings.Join(reasons, "\n"), reason)
}

// during calls act while the provider's nth request from now on that has part in its path is on its way.
func during(provider *simulator.Provider, part string, nth int32, act func()) {
	var seen atomic.Int32
	provider.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.Contains(request.Path, part) && seen.Add(1) == nth {
			act()
		}
		return nil
	})
}

// failing answers each request that has part in its path with fault.
func failing(provider *simulator.Provider, part string, fault *simulator.Fault) {
	provider.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.Contains(request.Path, part) {
			return fault
		}
		return nil
	})
}

// setTier and removeMain may run in an interceptor, so they do not end the test.
func (r *rig) setTier(tier group.Tier) {
	if _, err := r.Core.Groups.Update(workflowtest.Main, func(g *group.Group) { g.Tier = tier }); err != nil {
		r.t.Error(err)
	}
}

func (r *rig) removeMain() {
	if err := r.Core.Groups.Remove(workflowtest.Main); err != nil {
		r.t.Error(err)
	}
}
