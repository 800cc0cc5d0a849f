package notice

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// ReportTimeout is how long a channel's next notice waits for its report on the last.
	ReportTimeout = time.Minute
	// retryDelay follows a failure to store a hand-over.
	retryDelay = 5 * time.Second
)

// Channel is a connected way to the owner. It holds one notice at a time, so a
// channel that dies leaves at most one uncertain.
type Channel struct {
	outbox *Outbox
	name   string
	leave  func()

	// The outbox's lock guards these two.
	held     *delivery
	handedAt time.Time
}

// Connect adds a channel. Notices go to one that can also take the owner's
// answers, or else to the one that has been connected longest.
func (o *Outbox) Connect(name string, takesAnswers bool) *Channel {
	c := &Channel{outbox: o, name: note(name), leave: o.desk.Attend()}
	o.mu.Lock()
	defer o.mu.Unlock()
	place := len(o.channels)
	if takesAnswers {
		place = 0
	}
	o.channels = slices.Insert(o.channels, place, c)
	o.signalChange()
	return c
}

func note(text string) string { return printable.Cut(printable.Line(text), maxNoteBytes) }

// Close disconnects the channel. A notice that it has not reported on stays uncertain.
func (c *Channel) Close() {
	o := c.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.channels = slices.DeleteFunc(o.channels, func(other *Channel) bool { return other == c })
	c.release()
	c.leave()
}

// release needs the outbox's lock held.
func (c *Channel) release() {
	if c.held != nil {
		c.held.over, c.held = true, nil
	}
	c.outbox.signalChange()
}

// Next waits for a notice, which is durably uncertain when it returns. Follow it
// with Report or GiveBack. It fails only if ctx ends.
func (c *Channel) Next(ctx context.Context) (Notice, error) {
	for failing := false; ctx.Err() == nil; {
		changed := c.outbox.Changed()
		n, wait, err := c.take()
		if n != nil {
			return *n, nil
		}
		if err != nil {
			if !failing {
				c.outbox.logger.Error("notices cannot be handed over", "error", err)
			}
			wait = retryDelay
		}
		failing = err != nil
		var again <-chan time.Time
		if wait > 0 {
			again = time.After(wait)
		}
		select {
		case <-changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return Notice{}, ctx.Err()
}

// take hands the channel its next notice, if it is due one. If wait is set, it
// may be due one after that long.
func (c *Channel) take() (n *Notice, wait time.Duration, err error) {
	o := c.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if c.held != nil {
		if wait := ReportTimeout - time.Since(c.handedAt); wait > 0 {
			return nil, wait, nil
		}
		c.release()
	}
	if o.channels[0] != c { // check: one-channel-takes-notices
		return nil, 0, nil
	}
	d, err := o.first()
	if d == nil {
		return nil, 0, err
	}
	handed := d.Notice
	handed.State, handed.Channel = Uncertain, c.name
	// check: uncertain-before-hand-over
	err = o.db.Write(func(tx *state.Tx) error { return handed.storeHandOver(tx, d.posted) })
	if err != nil && (d.posted || d.Kind == Question) {
		return nil, 0, err
	}
	o.dequeue(d)
	o.signalChange()
	if err != nil {
		d.Outcome = Outcome{State: NotSent, Detail: err.Error()}
		return nil, 0, nil
	}
	d.Notice, c.held, c.handedAt = handed, d, time.Now()
	return &handed, 0, nil
}

// first returns the notice that goes next, or nil.
func (o *Outbox) first() (*delivery, error) {
	if len(o.queue) > 0 {
		return o.queue[0], nil
	}
	posted, err := o.read("WHERE state = 'waiting' AND created_at >= ? ORDER BY created_at LIMIT 1", waitCutoff())
	if err != nil || len(posted) == 0 {
		return nil, err
	}
	return &delivery{Notice: posted[0], posted: true}, nil
}

func (n *Notice) storeHandOver(tx *state.Tx, posted bool) error {
	if posted {
		_, err := tx.Exec("UPDATE notices SET state = 'uncertain', channel = ? WHERE id = ?", n.Channel, n.ID)
		return err
	}
	stored := *n
	if n.Kind == Question {
		stored.Text, _, _ = strings.Cut(n.Text, "\n") // check: question-details-not-stored
	} else if _, err := n.room(tx); err != nil {
		return err
	}
	err := stored.insert(tx)
	n.ID = stored.ID
	return err
}

// GiveBack returns the notice that the channel holds, which certainly did not
// leave this machine or was refused for now, so that it can be handed over again.
func (c *Channel) GiveBack() error {
	o := c.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	d := c.held
	if d == nil { // a plugin has reported on it meanwhile
		return nil
	}
	statement := "DELETE FROM notices WHERE id = ?"
	if d.posted {
		statement = "UPDATE notices SET state = 'waiting', channel = '' WHERE id = ?"
	}
	err := o.write(statement, d.ID)
	if err == nil && !d.posted && !d.over {
		d.State, c.held = Waiting, nil
		o.queue = slices.Insert(o.queue, 0, d)
	}
	c.release()
	return err
}

// Report records what became of a notice that was handed over, and lets its
// channel take the next. Only an uncertain notice changes, so it is safe to repeat.
func (o *Outbox) Report(id int64, outcome Outcome) error {
	outcome.MessageID, outcome.Detail = note(outcome.MessageID), note(outcome.Detail)
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.channels {
		if c.held != nil && c.held.ID == id {
			c.held.Outcome = outcome
			c.release()
		}
	}
	return o.db.Write(func(tx *state.Tx) error {
		found, err := find(tx, "WHERE id = ? AND state != 'waiting'", id)
		if err != nil {
			return err
		}
		if len(found) == 0 {
			return refusal.InvalidRequest.Errorf("no notice %d was handed to a channel", id)
		}
		_, err = tx.Exec(
			"UPDATE notices SET state = ?, message_id = ?, detail = ? WHERE id = ? AND state = 'uncertain'",
			outcome.State, outcome.MessageID, outcome.Detail, id)
		return err
	})
}
