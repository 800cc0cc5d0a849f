package harness

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Limits on a request.
const (
	maxArgs        = 32
	maxGlobalFlags = 16
	maxArgLength   = 400 // characters; also of a flag, the name and the subcommand
)

// Request is an agent's wish to run a harness.
type Request struct {
	gate.Request
	Name        string
	Subcommand  string
	GlobalFlags []string
	Args        []string
}

func (r *Request) check() error {
	if !ipc.ValidID(r.ID) {
		return refusal.InvalidRequest.Errorf("a request id is 1 to 128 letters, digits, _ or -")
	}
	if len(r.Args) > maxArgs || len(r.GlobalFlags) > maxGlobalFlags {
		return refusal.TooLarge.Errorf("a run has at most %d arguments and %d global flags", maxArgs, maxGlobalFlags)
	}
	for _, text := range append(r.words(), r.Name) {
		if utf8.RuneCountInString(text) > maxArgLength {
			return refusal.TooLarge.Errorf("an argument has at most %d characters", maxArgLength)
		}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return refusal.InvalidRequest.Errorf("an argument is UTF-8 without NUL")
		}
	}
	return nil
}

// words is the call as the event log shows it.
func (r *Request) words() []string {
	return slices.Concat(r.GlobalFlags, []string{r.Subcommand}, r.Args)
}

// argv keeps each flag and argument one element, whatever is in it.
func (r *Request) argv(command string) []string {
	return slices.Concat([]string{command}, r.GlobalFlags, strings.Split(r.Subcommand, " "), r.Args)
}

// fingerprint tells this call from any other. It is stored for good, so how it
// is made must never change.
type fingerprint [sha256.Size]byte

func (r *Request) fingerprint() fingerprint {
	encoded := binary.BigEndian.AppendUint32(nil, uint32(len(r.GlobalFlags)))
	for _, text := range append([]string{r.Name}, r.words()...) {
		encoded = append(binary.BigEndian.AppendUint32(encoded, uint32(len(text))), text...)
	}
	return sha256.Sum256(encoded)
}

// Question is the approval.Question.Detail of a run.
type Question struct {
	*Request
	Entry *registry.Entry
	// PinFault is why the program could not be verified against its pin, if it could not.
	PinFault string
}

func (q Question) lines() (lines []approval.Line) {
	add := func(label, value string) { lines = append(lines, approval.Line{Label: label, Value: value}) }
	add("Harness", fmt.Sprintf("%s (%s %s)", q.Entry.Name, q.Entry.Package, q.Entry.Version))
	if q.PinFault == "" {
		add("Pin", "matches the wheel")
	} else {
		add("Pin", "NOT VERIFIED: "+q.PinFault)
	}
	if q.Entry.Network {
		add("Network", "OPEN")
	} else {
		add("Network", "closed")
	}
	for i, flag := range q.GlobalFlags {
		add(fmt.Sprint("Flag ", i+1), printable.Quote(flag))
	}
	add("Subcommand", q.Subcommand)
	for i, arg := range q.Args {
		add(fmt.Sprint("Argument ", i+1), printable.Quote(arg))
	}
	return lines
}
