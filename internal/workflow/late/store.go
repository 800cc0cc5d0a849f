package late

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// maxMessages is an event's whole budget, which the database enforces too.
	maxMessages = 2
	// keepFor is how long holds and ended proposals are kept, and messages are shown.
	keepFor = 7 * 24 * time.Hour
	// holdInterval is how often a hold that goes on is dated anew.
	holdInterval = time.Hour
	// shortIDLength has 48 random bits, and fits in a button on the phone.
	shortIDLength = 12
)

// ProposalState is where a proposal stands.
type ProposalState string

// The states. Only a Pending or an Approved proposal can change.
const (
	Pending   ProposalState = "pending"
	Approved  ProposalState = "approved"
	Denied    ProposalState = "denied"
	Cancelled ProposalState = "cancelled"
	Replaced  ProposalState = "replaced" // by a later yes for the same event
	Changed   ProposalState = "changed"  // the event or the sending account did
	Expired   ProposalState = "expired"  // never stored
)

// Proposal asks the owner whether Recipient may be emailed about one event.
type Proposal struct {
	ID, EventID, Title          string
	Recipient, Sender           string
	Start, CreatedAt, ExpiresAt time.Time
	State                       ProposalState

	group group.ID
	// digest binds it to the event as it was, and topic is what the email calls the event.
	digest, topic string
}

// ShortID is the id of the proposal's question at the desk, and its name in the event log.
func (p Proposal) ShortID() string { return p.ID[:shortIDLength] }

func (p Proposal) isOpen() bool { return p.State == Pending || p.State == Approved }

// MessageState is what is known of a message.
type MessageState string

// The states. Each of them uses up the message's slot.
const (
	Uncertain MessageState = "uncertain"
	Sent      MessageState = "sent"
	NotSent   MessageState = "not_sent"
)

// Message is a notice to the owner, or an email.
type Message struct {
	EventID string
	// Slot is 1 or 2.
	Slot int
	// Email is empty for a notice.
	Email        google.Email
	DelayMinutes int
	AttemptedAt  time.Time
	State        MessageState
	// Receipt is the id that the channel or Gmail gave it.
	Receipt string
	// Detail says why it is not known to be sent.
	Detail string
}

// IsEmail is false for a notice to the owner.
func (m Message) IsEmail() bool { return m.Email.To != "" }

// Hold is one reason for which a poll sent nothing.
type Hold struct {
	// EventID is empty if the calendar could not be read.
	EventID, Reason string
	At              time.Time
}

// store is the workflow's three tables.
type store struct{ db *state.DB }

// findProposals returns those that the constant clause selects, as they stand at now.
func findProposals(tx *state.Tx, now time.Time, clause string, args ...any) (found []Proposal, err error) {
	err = tx.Each(func(scan state.Scan) error {
		var p Proposal
		var start, created, expires int64
		err := scan(&p.ID, &p.group, &p.EventID, &p.digest, &p.Title, &p.topic, &p.Recipient, &p.Sender,
			&start, &created, &expires, &p.State)
		p.Start, p.CreatedAt, p.ExpiresAt = time.Unix(0, start), time.Unix(0, created), time.Unix(0, expires)
		if p.isOpen() && !now.Before(p.ExpiresAt) { // check: proposal-expires
			p.State = Expired
		}
		found = append(found, p)
		return err
	}, `SELECT id, group_id, event_id, event_digest, title, topic, recipient, sender,
		starts_at, created_at, expires_at, state FROM late_proposals `+clause+" ORDER BY rowid", args...)
	return found, err
}

func (s store) proposals(now time.Time, clause string, args ...any) (found []Proposal, err error) {
	err = s.db.Read(func(tx *state.Tx) error {
		found, err = findProposals(tx, now, clause, args...)
		return err
	})
	return found, err
}

func (s store) unexpired(now time.Time) ([]Proposal, error) {
	return s.proposals(now, "WHERE expires_at > ?", now.UnixNano())
}

// openProposals returns the pending and the approved proposals that a group has for an event.
func (s store) openProposals(now time.Time, g group.ID, eventID string) ([]Proposal, error) {
	found, err := s.proposals(now, "WHERE group_id = ? AND event_id = ?", g, eventID)
	return slices.DeleteFunc(found, func(p Proposal) bool { return !p.isOpen() }), err
}

// proposal takes a whole id or a short one.
func (s store) proposal(now time.Time, id string) (Proposal, error) {
	found, err := s.proposals(now, "WHERE ? IN (id, substr(id, 1, ?))", id, shortIDLength)
	if err != nil {
		return Proposal{}, err
	}
	if len(found) != 1 {
		return Proposal{}, refusal.InvalidRequest.Errorf("no proposal has that id")
	}
	return found[0], nil
}

func (s store) propose(p Proposal) error {
	return s.db.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("DELETE FROM late_proposals WHERE expires_at < ?", p.CreatedAt.Add(-keepFor).UnixNano())
		if err != nil {
			return err
		}
		_, err = tx.Exec(`INSERT INTO late_proposals
			(id, group_id, event_id, event_digest, title, topic, recipient, sender,
			starts_at, created_at, expires_at, state)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending')`,
			p.ID, p.group, p.EventID, p.digest, p.Title, p.topic, p.Recipient, p.Sender,
			p.Start.UnixNano(), p.CreatedAt.UnixNano(), p.ExpiresAt.UnixNano())
		return err
	})
}

// approve leaves the event with this one approved proposal, since it has room for one email.
func (s store) approve(p Proposal, now time.Time, event audit.Event) error {
	event.Effect = true
	return s.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		// check: newer-yes-replaces-older
		_, err := tx.Exec("UPDATE late_proposals SET state = 'replaced' WHERE event_id = ? AND state = 'approved'",
			p.EventID)
		if err != nil {
			return nil, err
		}
		approved, err := tx.Exec(`UPDATE late_proposals SET state = 'approved'
			WHERE id = ? AND state = 'pending' AND expires_at > ?`, p.ID, now.UnixNano())
		if err == nil && approved == 0 { // check: only-pending-is-approved
			err = refusal.Expired.Errorf("the proposal has ended")
		}
		return []audit.Event{event}, err // check: yes-to-email-logged
	})
}

// end is for anyone but the owner. Only the end of a yes is kept in the log for good.
func (s store) end(p Proposal, how ProposalState, event audit.Event) error {
	event.Effect = p.State == Approved
	return s.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		_, err := tx.Exec("UPDATE late_proposals SET state = ? WHERE id = ? AND state IN ('pending', 'approved')",
			how, p.ID)
		return []audit.Event{event}, err
	})
}

// revoke is end for the owner, and holds even on a full disk.
func (s store) revoke(p Proposal, how ProposalState, event audit.Event) error {
	kind := state.CancelProposal
	if how == Denied {
		kind = state.DenyProposal
	}
	return s.db.Revoke(state.Revocation{Kind: kind, Value: p.ID, Event: event}) // check: no-to-email-stored
}

// messages returns those that the constant clause selects.
func (s store) messages(clause string, args ...any) (found []Message, err error) {
	err = s.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var m Message
			var attempted int64
			err := scan(&m.EventID, &m.Slot, &m.Email.To, &m.Email.From, &m.Email.Subject, &m.Email.Body,
				&m.DelayMinutes, &attempted, &m.State, &m.Receipt, &m.Detail)
			m.AttemptedAt = time.Unix(0, attempted)
			found = append(found, m)
			return err
		}, `SELECT event_id, slot, recipient, sender, subject, body, delay_minutes, attempted_at, state, receipt, detail
			FROM late_messages `+clause, args...)
	})
	return found, err
}

func (s store) messagesFor(eventID string) ([]Message, error) {
	return s.messages("WHERE event_id = ? ORDER BY slot", eventID)
}

func (s store) messagesSince(t time.Time) ([]Message, error) {
	return s.messages("WHERE attempted_at > ? ORDER BY attempted_at", t.UnixNano())
}

// reserve durably uses up m's slot, and leaves m uncertain. It succeeds once for a slot.
func (s store) reserve(m Message, intent audit.Event) error {
	intent.Effect = true
	return s.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		_, err := tx.Exec(`INSERT INTO late_messages
			(event_id, slot, recipient, sender, subject, body, delay_minutes, attempted_at, state, receipt, detail)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'uncertain', '', 'no outcome is stored')`,
			m.EventID, m.Slot, m.Email.To, m.Email.From, m.Email.Subject, m.Email.Body,
			m.DelayMinutes, m.AttemptedAt.UnixNano())
		return []audit.Event{intent}, err // check: message-logged-first
	})
}

var verdicts = map[MessageState]audit.Verdict{Sent: audit.Done, NotSent: audit.Refused, Uncertain: audit.Uncertain}

// settle stores what became of a reserved message.
func (s store) settle(m Message, outcome audit.Event) error {
	outcome.Effect, outcome.Verdict, outcome.Reason = true, verdicts[m.State], m.Detail
	return s.db.Change(func(tx *state.Tx) ([]audit.Event, error) {
		_, err := tx.Exec("UPDATE late_messages SET state = ?, receipt = ?, detail = ? WHERE event_id = ? AND slot = ?",
			m.State, m.Receipt, m.Detail, m.EventID, m.Slot)
		return []audit.Event{outcome}, err
	})
}

// hold changes nothing, and so waits for no disk, while a hold merely goes on.
func (s store) hold(h Hold) error {
	return s.db.Write(func(tx *state.Tx) error {
		if _, err := tx.Exec("DELETE FROM late_holds WHERE held_at < ?", h.At.Add(-keepFor).UnixNano()); err != nil {
			return err
		}
		_, err := tx.Exec(`INSERT INTO late_holds (event_id, reason, held_at) VALUES (?, ?, ?)
			ON CONFLICT DO UPDATE SET held_at = excluded.held_at WHERE held_at < ?`,
			h.EventID, h.Reason, h.At.UnixNano(), h.At.Add(-holdInterval).UnixNano())
		return err
	})
}

// hasHold reports whether h's event was held for the same reason before.
func (s store) hasHold(h Hold) (bool, error) {
	holds, err := s.holdsSince(h.At.Add(-keepFor))
	isSame := func(other Hold) bool { return other.EventID == h.EventID && other.Reason == h.Reason }
	return slices.ContainsFunc(holds, isSame), err
}

func (s store) holdsSince(t time.Time) (found []Hold, err error) {
	err = s.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var h Hold
			var at int64
			err := scan(&h.EventID, &h.Reason, &at)
			h.At = time.Unix(0, at)
			found = append(found, h)
			return err
		}, "SELECT event_id, reason, held_at FROM late_holds WHERE held_at > ? ORDER BY held_at", t.UnixNano())
	})
	return found, err
}
