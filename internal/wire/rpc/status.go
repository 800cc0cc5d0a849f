package rpc

import (
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The domain of a refusal's ErrorInfo, and the one key of its metadata.
const (
	domain      = "host-authority"
	lookedUpKey = "id_looked_up"
)

// WaitHeader is the response header that says what a request first waits for:
// "turn", "owner", or "absent_owner" if no channel is there to ask them.
const WaitHeader = "waiting-for"

// WithdrawnHeader is the request header that marks a request whose caller has
// left. It starts nothing, and is answered with how any earlier delivery ended.
const WithdrawnHeader = "withdrawn"

func canonical(code refusal.Code) codes.Code {
	switch code {
	case refusal.UnknownGroup, refusal.Denied, refusal.ApprovalDenied:
		return codes.PermissionDenied
	case refusal.InvalidRequest, refusal.TooLarge, refusal.Confirmation, refusal.UnknownVehicle,
		refusal.InvalidSchedule, refusal.InvalidTimezone:
		return codes.InvalidArgument
	case refusal.Disabled, refusal.Paused, refusal.Storage, refusal.Policy, refusal.PolicyVersion,
		refusal.JournalVersion, refusal.SandboxUnavailable, refusal.HarnessFailed,
		refusal.NotEnrolled, refusal.ChargeEnrollmentVersion, refusal.NoEvidence, refusal.TaskCompleted:
		return codes.FailedPrecondition
	case refusal.BindingMismatch, refusal.TaskExists:
		return codes.AlreadyExists
	case refusal.TaskNotFound:
		return codes.NotFound
	case refusal.Expired, refusal.ApprovalExpired, refusal.ApprovalPending:
		return codes.DeadlineExceeded
	case refusal.Busy, refusal.TaskLimit, refusal.ReplyTooLarge:
		return codes.ResourceExhausted
	case refusal.Gateway, refusal.Provider:
		return codes.Unavailable
	case refusal.HarnessChanged, refusal.Withdrawn, refusal.SourceChanged:
		return codes.Aborted
	case refusal.Uncertain:
		// Not Aborted or Unavailable, which invite a client to try again.
		return codes.Unknown
	default:
		return codes.Internal
	}
}

// Refusal is the status that carries err's code, with message for its text.
func Refusal(err error, message string) error {
	code := refusal.CodeOf(err)
	info := &errdetails.ErrorInfo{Domain: domain, Reason: string(code)}
	if refusal.LookedUp(err) {
		info.Metadata = map[string]string{lookedUpKey: "true"}
	}
	plain := status.New(canonical(code), message)
	detailed, err := plain.WithDetails(info)
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// RefusalCode is the code that a call was refused with. It is empty if the call
// succeeded, or failed without being decided.
func RefusalCode(err error) refusal.Code { return refusal.Code(errorInfo(err).GetReason()) }

// LookedUp reports whether a call was refused after its request's id was looked up.
func LookedUp(err error) bool { return errorInfo(err).GetMetadata()[lookedUpKey] == "true" }

func errorInfo(err error) *errdetails.ErrorInfo {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == domain {
			return info
		}
	}
	return nil
}
