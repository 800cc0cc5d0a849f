// Package audit keeps the event log: one JSON line for each decision, each
// holding the hash of the one before.
//
// Every line also holds the hash of the latest effect before it. That second
// chain is what lets old files be thinned down to their effects and still be
// verified, so no flood of routine events can push an effect out. The effects that
// an agent can cause at will go next: task changes, then harness runs. Controls
// and the owner's own changes are never dropped.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Kind is the part of the authority that decided.
type Kind string

// The kinds.
const (
	KindTessie   Kind = "tessie"
	KindJournal  Kind = "journal"
	KindHarness  Kind = "harness"
	KindRule     Kind = "rule"
	KindTask     Kind = "task"
	KindDispatch Kind = "dispatch"
	KindGroup    Kind = "group"
	KindMount    Kind = "mount"
	KindRequest  Kind = "request" // too malformed to reach a power
	KindService  Kind = "service"
)

// Kinds lists every Kind.
var Kinds = []Kind{
	KindTessie, KindJournal, KindHarness, KindRule, KindTask,
	KindDispatch, KindGroup, KindMount, KindRequest, KindService,
}

// Verdict is what was decided, or how it turned out.
type Verdict string

// The verdicts.
const (
	Allowed   Verdict = "allowed"
	Refused   Verdict = "refused"
	Asked     Verdict = "asked"    // put to the owner
	Replayed  Verdict = "replayed" // answered from a stored result
	Done      Verdict = "done"
	Uncertain Verdict = "uncertain"
)

// ByOwner is Event.By for what came over the admin socket.
const ByOwner = "owner"

// Event is one decision. It must hold no secret, coordinate or provider body.
type Event struct {
	Kind    Kind    `json:"kind"`
	Action  string  `json:"action"`
	Verdict Verdict `json:"verdict"`
	// Effect marks an effect or its outcome, which thinning keeps.
	Effect bool `json:"effect,omitzero"`

	Group   string `json:"group,omitzero"`
	JID     string `json:"jid,omitzero"`
	Request string `json:"request_id,omitzero"`
	Subject string `json:"subject,omitzero"` // the VIN, harness or task
	Ref     string `json:"ref,omitzero"`     // the journal entry, approval or dispatch
	By      string `json:"by,omitzero"`      // who or what allowed it
	Via     string `json:"via,omitzero"`     // the channel of the owner's answer, and who gave it there
	Digest  string `json:"digest,omitzero"`  // the SHA-256 of the policy or registry in force
	// Workflow is the workflow that acted for Group, if one did.
	Workflow string `json:"workflow,omitzero"`

	Code   refusal.Code `json:"code,omitzero"`
	Reason string       `json:"reason,omitzero"`

	Args   []string `json:"args,omitempty"`
	Status int      `json:"status,omitzero"` // Tessie's HTTP status
	RC     *int     `json:"rc,omitzero"`
	Stdout string   `json:"stdout,omitzero"`
	Stderr string   `json:"stderr,omitzero"`
}

// Record is an event as the log holds it.
type Record struct {
	Seq  uint64    `json:"seq"`
	Time time.Time `json:"time"`
	Event
	Prev       string `json:"prev"`
	PrevEffect string `json:"prev_effect"`
	// Hash is the SHA-256 of the line's bytes before this member's comma.
	Hash string `json:"hash,omitzero"`
}

// Bounds on what one event can add to the log, in bytes and in arguments.
const (
	maxName = 256
	maxText = 2048
	maxArgs = 64
)

func (e Event) bounded() Event {
	for _, name := range []*string{&e.Action, &e.Group, &e.JID, &e.Request, &e.Subject, &e.Ref, &e.By, &e.Via} {
		*name = printable.Cut(*name, maxName)
	}
	for _, text := range []*string{&e.Reason, &e.Stdout, &e.Stderr} {
		*text = printable.Cut(*text, maxText)
	}
	given := e.Args[:min(len(e.Args), maxArgs)]
	e.Args = nil
	for _, arg := range given {
		e.Args = append(e.Args, printable.Cut(arg, maxText))
	}
	return e
}

// head is the end of both chains.
type head struct {
	seq          uint64
	hash, effect string
}

func (r *Record) head() head {
	if r.Effect {
		return head{seq: r.Seq, hash: r.Hash, effect: r.Hash}
	}
	return head{seq: r.Seq, hash: r.Hash, effect: r.PrevEffect}
}

const (
	hashOpen  = `,"hash":"`
	hashClose = "\"}\n"
	sealBytes = len(hashOpen) + 2*sha256.Size + len(hashClose)
)

func hashOf(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

var lenientText = jsontext.AllowInvalidUTF8(true)

// extend appends event to lines as the record after h.
func (h head) extend(lines []byte, event Event) ([]byte, head, error) {
	record := Record{Seq: h.seq + 1, Time: time.Now().UTC(), Event: event.bounded(), Prev: h.hash, PrevEffect: h.effect}
	body, err := json.Marshal(&record, lenientText)
	if err != nil {
		return nil, h, err
	}
	body = printable.JSON(body[:len(body)-len("}")])
	record.Hash = hashOf(body)
	lines = append(append(lines, body...), hashOpen...)
	return append(append(lines, record.Hash...), hashClose...), record.head(), nil
}

// parse reads one line, newline included, and checks it against its own hash.
func parse(line []byte) (*Record, error) {
	var record Record
	if err := json.Unmarshal(line, &record); err != nil || len(line) < sealBytes {
		return nil, errors.New("it is not a record")
	}
	if !isSealed(line) {
		return nil, fmt.Errorf("record %d does not match its hash", record.Seq)
	}
	return &record, nil
}

// isSealed reports whether a line ends in the hash of the rest of it.
func isSealed(line []byte) bool {
	body := line[:max(0, len(line)-sealBytes)]
	return string(line[len(body):]) == hashOpen+hashOf(body)+hashClose
}

// The tests of a line need no parsing: inside a JSON string their quotes would be escaped.

func timeOf(line []byte) (at time.Time, err error) {
	_, rest, _ := bytes.Cut(line, []byte(`,"time":"`))
	text, _, _ := bytes.Cut(rest, []byte(`"`))
	err = at.UnmarshalText(text)
	return at, err
}

// member is a member whose value is text, as a line holds it.
func member(name, text string) []byte {
	value, _ := json.Marshal(text, lenientText) // any text can be encoded
	return fmt.Appendf(nil, `,"%s":%s,`, name, printable.JSON(value))
}

func isEffect(line []byte) bool { return bytes.Contains(line, []byte(`,"effect":true,`)) }

func hasKind(line []byte, kind Kind) bool { return bytes.Contains(line, []byte(`,"kind":"`+kind+`",`)) }

func isByOwner(line []byte) bool { return bytes.Contains(line, []byte(`,"by":"`+ByOwner+`",`)) }

// isKept is true of an effect other than an agent's task change or its dispatch.
func isKept(line []byte) bool {
	return isByOwner(line) || !hasKind(line, KindTask) && !hasKind(line, KindDispatch)
}

// isPermanent is true of a kept effect other than a harness run under a rule.
func isPermanent(line []byte) bool { return isByOwner(line) || !hasKind(line, KindHarness) }

// ParseKind finds the Kind with that name.
func ParseKind(name string) (Kind, error) {
	var names []string
	for _, kind := range Kinds {
		if string(kind) == name {
			return kind, nil
		}
		names = append(names, string(kind))
	}
	return "", fmt.Errorf("kind %q is not one of %s", name, strings.Join(names, ", "))
}
