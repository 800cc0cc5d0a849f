package ipc

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// MaxRequestBytes bounds a task file.
const MaxRequestBytes = 1 << 20

// RequestSuffix ends the name of every task file. A file is written under a
// name that does not end in it, and then renamed.
const RequestSuffix = ".json"

// Type is a task file's type.
type Type string

// parsers reads the file of each type that the bridge carries. Any other type is
// the host's business. Each power's file in this package adds its own types.
var parsers = map[Type]func(file []byte) (Body, error){}

// IsCarried reports whether the bridge carries files of type t.
func (t Type) IsCarried() bool { return parsers[t] != nil }

// IsTaskOperation reports whether t is one of the five task operations.
func (t Type) IsTaskOperation() bool { return t.IsCarried() && strings.HasSuffix(string(t), "_task") }

// Request is one task file.
type Request struct {
	// ID names the reply. Only a task operation may go without one, and then
	// gets no reply.
	ID      string
	Session Session
	Body    Body
	// WaitFile, if set, lets the caller withdraw a request of which CanWithdraw holds.
	WaitFile *WaitFile
}

// Body is what a request asks for, such as a Vehicle or a ScheduleTask.
type Body interface {
	// encode returns the file's type, and a struct of its keys other than the envelope's.
	encode() (Type, any)
}

type withPayload struct {
	Payload any `json:"payload"`
}

// Encode is the task file that asks for r. It fails on text that is not UTF-8.
func (r Request) Encode() ([]byte, error) {
	kind, keys := r.Body.encode()
	file := struct {
		Type     Type      `json:"type"`
		ID       string    `json:"requestId,omitempty"`
		CancelID string    `json:"request_id,omitempty"`
		Session  Session   `json:"sessionName,omitempty"`
		WaitFile *WaitFile `json:"waitFile,omitzero"`
	}{Type: kind, ID: r.ID, Session: r.Session, WaitFile: r.WaitFile}
	if kind == TypeCancelTask {
		file.ID, file.CancelID = "", r.ID
	}
	envelope, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	members, err := json.Marshal(keys, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	// The members go inside the envelope's braces.
	return slices.Concat(envelope[:len(envelope)-1], []byte(","), members[1:]), nil
}

// NewID is a fresh request id that suits every type.
func NewID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
