package harness

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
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
	return ipc.RunHarness{Name: r.Name, Subcommand: r.Subcommand, Args: r.Args, GlobalFlags: r.GlobalFlags}.Check()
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
	switch {
	case q.PinFault != "":
		add("Pin", "NOT VERIFIED: "+q.PinFault)
	case q.Entry.Wheel == "" && q.Entry.Files != "":
		add("Pin", "matches the digest of its files")
	default:
		add("Pin", "matches the wheel")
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
