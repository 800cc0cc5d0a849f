package late

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// confirmFor is how long polls go on looking for an email that Gmail gave an id.
const confirmFor = time.Hour

// email sends what the owner approved, if the evidence still holds. Each read
// takes time in which the others can go stale, so the account is read both before
// and after the event and the car.
func (p *poll) email(ctx context.Context, yes Proposal) error {
	if err := p.checkAllowed(yes); err != nil {
		return err
	}
	if _, err := p.accountFor(ctx, yes); err != nil {
		return err
	}
	email, d, err := p.observeAgain(ctx, yes)
	if err != nil {
		return err
	}
	account, err := p.accountFor(ctx, yes)
	if err != nil {
		return err
	}

	m := Message{EventID: yes.EventID, Slot: 2, Email: email, DelayMinutes: d.minutes, AttemptedAt: p.Now()}
	event := p.recordOf("email", m)
	event.Ref, event.By = yes.ShortID(), audit.ByOwner
	check := func() error {
		if !isFresh(d.reportedAt, p.Now()) { // check: navigation-fresh-at-the-post
			return errNoNavigation
		}
		return p.checkAllowed(yes)
	}
	// The slot is taken once the connection is ready, so that Gmail being out of reach costs none.
	reserved := false
	sending, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendTimeout)
	defer cancel()
	m.Receipt, err = account.Send(sending, email, func() error {
		if err := errors.Join(ctx.Err(), check()); err != nil { // check: check-before-email-slot
			return err
		}
		if err := p.store.reserve(m, event); err != nil { // check: email-reserved-first
			return err
		}
		reserved = true
		// The owner may have acted while the disk worked.
		return check() // check: check-after-email-slot
	})
	switch {
	case !reserved:
		return err
	case err == nil:
		m.State, m.Detail = Uncertain, "Gmail took it, and its sent copy has not been seen yet"
	case refusal.CodeOf(err) == refusal.Uncertain:
		m.State, m.Detail = Uncertain, err.Error()
	default:
		m.State, m.Detail = NotSent, err.Error()
	}
	if err = p.store.settle(m, event); err == nil && m.Receipt != "" {
		m, err = p.confirm(sending, account, m, event)
	}
	count(&p.counts, m)
	return err
}

// checkAllowed is all that the owner can withdraw. It asks no provider.
func (p *poll) checkAllowed(yes Proposal) error {
	if err := p.Recheck(); err != nil { // check: caller-still-owner-at-email
		return err
	}
	current, err := p.store.proposal(p.Now(), yes.ID)
	if err != nil {
		return err
	}
	if current.State != Approved { // check: yes-still-in-force
		return holdf("the proposal is %s", current.State)
	}
	return p.Core.Pause.Check() // check: pause-stops-email
}

// accountFor ends the proposal, and refuses, unless Gmail would send from its account.
func (p *poll) accountFor(ctx context.Context, yes Proposal) (google.Account, error) {
	account, err := p.gmail.Account(ctx)
	if err == nil && !google.SameMailbox(account.Address, yes.Sender) { // check: yes-bound-to-account
		err = p.void(yes, errAccountChanged)
	}
	return account, err
}

// observeAgain reads the drive, the car and the event afresh, and words the email from them.
func (p *poll) observeAgain(ctx context.Context, yes Proposal) (none google.Email, d delay, err error) {
	trips, err := p.trips(ctx)
	if err != nil {
		return none, d, err
	}
	begun := false
	i := slices.IndexFunc(trips, func(t trip) bool { return t.meeting.ID == yes.EventID })
	if i >= 0 {
		if begun, err = p.checkTrip(ctx, trips[i]); err != nil {
			return none, d, err
		}
	}
	if !begun {
		return none, d, holdf("the drive to the event is no longer under way")
	}
	cars, err := p.Cars(ctx)
	if err != nil {
		return none, d, err
	}
	if d, err = p.delayOf(ctx, trips[i], cars); err != nil {
		return none, d, err
	}
	if d.minutes <= lateMinutes { // check: still-late-at-email
		return none, d, holdf("the car is no longer over ten minutes late")
	}
	event, err := p.Calendar.Get(ctx, yes.EventID)
	if err != nil {
		return none, d, err
	}
	if err := p.checkUnchanged(yes, event); err != nil { // check: event-read-again-before-email
		return none, d, err
	}
	topic := withoutCars(yes.topic, cars)
	return google.Email{
		From: yes.Sender, To: yes.Recipient, Subject: fmt.Sprintf(subjectFormat, topic), Body: bodyOf(topic, d, p.Home),
	}, d, nil
}

// confirm makes m Sent if Gmail shows it so. Its error is only ever the store's.
func (p *poll) confirm(ctx context.Context, account google.Account, m Message, event audit.Event) (Message, error) {
	if err := account.Confirm(ctx, m.Receipt, m.Email); err != nil { // check: email-needs-its-sent-copy
		p.Note("an email is not confirmed: " + err.Error())
		return m, nil //nolint:nilerr // it stays uncertain, and a later poll looks again
	}
	m.State, m.Detail = Sent, ""
	return m, p.store.settle(m, event)
}

// confirmEarlier looks again for the emails that Gmail took and did not show. It never sends.
func (p *poll) confirmEarlier(ctx context.Context, messages []Message) error {
	for _, m := range messages {
		if !m.IsEmail() || m.State != Uncertain || m.Receipt == "" {
			continue
		}
		account, err := p.gmail.Account(ctx)
		if err != nil {
			return p.holdFor(ctx, m.EventID, err)
		}
		if _, err := p.confirm(ctx, account, m, p.recordOf("email", m)); err != nil {
			return err
		}
	}
	return nil
}
