package approval

import (
	"fmt"
	"slices"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Keeper stores a lasting question: one that no request waits for, that outlives
// a restart, and that has no answer Always.
type Keeper struct {
	// Verify is called before a yes, and may wait for a few seconds. If it fails, the yes does not count.
	Verify func() error
	// Store makes the answer, Once or Denied, and its record durable. It must not call the desk.
	Store func(answer State, record audit.Event) error
	// Granted says what a yes has allowed.
	Granted string
}

// IsLasting reports whether the question has a Keeper.
func (q *Question) IsLasting() bool { return q.Keeper != nil }

// Post puts a new lasting question on the desk, once store has made it durable.
// store must not call the desk.
func (d *Desk) Post(q *Question, store func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropOld()
	if err := d.checkRoom(q.Group); err != nil { // check: lasting-question-limit
		return err
	}
	if err := d.log.Record(q.event("ask", audit.Asked)); err != nil {
		return err
	}
	if err := store(); err != nil {
		return err
	}
	d.add(q)
	return nil
}

// Reopen puts back a lasting question that was open when the service last stopped.
func (d *Desk) Reopen(q *Question) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.add(q)
}

// Retract takes a lasting question off the desk, if it is there. The owner is told the reason.
func (d *Desk) Retract(id, reason string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if t := d.find(id); t != nil {
		t.Reason = reason
		d.endUnanswered(t, Withdrawn, nil)
	}
}

func (d *Desk) find(id string) *ticket {
	if i := slices.IndexFunc(d.pending, func(t *ticket) bool { return t.ID == id }); i >= 0 {
		return d.pending[i]
	}
	return nil
}

// verifyLasting does not hold the desk's lock while the keeper works.
func (d *Desk) verifyLasting(id string, answer State) error {
	d.mu.Lock()
	t := d.find(id)
	d.mu.Unlock()
	switch {
	case t == nil || !t.IsLasting() || answer == Denied:
		return nil
	case answer == Always: // check: lasting-question-has-no-always
		return refusal.InvalidRequest.Errorf("request %s can be approved or denied, but not for always", id)
	}
	return t.Keeper.Verify() // check: lasting-yes-is-verified
}

// answerLasting leaves the question open if its answer cannot be stored.
func (d *Desk) answerLasting(t *ticket, answer State, via string, record audit.Event) (Status, error) {
	if err := t.Keeper.Store(answer, record); err != nil { // check: lasting-answer-stored-first
		return Status{}, fmt.Errorf("the answer was not stored: %w", err)
	}
	t.Via = via
	d.end(t, answer, nil)
	return t.Status, nil
}
