package late

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	// A first message needs a delay of more than lateMinutes, and a second notice of more than worseMinutes.
	lateMinutes  = 10
	worseMinutes = 20
	// sendTimeout bounds a message that has its slot, which goes on even if the caller leaves.
	sendTimeout = 40 * time.Second

	noticeKind notice.Kind = "running_late"
)

var errNobodyWaits = holdf("the event has no other attendee who is coming, and no approved recipient")

// poll is one run of the operation poll.
type poll struct {
	*Workflow
	*workflow.Run
	requestID string
	// cars asks Tessie at its first call, so a poll with no drive under way does not.
	cars   func() ([]workflow.Car, error)
	counts ipc.LateCounts
	held   map[string]bool
}

// Poll answers the operation poll. One that comes while another is under way leaves the work to that one.
func (w *Workflow) Poll(ctx context.Context, request gate.Request) (*ipc.LateCounts, error) {
	request.Workflow = name
	work := func(ctx context.Context, run *workflow.Run) (*ipc.LateCounts, error) {
		p := &poll{Workflow: w, Run: run, requestID: request.ID, held: map[string]bool{}}
		p.counts.SchemaVersion = ipc.SchemaVersion
		p.cars = sync.OnceValues(func() ([]workflow.Car, error) { return run.Cars(ctx) })
		if !w.polling.TryLock() {
			run.Note("another poll is under way")
			return &p.counts, nil
		}
		defer w.polling.Unlock()
		return &p.counts, p.attendAll(ctx)
	}
	return workflow.Do(ctx, w.host, request, "poll", work)
}

func (p *poll) attendAll(ctx context.Context) error {
	recent, err := p.store.messagesSince(p.Now().Add(-confirmFor))
	if err != nil {
		return err
	}
	trips, err := p.trips(ctx)
	if err != nil {
		_ = p.holdFor(ctx, "", err) // the calendar's failure is the one to report
		return err
	}
	for _, t := range trips {
		if err := p.holdFor(ctx, t.meeting.ID, p.attend(ctx, t)); err != nil {
			return err
		}
	}
	return p.confirmEarlier(ctx, recent)
}

// holdFor records why something was held back. It returns an error that must end the poll as it is.
func (p *poll) holdFor(ctx context.Context, eventID string, cause error) error {
	isHold := workflow.IsUnknown(cause) || refusal.CodeOf(cause) == refusal.Paused
	if !isHold || ctx.Err() != nil {
		return cause
	}
	p.held[eventID] = true
	p.counts.Held = len(p.held)
	p.Note("held: " + cause.Error())
	return p.store.hold(Hold{EventID: eventID, Reason: cause.Error(), At: p.Now()})
}

// attend sends whatever one meeting is due.
func (p *poll) attend(ctx context.Context, t trip) error {
	earlier, err := p.store.messagesFor(t.meeting.ID)
	if err != nil || len(earlier) >= maxMessages { // check: spent-budget-ends-the-watch
		return err
	}
	if begun, err := p.checkTrip(ctx, t); !begun {
		return err
	}
	if err := p.checkRestore(ctx, t); err != nil { // check: restore-gives-no-slot-back
		return err
	}
	yes, err := p.approvalFor(ctx, t)
	if err != nil {
		return err
	}
	if yes == nil && !slices.ContainsFunc(t.meeting.Attendees, waits) { // check: somebody-waits
		return errNobodyWaits
	}
	cars, err := p.cars()
	if err != nil {
		return err
	}
	d, err := p.delayOf(ctx, t, cars)
	if err != nil || d.minutes <= lateMinutes { // check: over-ten-minutes
		return err
	}
	body := bodyOf(withoutCars(topicOf(t.meeting, string(p.Core.Settings.HomeAddress)), cars), d, p.Home)
	text := noticeOf(t.meeting, d, body, yes)
	if len(earlier) == 0 {
		first, err := p.notify(ctx, t, 1, d, text)
		if err != nil {
			return err
		}
		earlier = append(earlier, first)
	}
	switch first := earlier[0]; {
	case yes != nil && first.State != Sent: // check: owner-is-told-first
		return holdf("the notice to the owner is not known to be sent, so nobody else is told")
	case yes != nil:
		return p.email(ctx, *yes)
	case d.minutes > worseMinutes && d.minutes > first.DelayMinutes: // check: over-twenty-minutes, worse-than-the-first
		_, err = p.notify(ctx, t, 2, d, text)
	}
	return err
}

// checkTrip reports whether a drive to a meeting that counts is under way.
func (p *poll) checkTrip(ctx context.Context, t trip) (begun bool, err error) {
	if t.fault != nil {
		return false, t.fault
	}
	if err := checkMeeting(t.meeting, p.Now()); err != nil {
		return false, err
	}
	return p.hasBegun(ctx, t)
}

// approvalFor returns the owner's yes for the meeting as it is now, or nil.
func (p *poll) approvalFor(ctx context.Context, t trip) (*Proposal, error) {
	open, err := p.store.openProposals(p.Now(), p.Vehicles.Caller().ID, t.meeting.ID)
	i := slices.IndexFunc(open, func(proposal Proposal) bool { return proposal.State == Approved })
	if err != nil || i < 0 {
		return nil, err
	}
	if err := p.checkUnchanged(open[i], t.meeting); err != nil {
		return nil, p.holdFor(ctx, t.meeting.ID, err)
	}
	return &open[i], nil
}

// notify sends the owner a notice. The pause does not stop that, since it acts on nothing.
func (p *poll) notify(ctx context.Context, t trip, slot int, d delay, text string) (Message, error) {
	m := Message{EventID: t.meeting.ID, Slot: slot, DelayMinutes: d.minutes, AttemptedAt: p.Now(), State: Uncertain}
	if !p.Core.Notices.Connected() { // check: no-channel-uses-no-slot
		return m, refusal.NoEvidence.Wrap(notice.ErrNoChannel)
	}
	if err := errors.Join(ctx.Err(), p.Recheck()); err != nil { // check: recheck-before-notice
		return m, err
	}
	event := p.recordOf("notice", m)
	if err := p.store.reserve(m, event); err != nil { // check: notice-reserved-first
		return m, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendTimeout)
	defer cancel()
	outcome, err := notice.Outcome{}, p.Recheck()
	if err == nil {
		message := notice.Message{Kind: noticeKind, Folder: p.Vehicles.Caller().Folder, Text: text}
		outcome, err = p.Core.Notices.Send(ctx, message)
	}
	switch {
	case err != nil:
		m.State, m.Detail = NotSent, err.Error()
	case outcome.State == notice.Submitted: // check: notice-needs-its-receipt
		m.State, m.Receipt = Sent, outcome.MessageID
	default:
		m.Detail = "the channel gave no receipt"
	}
	count(&p.counts, m)
	return m, p.store.settle(m, event)
}

func (p *poll) recordOf(action string, m Message) audit.Event {
	event, caller := record(action, m.EventID), p.Vehicles.Caller()
	event.Group, event.JID, event.Request, event.Digest = caller.Folder, caller.JID, p.requestID, p.Policy.Digest
	return event
}

func count(counts *ipc.LateCounts, m Message) {
	counts.Attempts++
	switch {
	case m.State == Uncertain:
		counts.Uncertain++
	case m.State == Sent && m.IsEmail():
		counts.RecipientSent++
	case m.State == Sent:
		counts.OwnerSent++
	}
}
