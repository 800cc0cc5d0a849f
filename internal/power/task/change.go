package task

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxChanges bounds the requests of one call to Change.
const MaxChanges = 256

// Request is an operation, and who asked for it when.
type Request struct {
	Folder, ID string
	WrittenAt  time.Time
	Operation
}

// Answer is what became of a Request.
type Answer struct {
	// Refusal is empty unless the request was refused.
	Refusal refusal.Code
	TaskID  string
	// NextRun is empty if the task will not be due again.
	NextRun string
	// Outcome and ObservedAt are a cancellation's receipt.
	Outcome    Outcome
	ObservedAt time.Time
}

// Outcome is how a cancellation ended.
type Outcome string

// The outcomes. Of the last three, only Uncertain leaves open whether the task is gone.
const (
	Removed   Outcome = "cancelled"
	Absent    Outcome = "absent"
	Denied    Outcome = "denied"
	Failed    Outcome = "failed"
	Uncertain Outcome = "uncertain"
)

// call is one caller's requests while they wait for a batch.
type call struct {
	requests []Request
	answers  []Answer
	done     chan struct{}
}

// Change applies the requests in order, each at most once, and returns when
// their effects are durable and in the snapshots. Callers that arrive while a
// batch is being written share the next one.
func (s *Scheduler) Change(requests ...Request) ([]Answer, error) {
	if len(requests) > MaxChanges {
		err := refusal.TooLarge.Errorf("the call has more than %d changes, which is the limit", MaxChanges)
		return nil, s.core.Log.Refuse(audit.Event{Kind: audit.KindTask, Action: "change"}, err)
	}
	own := &call{requests: requests, done: make(chan struct{})}
	s.queueing.Lock()
	s.queue = append(s.queue, own)
	s.queueing.Unlock()
	select {
	case s.turn <- struct{}{}:
		defer s.releaseTurn()
		s.serveQueue()
	case <-own.done:
	}
	if len(own.answers) != len(requests) {
		return nil, refusal.Uncertain.Errorf("the call that was writing this batch broke off")
	}
	return own.answers, nil
}

func (s *Scheduler) serveQueue() {
	s.queueing.Lock()
	calls := s.queue
	s.queue = nil
	s.queueing.Unlock()
	var requests []Request
	for _, c := range calls {
		defer close(c.done) // even after a panic
		requests = append(requests, c.requests...)
	}
	answers := s.answerAll(requests)
	for _, c := range calls {
		c.answers, answers = slices.Clip(answers[:len(c.requests)]), answers[len(c.requests):]
	}
}
