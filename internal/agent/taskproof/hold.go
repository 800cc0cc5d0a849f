// Package taskproof is the container's side of the task snapshots: it reads them
// and says what they prove. Every error it returns is a *Hold. A hold means
// that nothing is known, never that there is no task, and is no reason to send
// an operation again.
//
// The Parse functions are pure. A Reader adds what only the file can show: that
// it is whole, protected from this container, meant for this group, and fresh.
package taskproof

import (
	"fmt"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// Reason is why nothing can be concluded.
type Reason string

// The reasons. Each has a row in docs/reference/errors.md.
const (
	NoContext   Reason = "no_context"
	Missing     Reason = "missing"
	Unsafe      Reason = "unsafe"
	TooLarge    Reason = "too_large"
	Changed     Reason = "changed"
	Writable    Reason = "writable"
	Malformed   Reason = "malformed"
	Unsupported Reason = "unsupported"
	Scope       Reason = "scope"
	Stale       Reason = "stale"
	NotFound    Reason = "not_found"
	Present     Reason = "present"
	Unusable    Reason = "unusable"
	Mismatch    Reason = "mismatch"
	BadReceipt  Reason = "receipt"
	BadDispatch Reason = "dispatch"
)

// Hold is a refusal to conclude anything.
type Hold struct {
	Reason Reason
	Detail string
}

func (h *Hold) Error() string { return "hold (" + string(h.Reason) + "): " + h.Detail }

func (r Reason) holdf(format string, args ...any) error {
	return &Hold{Reason: r, Detail: printable.Line(fmt.Sprintf(format, args...))}
}

// quote shows a value from a snapshot, which may be of any length.
func quote(value string) string { return printable.Quote(printable.Cut(value, 80)) }
