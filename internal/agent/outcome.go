package agent

import (
	"errors"
	"fmt"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// outcome is what an agent must know of a call that did not succeed.
type outcome string

const (
	failed      outcome = "failed"      // it was not done, or it ran and failed
	unconfirmed outcome = "unconfirmed" // it may have taken effect, and must not be sent again
	denied      outcome = "denied"      // the owner does not allow it
	held        outcome = "hold"        // the snapshot proves nothing either way
	pending     outcome = "pending"     // nothing was done, and the owner has yet to answer
)

var exitCodes = map[outcome]int{failed: 1, unconfirmed: 3, denied: 4, held: 5, pending: 6}

// The codes of the faults that any request can meet at the container's end.
const (
	codeNoChannel = "no_channel"
	codeNoReply   = "no_reply"
	codeBadReply  = "bad_reply"
)

// callError is a call that did not succeed. Code is an error code of the file
// protocol, one of this package's, or the reason of a hold.
type callError struct {
	Outcome outcome `json:"outcome"`
	Code    string  `json:"code"`
	Message string  `json:"message"`
}

func (e *callError) Error() string {
	if e.Code == string(e.Outcome) {
		return e.Code + ": " + e.Message
	}
	return fmt.Sprintf("%s (%s): %s", e.Outcome, e.Code, e.Message)
}

func (o outcome) errorf(code refusal.Code, format string, args ...any) error {
	return &callError{Outcome: o, Code: string(code), Message: fmt.Sprintf(format, args...)}
}

var invalidf = refusal.InvalidRequest.Errorf

// explain gives any error its outcome and its code.
func explain(err error) *callError {
	if known, ok := errors.AsType[*callError](err); ok {
		return known
	}
	if hold, ok := errors.AsType[*taskproof.Hold](err); ok {
		return &callError{Outcome: held, Code: string(hold.Reason), Message: hold.Detail}
	}
	return &callError{Outcome: failed, Code: string(refusal.CodeOf(err)), Message: err.Error()}
}

// outcomeOf is the outcome of a request that the host refused with code.
func outcomeOf(code refusal.Code, hasEffect bool) outcome {
	switch code {
	case refusal.Denied, refusal.Disabled, refusal.Paused, refusal.UnknownGroup, refusal.ApprovalDenied:
		return denied
	case refusal.ApprovalPending:
		return pending
	case refusal.Uncertain, refusal.JournalVersion, refusal.BindingMismatch:
		return unknown(hasEffect)
	}
	// A code from a newer host has Internal's message too. Neither says that nothing was done.
	if code.Message() == refusal.Internal.Message() {
		return unknown(hasEffect)
	}
	return failed
}

// unknown is the outcome of a request that may or may not have been carried out.
func unknown(hasEffect bool) outcome {
	if hasEffect {
		return unconfirmed
	}
	return failed
}
