// Package notice carries messages to the owner. Each is handed to one channel at
// most once: it is stored as uncertain before the channel sees it, and becomes
// submitted only on the channel's report.
//
// A power calls Post, a workflow Connected and Send, and a channel Connect.
package notice

import (
	"time"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// MaxTextBytes leaves room for a question's ending in a Telegram message.
	MaxTextBytes = 3400
	// MaxPerHour is how many notices of one kind about one group may be made in an
	// hour, and how many may wait. The approval desk bounds questions instead.
	MaxPerHour = 10
	// MaxWait is how long a posted notice waits for a channel.
	MaxWait = 24 * time.Hour
	// MaxKept is how many notices of one kind about one group are kept.
	MaxKept = 50
	// KeepFor is how long a notice is kept.
	KeepFor = 30 * 24 * time.Hour
	// maxNoteBytes bounds a message id, a channel's name, a detail and an ending.
	maxNoteBytes = 500
)

// Kind is what a notice is about. A workflow defines its own.
type Kind string

// The authority's own kinds.
const (
	Question         Kind = "question"
	UncertainControl Kind = "uncertain_control"
	FailedTask       Kind = "failed_task"
	LapsedRule       Kind = "lapsed_rule"
)

// State is how far a notice has come.
type State string

// The states.
const (
	Waiting   State = "waiting"   // for a channel
	Uncertain State = "uncertain" // a channel has it, and has not reported it sent
	Submitted State = "submitted"
	NotSent   State = "not_sent" // it certainly was not sent, and never will be
)

// Message is what a notice says.
type Message struct {
	Kind Kind
	// Folder is the group that it is about, if there is one.
	Folder string
	// Ref names the question, control, dispatch or rule that it is about, if any.
	Ref string
	// Text is plain. Quote in it whatever an agent or a stranger wrote.
	Text string
}

// Outcome is what became of a notice.
type Outcome struct {
	State State
	// MessageID is the channel's own name for a notice that it submitted.
	MessageID string
	// Detail says why a notice was not submitted.
	Detail string
}

// Notice is a message with its record.
type Notice struct {
	ID        int64
	CreatedAt time.Time
	Message
	Outcome
	// Channel names the channel that it was handed to.
	Channel string
	// Approvable is set for a question that Text shows whole.
	Approvable bool
	// Lasting is set, as it is handed over, for a question that has no answer Always.
	Lasting bool
	// Ending says how a question ended, once it has.
	Ending string
}

// waitCutoff is when the oldest notice that may still wait was made.
func waitCutoff() int64 { return time.Now().Add(-MaxWait).UnixNano() }

// find returns the notices that the constant clause selects.
func find(tx *state.Tx, clause string, args ...any) (notices []Notice, err error) {
	err = tx.Each(func(scan state.Scan) error {
		var n Notice
		var createdAt int64
		err := scan(&n.ID, &createdAt, &n.Kind, &n.Folder, &n.Ref, &n.Text, &n.Approvable,
			&n.State, &n.Channel, &n.MessageID, &n.Detail, &n.Ending)
		n.CreatedAt = time.Unix(0, createdAt)
		if n.State == Waiting && createdAt < waitCutoff() {
			n.Outcome = Outcome{State: NotSent, Detail: "no channel took it within a day"}
		}
		notices = append(notices, n)
		return err
	}, `SELECT id, created_at, kind, folder, ref, text, approvable, state, channel, message_id, detail, ending
		FROM notices `+clause, args...)
	return notices, err
}

// insert stores n and sets its ID. To make room it drops only notices of the
// same kind about the same group, and those older than KeepFor.
func (n *Notice) insert(tx *state.Tx) (err error) {
	n.ID, _, err = state.Value[int64](tx, `INSERT INTO notices
		(created_at, kind, folder, ref, text, approvable, state, channel, message_id)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, '') RETURNING id`,
		n.CreatedAt.UnixNano(), n.Kind, n.Folder, n.Ref, n.Text, n.Approvable, n.State, n.Channel)
	if err != nil {
		return err
	}
	// A question that is still open keeps its notice, which a press is checked against.
	_, err = tx.Exec(`DELETE FROM notices WHERE (kind != 'question' OR ending != '') AND id IN
		(SELECT id FROM notices WHERE folder = ? AND kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`,
		n.Folder, n.Kind, MaxKept)
	if err != nil {
		return err
	}
	_, err = tx.Exec(`DELETE FROM notices
		WHERE state IN ('waiting', 'uncertain', 'submitted', 'not_sent') AND created_at < ?`,
		time.Now().Add(-KeepFor).UnixNano())
	return err
}

// room returns how many more notices like m may be made now. It refuses if none may.
func (m Message) room(tx *state.Tx) (int, error) {
	recent, _, err := state.Value[int](tx, `SELECT count(*) FROM notices
		WHERE folder = ? AND kind = ? AND (created_at > ? OR state = 'waiting' AND created_at >= ?)`,
		m.Folder, m.Kind, time.Now().Add(-time.Hour).UnixNano(), waitCutoff())
	if err == nil && recent >= MaxPerHour { // check: notice-limit
		err = refusal.Busy.Errorf("%d notices of the kind %s are recent or waiting, which is the limit", recent, m.Kind)
	}
	return MaxPerHour - recent, err
}

func (o *Outbox) read(clause string, args ...any) (notices []Notice, err error) {
	err = o.db.Read(func(tx *state.Tx) error {
		notices, err = find(tx, clause, args...)
		return err
	})
	return notices, err
}

func (o *Outbox) write(statement string, args ...any) error {
	return o.db.Write(func(tx *state.Tx) error {
		_, err := tx.Exec(statement, args...)
		return err
	})
}

// All returns the notices that are kept, oldest first.
func (o *Outbox) All() ([]Notice, error) { return o.read("ORDER BY id") }

// CountRecent counts the notices of the last day that are in a state.
func (o *Outbox) CountRecent(in State) (count int, err error) {
	err = o.db.Read(func(tx *state.Tx) error {
		const query = "SELECT count(*) FROM notices WHERE state = ? AND created_at >= ?"
		count, _, err = state.Value[int](tx, query, in, waitCutoff())
		return err
	})
	return count, err
}
