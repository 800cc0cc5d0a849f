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

// admitted is a request whose caller is known.
type admitted struct {
	*Request
	caller  *group.Group
	binding binding
	answer  *Answer
}

func (s *Scheduler) answerAll(requests []Request) []Answer {
	answers := make([]Answer, len(requests))
	var all []admitted
	for i := range requests {
		r := admitted{Request: &requests[i], answer: &answers[i]}
		var err error
		if r.caller, err = s.identify(r.Request); err == nil {
			r.binding, err = r.bind()
		}
		if err == nil {
			all = append(all, r)
		} else if r.caller = s.core.Groups.ByFolder(r.Folder); r.caller != nil && r.Verb == Cancel && !isVerdict(err) {
			r.binding, _ = r.bind() // the stores are unsafe, and it is owed a receipt even so
			s.answerAfterFault([]admitted{r}, err)
		} else {
			answers[i].Refusal = refusal.CodeOf(s.core.Log.Refuse(r.event(), err))
		}
	}
	if len(all) == 0 {
		return answers
	}
	err := s.transact(func(b *batch) error {
		if err := b.storeUnstored(); err != nil {
			return err
		}
		for _, r := range all {
			if err := b.answer(r); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		s.answerAfterFault(all, err)
	}
	return answers
}

func (s *Scheduler) identify(r *Request) (*group.Group, error) {
	if err := s.checkEnabled(); err != nil {
		return nil, err
	}
	if !slices.Contains([]Verb{Schedule, Update, Pause, Resume, Cancel}, r.Verb) {
		return nil, refusal.InvalidRequest.Errorf("the change has no operation, no group or an impossible date")
	}
	if !ipc.ValidID(r.ID) {
		return nil, refusal.InvalidRequest.Errorf("a request id is 1 to 128 letters, digits, _ or -")
	}
	if r.Verb != Schedule || r.TaskID != "" {
		if err := checkID(r.TaskID); err != nil {
			return nil, err
		}
	}
	call := gate.New(s.core, audit.KindTask, nil).Begin(gate.Request{Folder: r.Folder, WrittenAt: r.WrittenAt}, "")
	err := call.Identify()
	return call.Caller, err
}

func (r admitted) event() audit.Event {
	event := audit.Event{Kind: audit.KindTask, Action: string(r.Verb), Group: r.Folder, Request: r.ID, Subject: r.TaskID}
	if r.caller != nil {
		event.JID = r.caller.JID
	}
	return event
}

// answer decides one request. Its checks, in order: the caller is still
// registered; the id is new; the request is not one whose answer was forgotten;
// then the operation's own. An error is a fault that ends the whole batch.
func (b *batch) answer(r admitted) error {
	event := r.event()
	refuse := func(cause error) {
		*r.answer = r.refused(cause, b.now)
		b.events = append(b.events, event.RefusedFor(cause))
	}
	caller, horizon, err := registered(b.Tx, r.caller)
	if err != nil {
		return err
	}
	if caller == nil {
		refuse(refusal.UnknownGroup.Errorf("folder %q was removed while the request waited", r.Folder))
		return nil
	}
	b.views.Touch(caller)

	known, found, err := b.ledger.recall(b.Tx, r)
	switch {
	case err != nil && isVerdict(err):
		refuse(err)
		return nil
	case err != nil:
		return err
	case found:
		event.Verdict, event.Code = audit.Replayed, known.Refusal
		*r.answer, b.events = known, append(b.events, event)
		return nil
	case r.forgotten(horizon):
		refuse(errForgotten)
		return nil
	}

	t, changed, err := b.apply(caller, r.Request)
	switch {
	case !isVerdict(err):
		return err
	case err != nil:
		refuse(err)
	default:
		*r.answer = r.granted(t, b.now)
		event.Subject, event.Effect = t.ID, changed
		if t.Owner.ID != caller.ID {
			event.Reason = "the task belongs to " + t.Owner.Folder
		}
		b.events = append(b.events, event)
	}
	return b.remember(r)
}

func (r admitted) granted(t *Task, now time.Time) Answer {
	if r.Verb == Cancel {
		return r.receipt(Removed, now)
	}
	if t.Status == Completed {
		return Answer{TaskID: t.ID}
	}
	return Answer{TaskID: t.ID, NextRun: t.NextRun}
}

// outcomes has the refusals that a cancellation reports in a receipt.
var outcomes = map[refusal.Code]Outcome{
	refusal.TaskNotFound: Absent, refusal.Denied: Denied, refusal.Storage: Failed, refusal.Uncertain: Uncertain,
}

func (r admitted) refused(cause error, now time.Time) Answer {
	code := refusal.CodeOf(cause)
	if outcome, ok := outcomes[code]; ok && r.Verb == Cancel {
		return r.receipt(outcome, now)
	}
	return Answer{Refusal: code}
}

func (r admitted) receipt(outcome Outcome, now time.Time) Answer {
	return Answer{TaskID: r.TaskID, Outcome: outcome, ObservedAt: time.UnixMilli(now.UnixMilli())}
}

// answerAfterFault answers a batch that was not stored. A request that was
// carried out earlier must not now be said to have failed.
func (s *Scheduler) answerAfterFault(all []admitted, fault error) {
	s.core.Logger.Error("task changes could not be stored", "error", fault)
	_ = s.core.DB.Read(func(tx *state.Tx) error {
		for _, r := range all {
			cause := fault
			known, found, err := s.ledger.recall(tx, r)
			if found {
				*r.answer = known
				continue
			}
			_, horizon, horizonErr := registered(tx, r.caller)
			switch {
			case err != nil && isVerdict(err):
				cause = err
			case err != nil || horizonErr != nil || r.forgotten(horizon):
				cause = refusal.Uncertain.Wrap(fault)
			}
			*r.answer = r.refused(s.core.Log.Refuse(r.event(), cause), time.Now())
			s.ledger.hold(r)
		}
		return nil
	})
	if s.views != nil {
		for _, r := range all {
			if caller := s.core.Groups.ByFolder(r.Folder); caller != nil {
				s.views.Touch(caller)
			}
		}
		s.publish()
	}
}
