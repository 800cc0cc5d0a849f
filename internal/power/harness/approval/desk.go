package approval

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxPending is how many questions one group may have waiting.
const MaxPending = 8

// idLength gives 50 random bits, so an old id never names a new question.
const idLength = 10

// Desk holds the questions that wait for the owner. They live in memory only,
// so a restart answers none of them.
type Desk struct {
	log   *audit.Log
	rules *Rules
	ttl   time.Duration

	mu      sync.Mutex
	pending []*ticket // oldest first
	changed chan struct{}
}

type ticket struct {
	*Question
	state   State      // guarded by the desk
	verdict chan error // gets one value, from whoever took the ticket
}

// NewDesk returns a desk whose questions wait for ttl.
func NewDesk(log *audit.Log, rules *Rules, ttl time.Duration) *Desk {
	return &Desk{log: log, rules: rules, ttl: ttl, changed: make(chan struct{})}
}

// Ask puts the question to the owner, and returns nil if they allow the run.
// Once the question can be withdrawn, and before anyone sees it, it calls
// recheck, which must not wait.
func (d *Desk) Ask(ctx context.Context, q *Question, recheck func() error) error {
	q.ID, q.AskedAt = strings.ToLower(rand.Text()[:idLength]), time.Now()
	q.ExpiresAt = q.AskedAt.Add(d.ttl)
	t := &ticket{Question: q, state: Pending, verdict: make(chan error, 1)}
	if err := d.post(t, recheck); err != nil {
		q.ID = ""
		return err
	}
	deadline := time.NewTimer(d.ttl)
	defer deadline.Stop()
	select {
	case err := <-t.verdict:
		return err
	case <-deadline.C:
		d.end(func(other *ticket) bool { return other == t }, Expired, d.expired())
	case <-ctx.Done():
		d.end(func(other *ticket) bool { return other == t }, Withdrawn, ctx.Err())
	}
	return <-t.verdict
}

func (d *Desk) expired() error {
	return refusal.ApprovalExpired.Errorf("the owner did not answer within %v", d.ttl)
}

func (d *Desk) post(t *ticket, recheck func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := recheck(); err != nil {
		return err
	}
	if err := d.roomFor(t.Group); err != nil {
		return err
	}
	if err := d.log.Record(t.event("ask", audit.Asked)); err != nil {
		return err
	}
	d.pending = append(d.pending, t)
	d.announce()
	return nil
}

// RoomFor refuses if the group already has as many questions waiting as it may.
func (d *Desk) RoomFor(g *group.Group) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.roomFor(g)
}

func (d *Desk) roomFor(g *group.Group) error {
	waiting := 0
	for _, t := range d.pending {
		if t.Group.ID == g.ID {
			waiting++
		}
	}
	if waiting >= MaxPending {
		return refusal.Busy.Errorf("the group already has %d requests waiting for the owner", MaxPending)
	}
	return nil
}

func (q *Question) event(action string, verdict audit.Verdict) audit.Event {
	return audit.Event{
		Kind: audit.KindHarness, Action: action, Verdict: verdict, Group: q.Group.Folder, JID: q.Group.JID, Request: q.RequestID,
		Subject: q.Entry.Name, Ref: q.ID, Args: slices.Concat(q.GlobalFlags, []string{q.Subcommand}, q.Args),
	}
}

// Answer gives the owner's answer to the one question with that id. Of several
// answers, only the first counts.
func (d *Desk) Answer(id string, answer State) (*Question, error) {
	if !slices.Contains([]State{Once, Always, Denied}, answer) {
		return nil, refusal.InvalidRequest.Errorf("the answer must be once, always or denied")
	}
	// A timer does not run while the machine sleeps; the wall clock does.
	now := time.Now().Round(0)
	d.end(func(t *ticket) bool { return !now.Before(t.ExpiresAt) }, Expired, d.expired())
	taken := d.take(func(t *ticket) bool { return t.ID == id }, answer)
	if len(taken) == 0 {
		return nil, refusal.InvalidRequest.Errorf("no approval %q is pending; it was answered, expired or withdrawn", id)
	}
	t := taken[0]
	var err error
	switch answer {
	case Denied:
		t.verdict <- refusal.ApprovalDenied.Errorf("the owner denied it")
		return t.Question, nil
	case Always:
		err = d.rules.grant(t.Question)
	}
	if err != nil {
		// Whatever became of the rule, the run is known not to have started.
		t.verdict <- refusal.Storage.Errorf("the standing rule could not be stored: %w", err)
		return nil, fmt.Errorf("nothing ran, because the rule could not be stored: %w", err)
	}
	t.verdict <- nil
	return t.Question, nil
}

// Withdraw ends the group's questions, refusing each with cause.
func (d *Desk) Withdraw(id group.ID, cause error) {
	d.end(func(t *ticket) bool { return t.Group.ID == id }, Withdrawn, cause)
}

func (d *Desk) end(selected func(*ticket) bool, state State, verdict error) {
	for _, t := range d.take(selected, state) {
		t.verdict <- verdict
	}
}

// take is the only way off the desk, so each ticket is decided once.
func (d *Desk) take(selected func(*ticket) bool, state State) (taken []*ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending = slices.DeleteFunc(d.pending, func(t *ticket) bool {
		if selected(t) {
			t.state, taken = state, append(taken, t)
		}
		return t.state != Pending
	})
	if len(taken) > 0 {
		d.announce()
	}
	return taken
}

func (d *Desk) announce() {
	close(d.changed)
	d.changed = make(chan struct{})
}

// Pending returns the waiting questions, oldest first.
func (d *Desk) Pending() []*Question {
	d.mu.Lock()
	defer d.mu.Unlock()
	questions := make([]*Question, len(d.pending))
	for i, t := range d.pending {
		questions[i] = t.Question
	}
	return questions
}

// Watch tells of each pending question, then of each that arrives, and of how
// each of those ends. A slow watcher holds nothing up: it just never hears of a
// question that came and went meanwhile.
func (d *Desk) Watch(ctx context.Context, tell func(*Question, State) error) error {
	for told := []*ticket(nil); ; {
		var news []ticket
		d.mu.Lock()
		for _, t := range told {
			if t.state != Pending {
				news = append(news, *t)
			}
		}
		for _, t := range d.pending {
			if !slices.Contains(told, t) {
				news = append(news, *t)
			}
		}
		changed := d.changed
		told = slices.Clone(d.pending)
		d.mu.Unlock()

		for _, t := range news {
			if err := tell(t.Question, t.state); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
