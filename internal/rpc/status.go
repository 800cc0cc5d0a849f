package rpc

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/refusal"
)

const domain = "host-authority"

func canonical(code refusal.Code) codes.Code {
	switch code {
	case refusal.UnknownGroup, refusal.Denied, refusal.ApprovalDenied:
		return codes.PermissionDenied
	case refusal.InvalidRequest, refusal.TooLarge, refusal.Confirmation, refusal.InvalidSchedule, refusal.InvalidTimezone:
		return codes.InvalidArgument
	case refusal.Disabled, refusal.Paused, refusal.Storage, refusal.Policy, refusal.PolicyVersion,
		refusal.JournalVersion, refusal.SandboxUnavailable, refusal.HarnessFailed:
		return codes.FailedPrecondition
	case refusal.BindingMismatch, refusal.TaskExists:
		return codes.AlreadyExists
	case refusal.TaskNotFound:
		return codes.NotFound
	case refusal.Expired, refusal.ApprovalExpired:
		return codes.DeadlineExceeded
	case refusal.Busy, refusal.TaskLimit, refusal.ReplyTooLarge:
		return codes.ResourceExhausted
	case refusal.Gateway, refusal.Provider:
		return codes.Unavailable
	case refusal.HarnessChanged:
		return codes.Aborted
	case refusal.Uncertain:
		// Not Aborted or Unavailable, which invite a client to try again.
		return codes.Unknown
	default:
		return codes.Internal
	}
}

// Refusal is the status that carries code.
func Refusal(code refusal.Code, message string) error {
	plain := status.New(canonical(code), message)
	detailed, err := plain.WithDetails(&errdetails.ErrorInfo{Domain: domain, Reason: string(code)})
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// RefusalCode is the code that a call was refused with. It is empty if the call
// succeeded, or failed without being decided.
func RefusalCode(err error) refusal.Code {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return refusal.Code(info.GetReason())
		}
	}
	return ""
}
