package notice

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// ErrNoChannel is why Send sent nothing while no channel was connected.
var ErrNoChannel = errors.New("no channel to the owner is connected")

// Outbox holds the notices and the channels that are connected.
type Outbox struct {
	db     *state.DB
	desk   *approval.Desk
	logger *slog.Logger

	mu       sync.Mutex
	channels []*Channel // the first is handed the notices
	// queue has the questions and the notices that Send waits for. They go ahead of
	// posted ones, and are stored only when handed over, since a restart voids them.
	queue []*delivery
	// cards is the whole text of each open question, by its id. It may name a
	// place, so the database gets only its first line.
	cards   map[string]string
	changed chan struct{}
}

// delivery is a notice on its way. The outbox's lock guards it.
type delivery struct {
	Notice
	posted bool
	// over is set once nobody waits for the notice: it was reported on or given
	// up, or its question ended. It is then never queued again.
	over bool
}

func newDelivery(m Message) *delivery {
	m.Text = printable.Text(m.Text)
	return &delivery{Notice: Notice{CreatedAt: time.Now(), Message: m, Outcome: Outcome{State: Waiting}}}
}

// NewOutbox returns the notices in db.
func NewOutbox(db *state.DB, desk *approval.Desk, logger *slog.Logger) *Outbox {
	return &Outbox{db: db, desk: desk, logger: logger, cards: map[string]string{}, changed: make(chan struct{})}
}

// signalChange needs o.mu held.
func (o *Outbox) signalChange() {
	close(o.changed)
	o.changed = make(chan struct{})
}

// Changed is closed at the next change to a notice or a channel.
func (o *Outbox) Changed() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.changed
}

// Channels names the channels that are connected. The first is handed the notices.
func (o *Outbox) Channels() (names []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.channels {
		names = append(names, c.name)
	}
	return names
}

// Connected reports whether any channel is there to take a notice.
func (o *Outbox) Connected() bool { return len(o.Channels()) > 0 }

const lastNoticeText = "\nMore notices like this one may be left out for a while; authority log has everything."

// Post stores a notice for the next channel to take, and does not wait for that.
// It leaves out one past MaxPerHour, and one with the Kind and Ref of a notice
// that is kept. It cuts a long text. Do not call it inside a transaction.
func (o *Outbox) Post(m Message) {
	n := newDelivery(m).Notice
	n.Text = printable.Cut(n.Text, MaxTextBytes-len(lastNoticeText))
	err := o.db.Write(func(tx *state.Tx) error {
		same, err := find(tx, "WHERE kind = ? AND ref = ? AND ref != '' LIMIT 1", m.Kind, m.Ref)
		if err != nil || len(same) > 0 { // check: one-notice-for-a-ref
			return err
		}
		room, err := m.room(tx)
		if err != nil {
			return err
		}
		if room == 1 {
			n.Text += lastNoticeText
		}
		return n.insert(tx)
	})
	if err != nil && refusal.CodeOf(err) != refusal.Busy {
		o.logger.Error("a notice was not stored", "kind", m.Kind, "group", m.Folder, "error", err)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.signalChange()
}

// Send hands a notice to a channel and waits for its report, or until ctx ends.
// An error means that the notice certainly was not sent and never will be.
// Without one, the State is Submitted or Uncertain.
func (o *Outbox) Send(ctx context.Context, m Message) (Outcome, error) {
	d := newDelivery(m)
	if len(d.Text) > MaxTextBytes {
		return Outcome{State: NotSent}, refusal.TooLarge.Errorf("a notice may have %d bytes of text", MaxTextBytes)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, d)
	o.signalChange()
	for {
		isQueued := d.State == Waiting
		switch {
		case isQueued && len(o.channels) == 0: // check: no-channel-reserves-nothing
			o.dequeue(d)
			return Outcome{State: NotSent}, ErrNoChannel
		case isQueued && ctx.Err() != nil:
			o.dequeue(d)
			return Outcome{State: NotSent}, context.Cause(ctx)
		case d.State == NotSent:
			return d.Outcome, errors.New("the notice was not sent: " + d.Detail)
		case d.over || ctx.Err() != nil:
			d.over = true
			return d.Outcome, nil
		}
		changed := o.changed
		o.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		o.mu.Lock()
	}
}

func (o *Outbox) dequeue(d *delivery) {
	o.queue = slices.DeleteFunc(o.queue, func(other *delivery) bool { return other == d })
}
