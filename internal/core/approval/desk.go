package approval

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// MaxPending is how many questions one group may have waiting.
	MaxPending = 8
	// MaxUnapproved is how many of a group's questions in an hour may go without a
	// yes. An agent could otherwise ask and withdraw until the phone is useless.
	MaxUnapproved = 30
	// LateYesLife is how long a yes that came too late waits for its request.
	LateYesLife = 2 * time.Minute
	// idLength gives 50 random bits, so an old id never names a new question.
	idLength = 10
)

// Desk holds the questions that wait for the owner. They live in memory, so a
// restart answers none of them. Only a Keeper can put one back.
type Desk struct {
	log        *audit.Log
	rules      *Rules
	ttl        time.Duration
	attendants atomic.Int32

	mu        sync.Mutex
	pending   []*ticket // oldest first
	lateYeses []*ticket // those that no request has used
	asked     []*ticket // in the last hour, and given no yes
	changed   chan struct{}
}

// ticket is a question on the desk. The desk's lock guards it.
type ticket struct {
	Status
	// waiters each get one verdict, unless they leave first. The oldest is first.
	waiters []chan error
	expiry  *time.Timer
	endedAt time.Time
}

func (t *ticket) matches(q *Question) bool {
	// check: yes-bound-to-request, yes-bound-to-group
	return q.Key != "" && t.Key == q.Key && t.Group.ID == q.Group.ID
}

// NewDesk returns a desk whose questions wait for ttl.
func NewDesk(log *audit.Log, rules *Rules, ttl time.Duration) *Desk {
	return &Desk{log: log, rules: rules, ttl: ttl, changed: make(chan struct{})}
}

// Asker is the request that puts a question.
type Asker struct {
	// Check is called once the question can be withdrawn and before anyone sees it. It must not wait.
	Check func() error
	// OnWaiting is called when the question is before the owner.
	OnWaiting func()
	// GiveUp, if set, ends the wait with refusal.ApprovalPending, and leaves the question open.
	GiveUp <-chan time.Time
}

// Ask puts q to the owner, and returns the id of the question that decided it.
// The error is nil if they allow the request. If ctx ends and no equal request
// waits, the question is withdrawn.
func (d *Desk) Ask(ctx context.Context, q *Question, asker Asker) (id string, err error) {
	verdict := make(chan error, 1)
	t, err := d.join(q, verdict, asker.Check)
	if err != nil {
		return "", err
	}
	if len(verdict) == 0 {
		asker.OnWaiting()
	}
	select {
	case err := <-verdict:
		return t.ID, err
	case <-asker.GiveUp:
		d.leave(t, verdict, false, refusal.ApprovalPending.Errorf("the owner has not answered question %s yet", t.ID))
	case <-ctx.Done():
		d.leave(t, verdict, true, context.Cause(ctx))
	}
	return t.ID, <-verdict
}

// join has verdict filled from a late yes, an equal open question, or a new one.
func (d *Desk) join(q *Question, verdict chan error, check func() error) (*ticket, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := check(); err != nil { // check: recheck-before-question
		return nil, err
	}
	d.dropOld()
	matches := func(t *ticket) bool { return t.matches(q) }
	if i := slices.IndexFunc(d.lateYeses, matches); i >= 0 {
		approved := d.lateYeses[i]
		d.lateYeses = slices.Delete(d.lateYeses, i, i+1) // check: late-yes-used-once
		verdict <- nil
		return approved, nil
	}
	if i := slices.IndexFunc(d.pending, matches); i >= 0 {
		d.pending[i].waiters = append(d.pending[i].waiters, verdict)
		return d.pending[i], nil
	}
	if err := d.checkRoom(q.Group); err != nil {
		return nil, err
	}
	q.ID, q.AskedAt = strings.ToLower(rand.Text()[:idLength]), time.Now()
	q.ExpiresAt = q.AskedAt.Add(d.ttl)
	if err := d.log.Record(q.event("ask", audit.Asked)); err != nil {
		return nil, err
	}
	return d.add(q, verdict), nil
}

func (d *Desk) add(q *Question, waiters ...chan error) *ticket {
	t := &ticket{Status: Status{Question: q, State: Pending}, waiters: waiters}
	t.expiry = time.AfterFunc(time.Until(q.ExpiresAt), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dropOld()
	})
	d.pending, d.asked = append(d.pending, t), append(d.asked, t)
	d.signalChange()
	return t
}

// leave gives a waiter the verdict err, unless it has just been given another.
func (d *Desk) leave(t *ticket, verdict chan error, withdraw bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	i := slices.Index(t.waiters, verdict)
	if i < 0 {
		return
	}
	t.waiters = slices.Delete(t.waiters, i, i+1)
	verdict <- err
	if withdraw && len(t.waiters) == 0 {
		d.endUnanswered(t, Withdrawn, err)
	}
}

// olderThan goes by both clocks: only the wall clock runs while the machine
// sleeps, and only the monotonic one cannot be set back.
func olderThan(t time.Time, age time.Duration) bool {
	return max(time.Since(t), time.Since(t.Round(0))) >= age
}

func (d *Desk) dropOld() {
	for _, t := range slices.Clone(d.pending) {
		if olderThan(t.ExpiresAt, 0) {
			d.endUnanswered(t, Expired, refusal.ApprovalExpired.Errorf("the owner did not answer within %v", d.ttl))
		}
	}
	// check: late-yes-expires
	d.lateYeses = slices.DeleteFunc(d.lateYeses, func(t *ticket) bool { return olderThan(t.endedAt, LateYesLife) })
	d.asked = slices.DeleteFunc(d.asked, func(t *ticket) bool {
		return t.State == Once || t.State == Always || olderThan(t.AskedAt, time.Hour)
	})
}

// CheckRoom refuses if the group may not ask another question now.
func (d *Desk) CheckRoom(g *group.Group) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropOld()
	return d.checkRoom(g)
}

func (d *Desk) checkRoom(g *group.Group) error {
	count := func(tickets []*ticket) int {
		return len(slices.DeleteFunc(slices.Clone(tickets), func(t *ticket) bool { return t.Group.ID != g.ID }))
	}
	if count(d.pending) >= MaxPending { // check: pending-question-limit
		return refusal.Busy.Errorf("the group already has %d requests waiting for the owner", MaxPending)
	}
	if count(d.asked) >= MaxUnapproved { // check: fruitless-question-limit
		// Not Busy, which invites the bridge and the agent to try again at once.
		return refusal.Denied.Errorf("%d of the group's questions in the last hour got no yes, which is the limit",
			MaxUnapproved)
	}
	return nil
}

// Answer gives the owner's answer to the one question with that id, and returns
// once it is durably recorded. Of several answers, only the first counts. via
// names the channel, and who answered there.
func (d *Desk) Answer(id string, answer State, via string) (Status, error) {
	return d.AnswerIf(func() error { return nil }, id, answer, via)
}

// AnswerIf is Answer from someone who can lose the right to answer. The answer counts
// only if mayAnswer succeeds, which is called after every wait and must not wait itself.
func (d *Desk) AnswerIf(mayAnswer func() error, id string, answer State, via string) (Status, error) {
	if !slices.Contains([]State{Once, Always, Denied}, answer) {
		return Status{}, refusal.InvalidRequest.Errorf("the answer must be once, always or denied")
	}
	if err := d.verifyLasting(id, answer); err != nil {
		return Status{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := mayAnswer(); err != nil { // check: answerer-rechecked
		return Status{}, err
	}
	d.dropOld() // check: no-answer-after-deadline
	t := d.find(id)
	if t == nil {
		return Status{}, refusal.InvalidRequest.Errorf(
			"no approval %q is pending; it was answered, expired or withdrawn", id)
	}
	event := t.event("answer", audit.Done)
	event.By, event.Via, event.Reason = audit.ByOwner, via, string(answer)
	if t.IsLasting() {
		return d.answerLasting(t, answer, via, event)
	}
	err := d.log.Intend(event) // check: answer-logged
	if err == nil && answer == Always {
		_, err = d.rules.Add(via, t.Always)
	}
	if err != nil && answer != Denied { // check: yes-stored-before-it-counts
		// Whatever became of the rule, the request is known not to have been carried out.
		d.endUnanswered(t, Withdrawn, refusal.Storage.Errorf("the owner's yes could not be stored: %w", err))
		return Status{}, fmt.Errorf("nothing ran, because the answer could not be stored: %w", err)
	}

	t.Via, t.Late = via, len(t.waiters) == 0
	var verdict error
	switch {
	case answer == Denied:
		verdict = refusal.ApprovalDenied.Errorf("the owner denied it")
	case answer == Once && t.Late:
		d.lateYeses = append(d.lateYeses, t)
	case answer == Once:
		t.waiters[0] <- nil
		t.waiters = t.waiters[1:]
		// check: once-allows-one-waiter
		verdict = refusal.ApprovalDenied.Errorf("the owner allowed it once, and an equal request came first")
	}
	d.end(t, answer, verdict)
	return t.Status, nil
}

// Withdraw ends the group's questions, refusing each with cause, and voids its late yeses.
func (d *Desk) Withdraw(id group.ID, cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range slices.Clone(d.pending) {
		if t.Group.ID == id {
			d.endUnanswered(t, Withdrawn, cause)
		}
	}
	// check: withdrawal-voids-late-yes
	d.lateYeses = slices.DeleteFunc(d.lateYeses, func(t *ticket) bool { return t.Group.ID == id })
}

// VoidLateYeses takes back every late yes that has not been used.
func (d *Desk) VoidLateYeses() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lateYeses = nil
}

func (d *Desk) endUnanswered(t *ticket, state State, verdict error) {
	if len(t.waiters) == 0 { // otherwise each waiter's own record tells of it
		event := t.event("ask", audit.Refused)
		event.Reason = "the question is " + string(state)
		_ = d.log.Record(event)
	}
	d.end(t, state, verdict)
}

// end is the only way off the desk, so each question is decided once.
func (d *Desk) end(t *ticket, state State, verdict error) {
	for _, waiter := range t.waiters {
		waiter <- verdict
	}
	t.expiry.Stop()
	t.State, t.waiters, t.endedAt = state, nil, time.Now()
	d.pending = slices.DeleteFunc(d.pending, func(other *ticket) bool { return other == t })
	d.signalChange()
}
