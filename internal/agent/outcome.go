package agent

import (
	"errors"
	"fmt"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Outcome is what an agent must know of a call that did not succeed.
type Outcome string

// The outcomes.
const (
	// Failed means that the request was not carried out, or ran and failed.
	Failed Outcome = "failed"
	// Unconfirmed means that it may have taken effect, and must not be sent again.
	Unconfirmed Outcome = "unconfirmed"
	// Denied means that the owner does not allow it.
	Denied Outcome = "denied"
	// Held means that the snapshot proves nothing either way.
	Held Outcome = "hold"
)

// The codes of faults that only the container's end can see.
const (
	codeNoChannel     = "no_channel"
	codeWithdrawn     = "withdrawn"
	codeNoReply       = "no_reply"
	codeBadReply      = "bad_reply"
	codeNoSuchVehicle = "unknown_vehicle"
	codeTessieStatus  = "tessie_status"
	codeDeclined      = "declined"
	codeNotShown      = "not_shown"
	codeHarnessExit   = "harness_exit"
	codeTimedOut      = "timed_out"
)

// Error is a call that did not succeed. Code is an error code of the file
// protocol, one of this package's, or the reason of a hold.
type Error struct {
	Outcome Outcome `json:"outcome"`
	Code    string  `json:"code"`
	Message string  `json:"message"`
}

func (e *Error) Error() string {
	if e.Code == string(e.Outcome) {
		return e.Code + ": " + e.Message
	}
	return fmt.Sprintf("%s (%s): %s", e.Outcome, e.Code, e.Message)
}

func (o Outcome) errorf(code, format string, args ...any) error {
	return &Error{Outcome: o, Code: code, Message: fmt.Sprintf(format, args...)}
}

// Explain gives the outcome of any error from this package or from readback.
func Explain(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if hold, ok := errors.AsType[*taskproof.Hold](err); ok {
		return &Error{Outcome: Held, Code: string(hold.Reason), Message: hold.Detail}
	}
	return &Error{Outcome: Failed, Code: string(refusal.CodeOf(err)), Message: err.Error()}
}

// outcomeOf judges the host's refusal of a request.
func outcomeOf(code refusal.Code, effect bool) Outcome {
	switch code {
	case refusal.Denied, refusal.Disabled, refusal.Paused, refusal.UnknownGroup, refusal.ApprovalDenied:
		return Denied
	case refusal.Uncertain, refusal.JournalVersion, refusal.BindingMismatch:
		return unknown(effect)
	}
	// So are the codes of a newer host, of which nothing can be assumed.
	if code.Message() == refusal.Internal.Message() {
		return unknown(effect)
	}
	return Failed
}

// unknown is the outcome of a request whose fate is not known. One that
// changes nothing has simply failed.
func unknown(effect bool) Outcome {
	if effect {
		return Unconfirmed
	}
	return Failed
}
