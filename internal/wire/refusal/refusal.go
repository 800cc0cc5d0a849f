// Package refusal is the vocabulary in which a request is turned down. An
// agent learns a Code and that code's fixed message; the precise cause goes
// only to the event log and the owner.
package refusal

import (
	"errors"
	"fmt"
)

// Code is an error code of the file protocol and the reason of a gRPC ErrorInfo.
type Code string

// The codes. Each has a message below, whose start is in docs/reference/errors.md.
const (
	Disabled           Code = "disabled"
	Paused             Code = "paused"
	UnknownGroup       Code = "unknown_group"
	Denied             Code = "denied"
	InvalidRequest     Code = "invalid_request"
	TooLarge           Code = "too_large"
	BindingMismatch    Code = "binding_mismatch"
	Uncertain          Code = "uncertain"
	Expired            Code = "expired"
	Withdrawn          Code = "withdrawn"
	Busy               Code = "busy"
	Storage            Code = "storage"
	Internal           Code = "internal"
	Confirmation       Code = "confirmation"
	UnknownVehicle     Code = "unknown_vehicle"
	Policy             Code = "policy"
	PolicyVersion      Code = "policy_version"
	JournalVersion     Code = "journal_version"
	Gateway            Code = "gateway"
	Provider           Code = "provider"
	ReplyTooLarge      Code = "reply_too_large"
	ApprovalDenied     Code = "approval_denied"
	ApprovalPending    Code = "approval_pending"
	ApprovalExpired    Code = "approval_expired"
	SandboxUnavailable Code = "sandbox_unavailable"
	HarnessChanged     Code = "harness_changed"
	HarnessFailed      Code = "harness_failed"
	InvalidSchedule    Code = "invalid_schedule"
	InvalidTimezone    Code = "invalid_timezone"
	TaskExists         Code = "task_exists"
	TaskNotFound       Code = "task_not_found"
	TaskCompleted      Code = "task_completed"
	TaskLimit          Code = "task_limit"

	NotEnrolled             Code = "not_enrolled"
	ChargeEnrollmentVersion Code = "charge_enrollment_version"
	ChargeStateVersion      Code = "charge_state_version"
	ChargeNoticeVersion     Code = "charge_notice_version"
	NoEvidence              Code = "no_evidence"
	SourceChanged           Code = "source_changed"
	NotInEvent              Code = "not_in_event"
)

// chargeFileVersion is in the words that calendar charging's contract fixes.
const chargeFileVersion = "Calendar charge gate version is unsupported. Update the installed host charging reader " +
	"for the retained schema; preserve all charge-state and notice records. Never reset a gate, erase history or " +
	"replay an old command."

var messages = map[Code]string{
	Disabled:     "This power is turned off. Ask the owner to turn it on.",
	Paused:       "The owner has paused all actions. Nothing was done; ask the owner to resume.",
	UnknownGroup: "This group is not registered. Ask the owner to add it.",
	Denied: "This group may not do that. " +
		"Do not retry; ask the owner, who can see why with authority log --refused.",
	InvalidRequest: "The request is malformed or asks for something unsupported. " +
		"Check its fields and send it as a new request.",
	TooLarge:        "The request is past a size limit. Shorten it and send it as a new request.",
	BindingMismatch: "This request id was already used for a different request. Use a new id.",
	Uncertain: "This request may or may not have taken effect. " +
		"Do not send it again; check the current state and tell the owner.",
	Expired: "The request waited too long and was not carried out. " +
		"If it is still wanted, send it as a new request.",
	Withdrawn: "The request was withdrawn in time, and nothing was done. " +
		"If it is still wanted, send it as a new request.",
	Busy:    "Too many requests are waiting. Nothing was done; try again shortly, as a new request.",
	Storage: "The host cannot use its storage safely. Do not retry; ask the owner to run authority doctor.",
	Internal: "The host met an unexpected fault. " +
		"Check the current state before retrying, and tell the owner.",
	Confirmation: "The confirmation must be exactly <alias>:<action>, with the vehicle's current alias. " +
		"Nothing was sent.",
	UnknownVehicle: "No vehicle has that alias, or there is no default. List the vehicles and name one.",
	Policy:         "The vehicle policy is missing or invalid. Ask the owner to run authority policy check.",
	PolicyVersion: "The vehicle policy has an unsupported version. " +
		"Ask the owner to keep the old file and install a version 2 or 3 policy.",
	JournalVersion: "This command's journal has an unsupported version. " +
		"Ask the owner to update the host and keep the journal. " +
		"Check the cached vehicle state; never delete the journal or resend the command.",
	Gateway: "The provider could not be reached, or the credential gateway refused the request. " +
		"Ask the owner to run authority doctor.",
	Provider: "Tessie or Google failed, or its answer could not be understood. " +
		"Try again later, and tell the owner if it goes on.",
	ReplyTooLarge:  "The answer is too large. Narrow the range with from and to.",
	ApprovalDenied: "The owner did not allow this request. Do not ask again unless they tell you to.",
	ApprovalPending: "The owner has been asked and has not answered yet. Nothing was sent. " +
		"Tell them; once they say yes, ask for the same again within two minutes, as a new request.",
	ApprovalExpired:    "The owner did not answer in time and nothing ran. Ask them, then send it as a new request.",
	SandboxUnavailable: "The sandbox cannot start, so nothing ran. Ask the owner to run authority doctor.",
	HarnessChanged:     "The harness changed while the request waited, so nothing ran. Ask again, as a new request.",
	HarnessFailed:      "The harness could not be started, so nothing ran. Ask the owner to run authority doctor.",
	InvalidSchedule: "The schedule is invalid. Use cron with 5 or 6 fields that can occur, " +
		"interval with whole milliseconds from 60000, or once with a time such as 2030-01-31T09:00:00.",
	InvalidTimezone: "The time zone is invalid. " +
		"Use an IANA name or local, and only with cron or with a once value that has no offset.",
	TaskExists:   "A task with this id exists and was left as it is. Update it, or choose another id.",
	TaskNotFound: "No task with this id exists. List the tasks to find the right id.",
	TaskCompleted: "This task has had its one run, so nothing was changed. " +
		"Read its history, or give it a new time.",
	TaskLimit: "This group has reached its limit of tasks. Cancel some first.",

	NotEnrolled: "The owner has not enrolled this chat for planning, or the home zone is missing or has " +
		"changed. Ask them to run authority charging enroll.",
	ChargeEnrollmentVersion: "The charging enrollment has an old version. Ask the owner to enroll again.",
	ChargeStateVersion:      chargeFileVersion,
	ChargeNoticeVersion:     chargeFileVersion,
	NoEvidence: "Something that the workflow needs is missing, out of date or in conflict, and it does not " +
		"guess. The owner can read why in authority log.",
	NotInEvent: "The recipient must be another attendee who has not declined, or an email address that is " +
		"written in the event. The owner was not asked.",
	SourceChanged: "The policy, the home zone or the vehicles changed while the workflow ran. " +
		"Ask again, as a new request.",
}

// Message is the fixed text that tells an agent what to do about the code.
func (c Code) Message() string {
	if message, ok := messages[c]; ok {
		return message
	}
	return messages[Internal]
}

// Error is a refusal together with its precise cause.
type Error struct {
	Code  Code
	Cause error
	// LookedUp is set if the authority had looked up the request's id when it
	// refused. Any other refusal says nothing of an earlier delivery of the request.
	LookedUp bool
}

func (e *Error) Error() string { return e.Cause.Error() }
func (e *Error) Unwrap() error { return e.Cause }

// Errorf refuses with the code. The cause is logged, so it must hold no
// secret, coordinate or provider body.
func (c Code) Errorf(format string, args ...any) error {
	return &Error{Code: c, Cause: fmt.Errorf(format, args...)}
}

// Wrap refuses with the code because of err. A nil err stays nil.
func (c Code) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &Error{Code: c, Cause: err}
}

// CodeOf is the outermost code in err: empty for nil, and Internal for an
// error that nobody classified.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if refused, ok := errors.AsType[*Error](err); ok {
		return refused.Code
	}
	return Internal
}

// AfterLookup marks a refusal as LookedUp. Any other error is returned as it is.
func AfterLookup(err error) error {
	refused, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	return &Error{Code: refused.Code, Cause: err, LookedUp: true}
}

// LookedUp reports whether err is a refusal that came after its request's id was looked up.
func LookedUp(err error) bool {
	refused, ok := errors.AsType[*Error](err)
	return ok && refused.LookedUp
}
