// Package approval is how the owner allows a harness run: by answering a
// question, or by a standing rule that an earlier answer left.
package approval

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/harness/program"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

// Binding is the entry and the installed program that the owner was shown.
// Neither an approval nor a rule holds for any other.
type Binding struct {
	Entry   [sha256.Size]byte
	Program program.Digest
}

// State is where a question stands.
type State string

// The states. The owner can answer Once, Always or Denied.
const (
	Pending   State = "pending"
	Once      State = "once"
	Always    State = "always"
	Denied    State = "denied"
	Expired   State = "expired"
	Withdrawn State = "withdrawn" // the caller left, or its group lost the right to ask
)

// Question is one run that waits for the owner. It is never modified once asked.
type Question struct {
	ID                 string
	AskedAt, ExpiresAt time.Time

	Group       *group.Group
	RequestID   string
	Entry       *registry.Entry
	Subcommand  string
	GlobalFlags []string
	Args        []string
	Binding     Binding
	// PinFault is why the program could not be verified against its pin, if it could not.
	PinFault string
}

// Text is the question for a person to read. Each argument is whole, quoted and
// on a line of its own, and nothing in it is invisible or acts on a terminal.
func (q *Question) Text() string {
	var text strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&text, "%-11s %s\n", label, printable.Line(fmt.Sprintf(format, args...)))
	}
	line("Group", "%s (%s, %s)", q.Group.Folder, q.Group.JID, q.Group.Tier)
	line("Harness", "%s (%s %s)", q.Entry.Name, q.Entry.Package, q.Entry.Version)
	if q.PinFault == "" {
		line("Pin", "matches the wheel")
	} else {
		line("Pin", "NOT VERIFIED: %s", q.PinFault)
	}
	if q.Entry.Network {
		line("Network", "OPEN")
	} else {
		line("Network", "closed")
	}
	for i, flag := range q.GlobalFlags {
		line(fmt.Sprint("Flag ", i+1), "%s", printable.Quote(flag))
	}
	line("Subcommand", "%s", q.Subcommand)
	for i, arg := range q.Args {
		line(fmt.Sprint("Argument ", i+1), "%s", printable.Quote(arg))
	}
	return text.String()
}
