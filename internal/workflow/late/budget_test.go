package late_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestWithoutAYesTheOwnerHearsAtMostTwice(t *testing.T) {
	for name, steps := range map[string][][2]int{
		"over twenty":          {{-5, 0}, {10, 0}, {11, 1}, {11, 1}, {20, 1}, {21, 2}, {50, 2}},
		"worse than the first": {{30, 1}, {25, 1}, {30, 1}, {31, 2}, {50, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for _, step := range steps {
				r.lateBy(step[0])
				r.poll()
				r.expectSent(step[1], 0)
			}
			calls := r.Tessie.Count()
			r.poll()
			expect.Equal(t, r.Tessie.Count(), calls)
		})
	}
}

func TestTheDelayIsJudgedInTheWholeMinutesThatAreTold(t *testing.T) {
	r := newRig(t)
	r.Garage.Navigate(red, venue, venueKm, r.meeting.Start.Add(10*time.Minute+29*time.Second))
	r.poll()
	r.expectSent(0, 0)
	r.Garage.Navigate(red, venue, venueKm, r.meeting.Start.Add(10*time.Minute+31*time.Second))
	r.poll()
	r.expectSent(1, 0)
	expect.Says(t, r.notices[0], "about 11 minutes late")
}

func TestNothingGivesASlotBack(t *testing.T) {
	r := newRig(t)
	r.meeting.Guests = append(r.meeting.Guests, simulator.Guest{Email: "keyholder@example.com"})
	r.save()
	first, second := r.approve(guest), r.prepare("keyholder@example.com")
	r.lateBy(18)
	expect.Equal(t, r.poll(), &ipc.LateCounts{SchemaVersion: 1, Attempts: 2, OwnerSent: 1, RecipientSent: 1})
	r.lateBy(40)
	for _, change := range []func(){
		func() {},
		func() { _, _ = r.Revoke(first.ProposalID) },
		func() { expect.OK(t, r.answer(second, approval.Once)) },
		r.restart,
		r.save,
		func() {
			r.removeMain()
			coretest.AddGroup(t, r.Core, workflowtest.Main, group.Main)
		},
	} {
		change()
		expect.Equal(t, r.poll(), &ipc.LateCounts{SchemaVersion: 1})
	}
	r.expectSent(1, 1)
	_, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, guest)
	expect.Says(t, err, "has had its two messages")
	status, err := r.Status(t.Context(), fromMain)
	expect.OK(t, err)
	expect.Equal(t, status.LateCounts, ipc.LateCounts{SchemaVersion: 1, Attempts: 2, OwnerSent: 1, RecipientSent: 1})
}

func TestWithNoChannelNoSlotIsUsed(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	r.disconnect()
	expect.Equal(t, r.poll(), &ipc.LateCounts{SchemaVersion: 1, Held: 1})
	r.expectHeld("no channel")
	r.connectPhone()
	r.poll()
	r.expectSent(1, 1)
}

func TestAnUncertainNoticeIsNotRepeatedAndHoldsTheEmail(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	r.noReceipt.Store(true)
	expect.Equal(t, r.poll(), &ipc.LateCounts{SchemaVersion: 1, Attempts: 1, Uncertain: 1, Held: 1})
	r.noReceipt.Store(false)
	r.lateBy(40)
	r.poll()
	r.expectSent(1, 0)
}

func TestADemotionDuringAPollUsesNoSlot(t *testing.T) {
	r := newRig(t)
	r.Garage.Navigate(red, "Cafe", venueKm, r.meeting.End)
	during(r.Google.Routes, "/", 1, func() { r.setTier(group.Trusted) })
	_, err := r.Poll(t.Context(), fromMain)
	expect.Says(t, err, "main")
	expect.Equal(t, len(r.records().Messages), 0)
}

func TestOverlappingPollsSendEachMessageOnce(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	r.lateBy(18)
	during(r.gmail.Provider, "/send", 1, func() { _, _ = r.Poll(t.Context(), fromMain) })
	var polls sync.WaitGroup
	for range 6 {
		polls.Go(func() { _, _ = r.Poll(t.Context(), fromMain) })
	}
	polls.Wait()
	r.expectSent(1, 1)
}

func TestNoOrderOfEventsSendsAThirdMessageOrAnUnapprovedEmail(t *testing.T) {
	for seed := range uint64(6) {
		t.Run("", func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(seed, 15))
			var proposal *ipc.LateProposal
			approved := false
			for range 40 {
				switch random.IntN(8) {
				case 0, 1:
					if made, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, guest); err == nil {
						proposal = made
						approved = r.answer(made, approval.Once) == nil || approved
					}
				case 2:
					if proposal != nil {
						_, _ = r.Revoke(proposal.ProposalID)
						approved = false
					}
				case 3:
					r.save()
					approved = false
				case 4:
					failing(r.gmail.Provider, "/send", &simulator.Fault{Act: true, Drop: random.IntN(2) == 0})
				case 5:
					r.lateBy(random.IntN(30))
				default:
					before := len(r.gmail.Sent())
					r.poll()
					if emails := len(r.gmail.Sent()); emails > before && !approved || emails+len(r.notices) > 2 {
						t.Fatalf("seed %d: %d emails and %d notices", seed, emails, len(r.notices))
					}
				}
			}
		})
	}
}
