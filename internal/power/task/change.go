package task

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxChanges bounds the requests of one call to Change.
const MaxChanges = 256

// Request is an operation, and who asked for it when.
type Request struct {
	gate.Request
	Operation
	// Undated says that WrittenAt is only the time of arrival. No agent can set it.
	Undated bool
}

// Answer is what became of a Request.
type Answer struct {
	// Refusal is empty unless the request was refused. LookedUp is as in refusal.Error.
	Refusal  refusal.Code
	LookedUp bool
	TaskID   string
	// NextRun is empty if the task will not be due again.
	NextRun string
	// Outcome and ObservedAt are a cancellation's receipt.
	Outcome    Outcome
	ObservedAt time.Time
}

// Outcome is how a cancellation ended.
type Outcome string

// The outcomes. Only Uncertain leaves open whether the task was removed.
const (
	Removed   Outcome = "cancelled"
	Absent    Outcome = "absent"
	Denied    Outcome = "denied"
	Failed    Outcome = "failed"
	Uncertain Outcome = "uncertain"
)

// outcomes has the refusals that a cancellation reports in a receipt.
var outcomes = map[refusal.Code]Outcome{
	refusal.TaskNotFound: Absent, refusal.Denied: Denied, refusal.Storage: Failed, refusal.Uncertain: Uncertain,
}

// change is one request on its way through the gate. It implements gate.Change.
type change struct {
	call    *gate.Call
	op      Operation
	undated bool
	binding []byte
	batch   *batch
	answer  *Answer
}

// Change applies the requests in order, each at most once and all in one commit.
// It returns when their effects are durable and in the snapshots.
func (s *Scheduler) Change(requests ...Request) ([]Answer, error) {
	if len(requests) > MaxChanges {
		err := refusal.TooLarge.Errorf("the call has more than %d changes, which is the limit", MaxChanges)
		return nil, s.core.Log.Refuse(audit.Event{Kind: audit.KindTask, Action: "change"}, err)
	}
	answers := make([]Answer, len(requests))
	var valid []*change
	for i, r := range requests {
		c := &change{op: r.Operation, undated: r.Undated, answer: &answers[i]}
		c.call = s.gate.Begin(r.Request, string(r.Verb))
		c.call.Event.Subject = r.TaskID
		if err := s.validate(c); err != nil {
			c.refuse(err)
			c.call.Record(err)
		} else {
			valid = append(valid, c)
		}
	}
	if len(valid) > 0 {
		s.decideAll(valid)
	}
	return answers, nil
}

var errRequestID = refusal.InvalidRequest.Errorf("a request id is 1 to 128 letters, digits, _ or -")

// validate refuses a request whose id cannot be looked up, and binds any other.
func (s *Scheduler) validate(c *change) (err error) {
	switch {
	case s.gate.CheckOn() != nil:
		return s.gate.CheckOn()
	case !slices.Contains([]Verb{Schedule, Update, Pause, Resume, Cancel}, c.op.Verb):
		return refusal.InvalidRequest.Errorf("the change has no operation, no group or an impossible date")
	case !ipc.ValidID(c.call.ID):
		return errRequestID
	case c.op.Verb != Schedule && !isName(c.op.TaskID):
		return errTaskID
	}
	c.binding, err = c.op.bind()
	return err
}

func (s *Scheduler) decideAll(changes []*change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := s.transact(func(b *batch) error {
		for _, c := range changes {
			c.batch = b
			err := c.call.Apply(c)
			if isFault(err) {
				return err
			}
			if *c.answer == (Answer{}) { // the gate or the ledger refused it
				c.refuse(err)
			}
			b.events = append(b.events, c.call.Outcome(err))
		}
		return nil
	})
	if fault == nil {
		return
	}
	s.core.Logger.Error("task changes could not be stored", "error", fault)
	for _, c := range changes {
		c.call.Record(s.answerAfterFault(c, fault))
		// A receipt of failure is of use only with a snapshot that is as new.
		if s.core.Groups.ByFolder(c.call.Folder) != nil {
			s.owe(c.call.Folder)
		}
	}
	s.publishOwed()
}

// Recall implements gate.Change.
func (c *change) Recall() (bool, error) {
	c.batch.callers[c.call.Folder] = true // check: view-as-new-as-request
	found, err := c.batch.ledger.recall(c.batch.Tx, c)
	if found || err != nil {
		return found, err
	}
	if err = c.batch.core.DB.CheckRemembered(c.call.WrittenAt); err != nil { // check: restore-repeats-no-task-operation
		c.refuseAfterLookup(err, time.Now())
	}
	return false, err
}

// Apply implements gate.Change. It stores the answer, even if that is a refusal.
func (c *change) Apply() error {
	b, event := c.batch, &c.call.Event
	t, changed, refused := b.apply(c.call.Caller, c.call.ID, &c.op)
	switch {
	case isFault(refused):
		return refused
	case refused != nil:
		c.refuseAfterLookup(refused, b.now)
	case c.op.Verb == Cancel:
		*c.answer = c.receipt(Removed, b.now)
	case t.Status == Completed:
		*c.answer = Answer{TaskID: t.ID}
	default:
		*c.answer = Answer{TaskID: t.ID, NextRun: t.NextRun}
	}
	if refused == nil {
		event.Subject, event.Effect = t.ID, changed
		if t.Group.ID != c.call.Caller.ID {
			event.Reason = "the task belongs to " + t.Group.Folder
		}
	}
	if err := b.ledger.store(b.Tx, c.record()); err != nil { // check: task-answer-stored
		return err
	}
	return refused
}

func (c *change) refuse(cause error) {
	*c.answer = Answer{Refusal: refusal.CodeOf(cause), LookedUp: refusal.LookedUp(cause)}
}

// refuseAfterLookup answers a cancellation with a receipt, if an outcome fits the cause.
func (c *change) refuseAfterLookup(cause error, now time.Time) {
	c.refuse(refusal.AfterLookup(cause))
	if outcome, ok := outcomes[c.answer.Refusal]; ok && c.op.Verb == Cancel {
		*c.answer = c.receipt(outcome, now)
	}
}

func (c *change) receipt(outcome Outcome, now time.Time) Answer {
	return Answer{TaskID: c.op.TaskID, Outcome: outcome, ObservedAt: time.UnixMilli(now.UnixMilli())}
}

// answerAfterFault answers a request whose batch was not stored, and returns
// the cause to log. A request that this or an earlier delivery carried out, or
// may have, must not now be said to have failed.
func (s *Scheduler) answerAfterFault(c *change, fault error) error {
	// A commit that failed may reappear after a crash, whatever the gate would say now.
	mayReappear := c.call.Event.Effect && refusal.CodeOf(fault) == refusal.Uncertain
	c.call.Event.Effect, c.call.Event.Verdict = false, ""
	if err := c.call.Identify(); err != nil && !mayReappear {
		// Unsafe stores stop the gate, but a cancellation is owed its receipt even then.
		g := s.core.Groups.ByFolder(c.call.Folder)
		known := g != nil && g.Tier != group.Untrusted && g.WasRegisteredAt(c.call.WrittenAt)
		if !isFault(err) || !known || c.op.Verb != Cancel {
			c.refuse(err)
			return err
		}
		c.call.Caller = g
	}
	var found bool
	err := s.core.DB.Read(func(tx *state.Tx) (err error) {
		found, err = s.ledger.recall(tx, c)
		return err
	})
	switch {
	case found:
		c.call.Event.Verdict = audit.Replayed
		return nil
	case isFault(err):
		err = refusal.Uncertain.Wrap(fault)
		c.refuseAfterLookup(err, time.Now())
		c.answer.LookedUp = false
	case err != nil:
		c.refuseAfterLookup(err, time.Now())
	case c.op.Verb == Cancel && len(s.ledger.unstored) >= maxUnstored: // check: unremembered-receipt-is-uncertain
		err = refusal.Uncertain.Wrap(fault) // a repeat may yet remove the task
		c.refuseAfterLookup(err, time.Now())
	default:
		err = fault
		c.refuseAfterLookup(fault, time.Now())
		s.ledger.keepUnstored(c.record()) // check: failed-cancellation-stays-failed
	}
	return err
}

// isFault tells an error that ends the whole batch from the refusal of one request.
func isFault(err error) bool {
	code := refusal.CodeOf(err)
	return code == refusal.Storage || code == refusal.Internal
}
