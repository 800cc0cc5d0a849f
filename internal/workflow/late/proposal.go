package late

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
)

const (
	// maxProposalLife ends a proposal whose event lasts longer.
	maxProposalLife = 24 * time.Hour
	// verifyTimeout is short, because the phone's next command waits behind a yes.
	verifyTimeout = 10 * time.Second
)

var (
	errEventChanged   = holdf("the event changed after it was proposed")
	errAccountChanged = holdf("Gmail's account is no longer the one that was proposed")
)

// Prepare answers the operation prepare. An equal proposal that is still open is returned as it stands.
func (w *Workflow) Prepare(
	ctx context.Context, request gate.Request, eventID, recipient string,
) (*ipc.LateProposal, error) {
	request.Workflow = name
	work := func(ctx context.Context, run *workflow.Run) (*ipc.LateProposal, error) {
		p, err := w.draft(ctx, run, eventID, recipient)
		if err == nil {
			p, err = w.propose(run, p, request.ID)
		}
		if err != nil {
			return nil, err
		}
		return w.describe(p, run), nil
	}
	return workflow.Do(ctx, w.host, request, "prepare", work)
}

// draft makes a proposal from the event and the sending account as they are now.
func (w *Workflow) draft(ctx context.Context, run *workflow.Run, eventID, recipient string) (none Proposal, err error) {
	if !google.IsMailbox(recipient) {
		return none, refusal.InvalidRequest.Errorf("the recipient is not one bare email address")
	}
	if err := run.Core.Pause.Check(); err != nil {
		return none, err
	}
	event, err := run.Calendar.Get(ctx, eventID)
	if errors.Is(err, google.ErrNoEvent) { // a wrong id, and no failure of a provider
		return none, refusal.NoEvidence.Wrap(err)
	}
	if err != nil {
		return none, err
	}
	if err := w.checkProposable(event, recipient); err != nil {
		return none, err
	}
	account, err := w.gmail.Account(ctx)
	if err != nil {
		// The agent is told to ask for doctor, which shows the holds.
		_ = w.store.hold(Hold{EventID: eventID, Reason: err.Error(), At: run.Now()})
		return none, err
	}
	var id [32]byte
	rand.Read(id[:])
	p := Proposal{
		ID: hex.EncodeToString(id[:]), EventID: eventID, Title: titleOf(event), State: Pending,
		Recipient: recipient, Sender: account.Address, Start: event.Start, CreatedAt: run.Now(), ExpiresAt: event.End,
		group: run.Vehicles.Caller().ID, digest: digestOf(event),
		topic: topicOf(event, string(run.Core.Settings.HomeAddress)),
	}
	if latest := p.CreatedAt.Add(maxProposalLife); latest.Before(p.ExpiresAt) { // check: proposal-lasts-a-day
		p.ExpiresAt = latest
	}
	return p, nil
}

func (w *Workflow) checkProposable(event google.Event, recipient string) error {
	now := w.host.Now()
	if err := checkMeeting(event, now); err != nil {
		return err
	}
	messages, err := w.store.messagesFor(event.ID)
	switch {
	case err != nil:
		return err
	case event.Start.Sub(now) >= maxProposalLife:
		return holdf("the event is more than 24 hours away")
	case len(messages) >= maxMessages:
		return holdf("the event has had its two messages")
	}
	return checkRecipient(event, recipient)
}

// propose stores p and puts it to the owner, unless an equal one is open.
func (w *Workflow) propose(run *workflow.Run, p Proposal, requestID string) (Proposal, error) {
	w.proposing.Lock()
	defer w.proposing.Unlock()
	open, err := w.store.openProposals(run.Now(), p.group, p.EventID)
	if err != nil {
		return p, err
	}
	for _, other := range open {
		if other.digest == p.digest && other.Sender == p.Sender && google.SameMailbox(other.Recipient, p.Recipient) {
			return other, nil
		}
	}
	q := w.question(p, run.Vehicles.Caller())
	q.RequestID = requestID
	return p, run.Core.Desk.Post(q, func() error {
		if err := run.Recheck(); err != nil { // check: recheck-before-proposal
			return err
		}
		return w.store.propose(p)
	})
}

func (w *Workflow) describe(p Proposal, run *workflow.Run) *ipc.LateProposal {
	text := fmt.Sprintf("Proposal %s is %s.\n", p.ShortID(), p.State)
	if p.State == Pending {
		text = fmt.Sprintf("Proposal %s waits for the owner, who answers in the authority's own chat "+
			"or with: authority approvals\n", p.ShortID())
	}
	text += w.question(p, run.Vehicles.Caller()).Text()
	return &ipc.LateProposal{SchemaVersion: ipc.SchemaVersion, ProposalID: p.ID, State: string(p.State), Text: text}
}

func (w *Workflow) question(p Proposal, g *group.Group) *approval.Question {
	home, _ := workflow.HomeZone(w.host.Core.DB) // without it, the times say that they are in UTC
	return &approval.Question{
		ID: p.ShortID(), AskedAt: p.CreatedAt, ExpiresAt: p.ExpiresAt, Group: g, Event: record("", p.EventID),
		Summary: "email " + p.Recipient + " if you run late", Lines: linesOf(p, home),
		Keeper: &approval.Keeper{
			Verify: func() error { return w.verify(p, g) },
			Store: func(answer approval.State, event audit.Event) error {
				if answer == approval.Once {
					return w.store.approve(p, w.host.Now(), event)
				}
				return w.store.revoke(p, Denied, event)
			},
			Granted: "approved. To take that back, send the bot /noemail, or run: authority late cancel " + p.ShortID(),
		},
	}
}

// verify reads the event again before a yes counts.
func (w *Workflow) verify(p Proposal, g *group.Group) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), verifyTimeout,
		holdf("the calendar did not answer within %v; answer again", verifyTimeout))
	defer cancel()
	work := func(ctx context.Context, run *workflow.Run) (struct{}, error) {
		event, err := run.Calendar.Get(ctx, p.EventID)
		if err == nil {
			err = w.checkUnchanged(p, event)
		}
		return struct{}{}, err
	}
	_, err := workflow.Do(ctx, w.host, gate.Request{Folder: g.Folder, Workflow: name}, "verify", work)
	return err
}

// checkUnchanged ends p, and refuses, unless the event is as it was proposed.
func (w *Workflow) checkUnchanged(p Proposal, event google.Event) error {
	if digestOf(event) != p.digest { // check: yes-bound-to-event
		return w.void(p, errEventChanged)
	}
	return nil
}

// void ends p for good, and returns cause.
func (w *Workflow) void(p Proposal, cause error) error {
	event := record("void", p.EventID)
	event.Ref, event.Reason = p.ShortID(), cause.Error()
	if err := w.store.end(p, Changed, event); err != nil {
		return err
	}
	w.host.Core.Desk.Retract(p.ShortID(), cause.Error())
	return cause
}

// Cancel answers the operation cancel. It asks no provider, and gives no slot back.
func (w *Workflow) Cancel(ctx context.Context, request gate.Request, id string) (*ipc.LateProposal, error) {
	request.Workflow = name
	work := func(_ context.Context, run *workflow.Run) (*ipc.LateProposal, error) {
		p, err := w.cancel(id, func(p Proposal, how ProposalState, event audit.Event) error {
			event.Group, event.Request = request.Folder, request.ID
			return w.store.end(p, how, event)
		})
		if err != nil {
			return nil, err
		}
		return w.describe(p, run), nil
	}
	return workflow.Do(ctx, w.host, request, "cancel", work)
}

// Revoke is Cancel for the owner, whom no policy, pause or full disk keeps from it.
func (w *Workflow) Revoke(id string) (Proposal, error) {
	p, err := w.cancel(id, w.store.revoke)
	if err != nil {
		return p, err
	}
	// A proposal that had ended already may have ended only in memory, if the disk was failing.
	return p, w.store.db.Revoke()
}

// RevokeAll is Revoke for every proposal that is open. It returns how many there were.
func (w *Workflow) RevokeAll() (count int, err error) {
	proposals, err := w.store.unexpired(w.host.Now())
	for _, p := range proposals {
		if p.isOpen() {
			count++
			_, revokeErr := w.Revoke(p.ID)
			err = errors.Join(err, revokeErr)
		}
	}
	if err != nil {
		return count, err
	}
	return count, w.store.db.Revoke() // as in Revoke, for those that had ended already
}

func (w *Workflow) cancel(id string, end func(Proposal, ProposalState, audit.Event) error) (Proposal, error) {
	p, err := w.store.proposal(w.host.Now(), id)
	if err != nil || !p.isOpen() {
		return p, err
	}
	event := record("cancel", p.EventID)
	event.Ref = p.ShortID()
	if err := end(p, Cancelled, event); err != nil {
		return p, err
	}
	w.host.Core.Desk.Retract(p.ShortID(), "it was cancelled")
	p.State = Cancelled
	return p, nil
}
