package late_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow/late"
)

func (r *rig) expectStates(want ...late.ProposalState) {
	r.t.Helper()
	var states []late.ProposalState
	for _, p := range r.records().Proposals {
		states = append(states, p.State)
	}
	expect.Equal(r.t, states, want)
}

func TestAProposalShowsAllAndOutlivesARestart(t *testing.T) {
	r := newRig(t)
	proposal := r.prepare(guest)
	expect.Equal(t, r.prepare("Guest@Example.org"), proposal)
	r.restart()
	pending := r.Core.Desk.Pending()
	expect.Equal(t, len(pending), 1)
	expect.Says(t, proposal.Text, pending[0].Text(), `Event       "Budget review"`, "19:20 JST", "20:20 JST",
		"To          "+guest, "From        "+simulator.OwnerEmail, "[number] minutes late", "two messages")
	expect.Equal(t, pending[0].AlwaysText(), "")
	expect.Refused(t, r.answer(proposal, approval.Always), refusal.InvalidRequest)
	r.expectStates(late.Pending)
	expect.OK(t, r.answer(proposal, approval.Once))
	r.restart()
	expect.Equal(t, len(r.Core.Desk.Pending()), 0)
	expect.Equal(t, r.prepare(guest).State, "approved")
	expect.Equal(t, r.Tessie.Count(), 0)
}

func TestTheRecipientIsOneMailboxOfTheEvent(t *testing.T) {
	r := newRig(t)
	r.meeting.Description = `Ask <a href="mailto:keyholder@example.com">Keyholder</a>, or frontdesk@example.com.uk. ` +
		"Also büro@example.com, no@example.org and sales@example.net. " +
		"Shop &lt;o&#39;clock@example.net&gt;, l&#39;hotel@x.net"
	r.meeting.Guests = append(r.meeting.Guests,
		simulator.Guest{Email: "no@example.org", Response: "declined"},
		simulator.Guest{Email: "r@example.org", IsRoom: true})
	r.save()
	for code, recipients := range map[refusal.Code][]string{
		refusal.InvalidRequest: {
			"", "guest", guest + ",keyholder@example.com", "Guest <" + guest + ">", guest + "\r\nBcc: x@example.com",
			guest + "\n", "\u212aeyholder@example.com", strings.Repeat("a", 250) + "@example.org",
		},
		refusal.NotInEvent: {
			"stranger@example.org", "desk@example.com.uk", "frontdesk@example.com", "ro@example.com", "no@example.org",
			"r@example.org", "hotel@x.net", simulator.OwnerEmail,
		},
	} {
		for _, recipient := range recipients {
			if _, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, recipient); refusal.CodeOf(err) != code {
				t.Errorf("%q: %v", recipient, err)
			}
		}
	}
	expect.Equal(t, len(r.Core.Desk.Pending()), 0)
	r.prepare("sales@example.net")
	r.prepare("o'clock@example.net")

	// A contact who is no attendee waits only once the owner says so.
	r.meeting.Guests = nil
	r.save()
	r.lateBy(18)
	proposal := r.prepare("keyholder@example.com")
	r.poll()
	r.expectSent(0, 0)
	expect.OK(t, r.answer(proposal, approval.Once))
	r.poll()
	r.expectSent(1, 1)
	expect.Equal(t, r.gmail.Sent()[0].To, "keyholder@example.com")
}

func TestWhatCannotBeProposed(t *testing.T) {
	r := newRig(t)
	meeting := r.meeting
	for reason, change := range map[string]func(*simulator.Event){
		"cancelled": func(e *simulator.Event) { e.Cancelled = true },
		"all day":   func(e *simulator.Event) { e.AllDay = true },
		"a drive":   func(e *simulator.Event) { e.Private = r.block.Private },
		"over":      func(e *simulator.Event) { e.Start, e.End = r.Today(17), r.Today(18) },
		"24 hours":  func(e *simulator.Event) { e.Start, e.End = r.Today(19+25), r.Today(19+26) },
		"declined": func(e *simulator.Event) {
			e.Guests = []simulator.Guest{{Email: simulator.OwnerEmail, Response: "declined"}, {Email: guest}}
		},
	} {
		event := meeting
		change(&event)
		r.Google.Put(event)
		_, err := r.Prepare(t.Context(), fromMain, meeting.ID, guest)
		expect.Says(t, err, reason)
	}
	_, err := r.Prepare(t.Context(), fromMain, "unknown", guest)
	expect.Refused(t, err, refusal.NoEvidence)
	const partial = `{"id":"meeting1","etag":"1","attendeesOmitted":true,"attendees":[{"email":%q}],` +
		`"start":{"dateTime":%q},"end":{"dateTime":%q}}`
	body := fmt.Sprintf(partial, guest, meeting.Start.Format(time.RFC3339), meeting.End.Format(time.RFC3339))
	failing(r.Google.Calendar, "/", &simulator.Fault{Body: body})
	_, err = r.Prepare(t.Context(), fromMain, meeting.ID, guest)
	expect.Says(t, err, "the whole event")
	r.Google.Calendar.Intercept(nil)

	r.save()
	during(r.gmail.Provider, "/profile", 1, func() { r.Install(`["owner@chat.test"]`, `["x@y"]`) })
	_, err = r.Prepare(t.Context(), fromMain, meeting.ID, guest)
	expect.Equal(t, err != nil, true)
	r.expectStates()
}

func TestAProposalLastsADayAtMost(t *testing.T) {
	r := newRig(t)
	r.meeting.Start, r.meeting.End = r.Today(19+23.5), r.Today(19+30)
	r.block = simulator.DriveBlock(
		"block1", "meeting_outbound", "meeting1", simulator.HomeAddress, venue, r.Today(19+23), r.meeting.Start)
	r.save()
	r.approve(guest)
	r.Garage.Advance(24*time.Hour + time.Minute)
	r.lateBy(45)
	r.poll()
	r.expectSent(1, 0)
	r.expectStates(late.Expired)
}

func TestAYesCountsOnlyForTheEventAsItWas(t *testing.T) {
	r := newRig(t)
	proposal := r.prepare(guest)
	failing(r.Google.Calendar, "/", &simulator.Fault{Status: 503})
	expect.Refused(t, r.answer(proposal, approval.Once), refusal.Provider)
	expect.Equal(t, len(r.Core.Desk.Pending()), 1)
	r.Google.Calendar.Intercept(nil)

	r.save() // a new ETag, and nothing else
	expect.Says(t, r.answer(proposal, approval.Once), "the event changed")
	expect.Equal(t, len(r.Core.Desk.Pending()), 0)

	r.approve(guest)
	r.meeting.Title = "Something else"
	r.save()
	r.lateBy(18)
	r.poll()
	r.expectSent(1, 0)
	expect.Says(t, r.notices[0], "No email will be sent")
	r.expectHeld("the event changed")
	r.expectStates(late.Changed, late.Changed)
}

func TestAYesAfterTheExpiryDoesNotCount(t *testing.T) {
	r := newRig(t)
	proposal := r.prepare(guest)
	r.Garage.Advance(2 * time.Hour)
	expect.Refused(t, r.answer(proposal, approval.Once), refusal.Expired)
}

func TestOnlyAYesInForceSendsAnEmail(t *testing.T) {
	for name, arrange := range map[string]func(*rig){
		"unanswered": func(r *rig) { r.prepare(guest) },
		"denied":     func(r *rig) { expect.OK(r.t, r.answer(r.prepare(guest), approval.Denied)) },
		"cancelled by the agent": func(r *rig) {
			id := r.approve(guest).ProposalID
			calls := r.gmail.Count() + r.Google.Calendar.Count()
			cancelled, err := r.Cancel(r.t.Context(), fromMain, id)
			expect.OK(r.t, err)
			expect.Equal(r.t, cancelled.State, "cancelled")
			expect.Equal(r.t, r.gmail.Count()+r.Google.Calendar.Count(), calls)
		},
		"cancelled before the answer": func(r *rig) {
			proposal := r.prepare(guest)
			_, err := r.Revoke(proposal.ProposalID[:12])
			expect.OK(r.t, err)
			expect.Refused(r.t, r.answer(proposal, approval.Once), refusal.InvalidRequest)
		},
		"demoted and promoted": func(r *rig) {
			r.approve(guest)
			r.setTier(group.Trusted)
			r.setTier(group.Main)
		},
		"demoted before the answer": func(r *rig) {
			r.prepare(guest)
			r.setTier(group.Trusted)
			expect.Equal(r.t, len(r.Core.Desk.Pending()), 0)
			r.setTier(group.Main)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			arrange(r)
			r.restart()
			r.lateBy(18)
			r.poll()
			r.expectSent(1, 0)
			expect.Equal(t, len(r.Core.Desk.Pending()) == 1, name == "unanswered")
		})
	}
}

func TestTheNewestYesReplacesTheOlderAndQuestionsAreBounded(t *testing.T) {
	r := newRig(t)
	mailbox := func(i int) string { return fmt.Sprintf("guest%d@example.org", i) }
	for i := range approval.MaxPending + 1 {
		r.meeting.Guests = append(r.meeting.Guests, simulator.Guest{Email: mailbox(i)})
	}
	r.save()
	r.approve(guest)
	for i := range approval.MaxPending {
		r.prepare(mailbox(i))
	}
	_, err := r.Prepare(t.Context(), fromMain, r.meeting.ID, mailbox(approval.MaxPending))
	expect.Refused(t, err, refusal.Busy)
	r.approve(mailbox(3))
	r.lateBy(18)
	r.poll()
	r.expectSent(1, 1)
	expect.Equal(t, r.gmail.Sent()[0].To, mailbox(3))
}
