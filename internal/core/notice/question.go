package notice

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
)

// endedByStop claims no more than is known: a kill can come between an answer and its ending being stored.
const endedByStop = "Closed, because the authority stopped."

// endingDelay lets a request that the owner allowed go first. Storing its
// question's ending and its card's edit would each hold the database for an fsync.
const endingDelay = 100 * time.Millisecond

// editWithin is how long after its ending a question's message can be edited with its whole text.
const editWithin = time.Minute

// EndEarlierQuestions gives an ending to each question that an earlier run of
// the service left open, unless it is back on the desk. Call it before any channel connects.
func (o *Outbox) EndEarlierQuestions() {
	var restored string
	for _, q := range o.desk.Pending() {
		restored += " " + q.ID + " "
	}
	o.warn(o.write(`UPDATE notices SET ending = ?
		WHERE kind = 'question' AND ending = '' AND instr(?, ' ' || ref || ' ') = 0`, endedByStop, restored))
}

// WatchQuestions makes a notice of each question, and records how it ends, until ctx ends.
func (o *Outbox) WatchQuestions(ctx context.Context) {
	var storing sync.WaitGroup
	defer storing.Wait()
	_ = o.desk.Watch(ctx, func(status approval.Status) error {
		o.mu.Lock()
		defer o.mu.Unlock()
		if status.State != approval.Pending {
			if o.endQuestion(status) {
				storing.Go(func() { o.storeEnding(ctx, status) })
			}
			time.AfterFunc(editWithin, func() { o.forgetCard(status.ID) })
		} else {
			card := questionDelivery(status.Question)
			o.cards[status.ID] = card.Text
			if !status.IsLasting() || !o.wasSubmitted(status.ID) {
				o.queue = append(o.queue, card)
			}
		}
		o.signalChange()
		return nil
	})
}

func (o *Outbox) forgetCard(question string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.cards, question)
}

// wasSubmitted reports whether a question already has a message, whose buttons still work.
func (o *Outbox) wasSubmitted(question string) bool {
	notices, _ := o.read("WHERE kind = 'question' AND ref = ? AND state = 'submitted'", question)
	return len(notices) > 0
}

func questionDelivery(q *approval.Question) *delivery {
	heading := fmt.Sprintf("%s asks: %s\n\n", q.Group.Folder, note(q.Summary))
	footing := fmt.Sprintf("\nRequest %s, until %s", q.ID, q.ExpiresAt.Local().Format("15:04:05 MST"))
	text := heading + q.Text() + "\n" + q.AlwaysText() + footing
	if q.IsLasting() { // its own lines say when it expires
		footing = "\nRequest " + q.ID
		text = heading + q.Text() + footing
	}
	whole := len(printable.Text(text)) <= MaxTextBytes // check: question-shown-whole
	if !whole {
		text = heading + "It is too long to show here. Read it and answer with: authority approvals" + footing
	}
	d := newDelivery(Message{Kind: Question, Folder: q.Group.Folder, Ref: q.ID, Text: text})
	d.Approvable, d.Lasting = whole, q.IsLasting()
	return d
}

// endQuestion reports whether the question may have a stored notice. It needs o.mu held.
func (o *Outbox) endQuestion(status approval.Status) (mayBeStored bool) {
	isIt := func(d *delivery) bool { return d != nil && d.Kind == Question && d.Ref == status.ID }
	if i := slices.IndexFunc(o.queue, isIt); i >= 0 {
		o.queue = slices.Delete(o.queue, i, i+1)
		if !status.IsLasting() { // which may have a notice from before a restart
			return false
		}
	}
	for _, c := range o.channels {
		if isIt(c.held) {
			c.held.over = true
		}
	}
	return true
}

func (o *Outbox) storeEnding(ctx context.Context, status approval.Status) {
	ending := time.Now().Format("15:04:05 MST: ") + status.Ending()
	if status.State == approval.Once || status.State == approval.Always {
		select {
		case <-time.After(endingDelay):
		case <-ctx.Done():
		}
	}
	o.warn(o.write("UPDATE notices SET ending = ? WHERE kind = 'question' AND ref = ?", note(ending), status.ID))
	o.mu.Lock()
	defer o.mu.Unlock()
	o.signalChange()
}

func (o *Outbox) warn(err error) {
	if err != nil {
		o.logger.Warn("how a question ended was not stored with its notice", "error", err)
	}
}

// Asked returns the notice of a question, if the channel submitted it as that message.
func (o *Outbox) Asked(question, channel, messageID string) (n Notice, found bool, err error) {
	// check: press-bound-to-message
	notices, err := o.read("WHERE kind = 'question' AND ref = ? AND channel = ? AND message_id = ?",
		question, channel, messageID)
	if err != nil || len(notices) == 0 {
		return Notice{}, false, err
	}
	return notices[0], true, nil
}

// ToEdit returns the ended questions whose message in the channel does not show that yet.
func (o *Outbox) ToEdit(channel string) ([]Notice, error) {
	ended, err := o.read(`INDEXED BY notices_to_edit
		WHERE ending != '' AND edited = 0 AND channel = ? AND state = 'submitted' ORDER BY id`, channel)
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, n := range ended {
		ended[i].Text = cmp.Or(o.cards[n.Ref], n.Text)
	}
	return ended, err
}

// Edited takes a notice off ToEdit.
func (o *Outbox) Edited(id int64) error {
	return o.write("UPDATE notices SET edited = 1 WHERE id = ?", id)
}
