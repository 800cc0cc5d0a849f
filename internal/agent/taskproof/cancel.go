package taskproof

import (
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// The outcomes of a cancellation.
const (
	OutcomeCancelled = "cancelled"
	OutcomeAbsent    = "absent"
	OutcomeFailed    = "failed"
	OutcomeDenied    = "denied"
	OutcomeUncertain = "uncertain"
)

// ParseReceipt reads a receipt, which must answer that request about that task.
func ParseReceipt(data []byte, requestID, taskID string) (ipc.Receipt, error) {
	var r struct {
		Version    member `json:"schema_version"`
		RequestID  member `json:"request_id"`
		TaskID     member `json:"task_id"`
		Outcome    member `json:"outcome"`
		ObservedAt member `json:"observed_at"`
	}
	err := jsondoc.Unmarshal(data, &r)
	observed, dated := r.ObservedAt.utcInstant()
	outcomes := []string{OutcomeCancelled, OutcomeAbsent, OutcomeFailed, OutcomeDenied, OutcomeUncertain}
	switch {
	case err != nil:
		return ipc.Receipt{}, BadReceipt.holdf("not a receipt of five keys: %v", err)
	case !r.Version.isVersion(1):
		return ipc.Receipt{}, BadReceipt.holdf("the receipt's schema_version must be the integer 1")
	case !dated || !slices.Contains(outcomes, r.Outcome.text):
		return ipc.Receipt{}, BadReceipt.holdf("the receipt needs a known outcome and an observed_at in UTC")
	case !r.RequestID.isID() || !r.TaskID.isID() || r.RequestID.text != requestID || r.TaskID.text != taskID:
		return ipc.Receipt{}, BadReceipt.holdf("the receipt answers the request %s about the task %s, "+
			"which is another attempt", quote(r.RequestID.text), quote(r.TaskID.text))
	}
	return ipc.Receipt{
		SchemaVersion: 1, RequestID: requestID, TaskID: taskID,
		Outcome: r.Outcome.text, ObservedAt: schedule.Format(observed),
	}, nil
}

// observedAt is zero for a time that cannot be read, and a zero time proves nothing.
func observedAt(receipt ipc.Receipt) time.Time {
	at, _ := schedule.ParseInstant(receipt.ObservedAt)
	return at
}

// Cancelled proves that the attempt succeeded: the receipt says that the task
// is gone, and a snapshot at least as new agrees. After any other outcome, or
// none, Absent can still show that no task remains.
func (r Reader) Cancelled(receipt ipc.Receipt) error {
	if receipt.Outcome != OutcomeCancelled && receipt.Outcome != OutcomeAbsent {
		return BadReceipt.holdf("the outcome is %s, which does not say that the task is gone", receipt.Outcome)
	}
	return r.Absent(receipt.TaskID, observedAt(receipt))
}

// MayCancelAgain proves that one new attempt is safe: the last one surely did
// nothing, and the group's own task is still exactly the one that was meant.
func (r Reader) MayCancelAgain(receipt ipc.Receipt, intent Intent) error {
	if receipt.Outcome != OutcomeFailed {
		return BadReceipt.holdf("the outcome is %s, and only failed permits another attempt", receipt.Outcome)
	}
	if receipt.TaskID != intent.ID {
		return BadReceipt.holdf("the receipt is about the task %s", quote(receipt.TaskID))
	}
	v, err := r.evidence(observedAt(receipt))
	if err != nil {
		return err
	}
	return v.match(intent, "active", "paused", "completed")
}
