package ipc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// Errors of ParseRequest that a caller tells apart from a malformed request.
var (
	ErrForeign    = errors.New("the type is not one that the bridge carries")
	ErrIncomplete = errors.New("the file ends before its JSON does")
	ErrCrowded    = fmt.Errorf("its payload has more than %d bytes, or %d keys, values and brackets",
		maxPayloadBytes, maxPayloadTokens)
)

const (
	maxIDBytes = 128
	// No valid payload is past either of these. They bound the bridge's memory,
	// since a decoded payload can be many times the size of its file.
	maxPayloadBytes  = 256 << 10
	maxPayloadTokens = 1024
)

// ValidID reports whether id can name a reply: 1 to 128 letters, digits, _ or -.
func ValidID(id string) bool {
	return id != "" && len(id) <= maxIDBytes &&
		strings.Trim(id, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-") == ""
}

// ParseRequest reads a task file. Even when it fails, it gives as much of the
// type, ID and Session as could be read, so that the fault can be answered; an
// ID that is not empty is always valid and belongs to a type that is carried.
func ParseRequest(data []byte) (Type, Request, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	// The envelope is read as leniently as JavaScript would, so that no file of
	// the host program is taken for a malformed request. The body's parser is strict.
	var e envelope
	err := json.Unmarshal(data, &e, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	kind := Type(unquote(e.Type))
	request := Request{Session: DefaultSession}
	if unquote(e.Session) == string(MaintenanceSession) {
		request.Session = MaintenanceSession
	}
	var idErr error
	if kind.IsCarried() {
		request.ID, idErr = e.requestID(kind)
	}
	switch {
	case !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) && len(bytes.TrimSpace(data)) > 0:
		err = errors.New("it is not a JSON object")
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = ErrIncomplete
	case err != nil:
	case kind == "":
		err = errors.New("it has no type")
	case !kind.IsCarried():
		err = ErrForeign
	case idErr != nil:
		err = idErr
	default:
		request.Body, err = parsers[kind](data)
	}
	if err == nil && e.WaitFile != nil && CanWithdraw(request.Body) {
		err = json.Unmarshal(e.WaitFile, &request.WaitFile)
	}
	if err != nil {
		request.Body = nil
	}
	return kind, request, err
}

// envelope is the keys that say whose a file is and where its reply goes.
type envelope struct {
	Type     jsontext.Value  `json:"type"`
	Session  jsontext.Value  `json:"sessionName"`
	ID       *jsontext.Value `json:"requestId"`
	CancelID *jsontext.Value `json:"request_id"`
	WaitFile jsontext.Value  `json:"waitFile"`
}

// unquote is a JSON string's text, and empty for any other value.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

// requestID returns an id with an error if the id is wrong but can still name a reply.
func (e *envelope) requestID(kind Type) (string, error) {
	given := e.ID
	if kind == TypeCancelTask && e.CancelID != nil {
		given = e.CancelID
	}
	var id string
	if given != nil {
		id = unquote(*given)
	}
	switch {
	case given == nil && kind.IsTaskOperation():
		return "", nil
	case !ValidID(id): // check: request-id-is-safe-name
		return "", fmt.Errorf("its request id is not 1 to %d letters, digits, _ or -", maxIDBytes)
	case e.ID != nil && unquote(*e.ID) != id:
		return id, errors.New("its request_id and requestId differ")
	case (kind == TypeTessie || kind.IsWorkflow()) && !operation.IsHex(id, 32):
		return id, errors.New("its request id is not 32 lowercase hex digits")
	}
	return id, nil
}

// fromKeys parses a file whose own keys stand beside the envelope's. Unknown keys
// are ignored, because containers add role and chat fields, which count for nothing.
func fromKeys[T Body](data []byte) (Body, error) {
	var body T
	err := json.Unmarshal(data, &body)
	return body, err
}

// fromPayload makes the parser of a file whose body is its payload: a word or an object.
func fromPayload(parse func(payload jsontext.Value) (Body, error)) func([]byte) (Body, error) {
	return func(data []byte) (Body, error) {
		var file struct {
			Payload jsontext.Value `json:"payload"`
		}
		if err := json.Unmarshal(data, &file); err != nil {
			return nil, err
		}
		if isCrowded(file.Payload) {
			return nil, ErrCrowded
		}
		if kind := file.Payload.Kind(); kind != jsontext.KindBeginObject && kind != jsontext.KindString {
			return nil, errors.New("its payload is missing, or neither a word nor an object")
		}
		return parse(file.Payload)
	}
}

func isCrowded(payload []byte) bool {
	return len(payload) > maxPayloadBytes || jsondoc.CountTokens(payload, maxPayloadTokens) > maxPayloadTokens
}
