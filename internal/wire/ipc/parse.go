package ipc

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

// Errors of ParseRequest that a caller tells apart from a malformed request.
var (
	ErrForeign    = errors.New("the type is not one that the bridge carries")
	ErrIncomplete = errors.New("the file ends before its JSON does")
	ErrCrowded    = fmt.Errorf("its payload has more than %d bytes, or %d keys, values and brackets", maxPayloadBytes, maxPayloadTokens)
)

const (
	maxIDBytes = 128
	// No valid payload is past either of these. A dozen of a group's are held at
	// once, and a decoded string takes many times the three bytes that it may in a file.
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
	e, err := readEnvelope(data)
	request := Request{Session: DefaultSession}
	if e.session == string(MaintenanceSession) {
		request.Session = MaintenanceSession
	}
	if !e.kind.IsCarried() {
		if e.kind == "" {
			return "", request, cmp.Or(err, errors.New("it has no type"))
		}
		return e.kind, request, cmp.Or(err, ErrForeign)
	}
	var idErr error
	request.ID, idErr = e.requestID()
	if err = cmp.Or(err, idErr); err != nil {
		return e.kind, request, err
	}
	body, err := parseBody(e.kind, data)
	if err == nil {
		request.Body = body
	}
	return e.kind, request, err
}

// envelope is the keys that say whose a file is and where its reply goes.
type envelope struct {
	kind         Type
	session      string
	id, cancelID *string
}

// readEnvelope is as lenient as JavaScript, so that no file of the host's own
// is taken for a malformed one. parseBody is strict about the files that are ours.
func readEnvelope(data []byte) (e envelope, err error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if err = e.read(decoder); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return e, ErrIncomplete
	}
	if err == nil && len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		err = errors.New("text follows the JSON object")
	}
	return e, err
}

func (e *envelope) read(decoder *jsontext.Decoder) error {
	token, err := decoder.ReadToken()
	if err != nil {
		return err
	}
	if token.Kind() != jsontext.KindBeginObject {
		return errors.New("it is not a JSON object")
	}
	for {
		if token, err = decoder.ReadToken(); err != nil || token.Kind() == jsontext.KindEndObject {
			return err
		}
		key := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		switch key {
		case "type":
			e.kind = Type(unquote(value))
		case "sessionName":
			e.session = unquote(value)
		case "requestId":
			e.id = unquoteUnlessNull(value)
		case "request_id":
			e.cancelID = unquoteUnlessNull(value)
		}
	}
}

// unquote is a JSON string's text, and empty for any other value.
func unquote(value jsontext.Value) string {
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

func unquoteUnlessNull(value jsontext.Value) *string {
	if value.Kind() == jsontext.KindNull {
		return nil
	}
	return new(unquote(value))
}

func (e *envelope) requestID() (string, error) {
	id := e.id
	if e.kind == TypeCancelTask {
		id = cmp.Or(e.cancelID, e.id)
	}
	switch {
	case id == nil && e.kind.IsTaskOperation():
		return "", nil
	case id == nil || !ValidID(*id):
		return "", fmt.Errorf("its request id is not 1 to %d letters, digits, _ or -", maxIDBytes)
	case e.id != nil && *e.id != *id:
		return *id, errors.New("its request_id and requestId differ")
	case e.kind == TypeTessie && (len(*id) != 32 || strings.Trim(*id, "0123456789abcdef") != ""):
		return *id, errors.New("its request id is not 32 lowercase hex digits")
	}
	return *id, nil
}

// parseBody ignores unknown keys beside the envelope's, where containers put
// role and chat fields that are never authority. A payload has exactly its keys.
func parseBody(kind Type, data []byte) (Body, error) {
	if kind.IsTaskOperation() {
		return parseTaskOperation(kind, data)
	}
	var file withPayload[jsontext.Value]
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	switch isObject := file.Payload.Kind() == jsontext.KindBeginObject; {
	case len(file.Payload) > maxPayloadBytes || isCrowded(file.Payload):
		return nil, ErrCrowded
	case kind == TypeTessie && isObject:
		return parseVehicle(file.Payload)
	case kind == TypeHarness && isObject:
		return parseRunHarness(file.Payload)
	case kind == TypeTessie && unquote(file.Payload) == policyWord:
		return Policy{}, nil
	case kind == TypeHarness && unquote(file.Payload) == listWord:
		return ListHarnesses{}, nil
	}
	return nil, errors.New("its payload is missing or unknown")
}

func isCrowded(payload []byte) bool {
	if len(payload) <= maxPayloadTokens {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(payload))
	for range maxPayloadTokens + 1 {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

func parseVehicle(payload []byte) (Body, error) {
	var p struct {
		SchemaVersion int                              `json:"schema_version"`
		Method        string                           `json:"method"`
		Path          string                           `json:"path"`
		Query         map[string]jsondoc.Field[string] `json:"query"`
		Body          jsontext.Value                   `json:"body"`
		Confirmation  jsondoc.Field[*string]           `json:"confirmation"`
	}
	if err := jsondoc.Unmarshal(payload, &p); err != nil {
		return nil, err
	}
	if p.SchemaVersion != SchemaVersion || p.Method == "" || p.Path == "" || p.Query == nil || p.Body == nil || !p.Confirmation.Present {
		return nil, errors.New("its payload needs schema_version 1, method, path, query, body and confirmation")
	}
	v := Vehicle{Method: p.Method, Path: p.Path, Query: make(map[string]string, len(p.Query)), Confirmation: p.Confirmation.Value}
	for key, value := range p.Query {
		if value.Null {
			return nil, errors.New("a query value is null")
		}
		v.Query[key] = value.Value
	}
	switch p.Body.Kind() {
	case jsontext.KindNull:
	case jsontext.KindBeginObject:
		v.Body = p.Body
	default:
		return nil, errors.New("its body is neither an object nor null")
	}
	return v, nil
}

// noNulls keeps a null argument from becoming an empty one.
var noNulls = json.WithUnmarshalers(json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *string) error {
	if decoder.PeekKind() == jsontext.KindNull {
		return errors.New("null is not a string")
	}
	return errors.ErrUnsupported
}))

func parseRunHarness(payload []byte) (Body, error) {
	var run RunHarness
	err := json.Unmarshal(payload, &run, json.RejectUnknownMembers(true), noNulls)
	return run, err
}

func parseTaskOperation(kind Type, data []byte) (Body, error) {
	switch kind {
	case TypeScheduleTask:
		var file struct {
			ScheduleTask
			Prompt longText `json:"prompt"`
			Script longText `json:"script"`
		}
		err := json.Unmarshal(data, &file)
		file.ScheduleTask.Prompt, file.ScheduleTask.Script = string(file.Prompt), string(file.Script)
		return file.ScheduleTask, err
	case TypeUpdateTask:
		var file struct {
			UpdateTask
			Prompt   *longText               `json:"prompt"`
			Script   jsondoc.Field[longText] `json:"script"`
			Timezone jsondoc.Field[string]   `json:"timezone"`
		}
		err := json.Unmarshal(data, &file)
		update := file.UpdateTask
		update.Prompt, update.Script, update.Timezone = (*string)(file.Prompt), clearedByNull(file.Script), clearedByNull(file.Timezone)
		return update, err
	}
	var named PauseTask
	err := json.Unmarshal(data, &named)
	switch kind {
	case TypeResumeTask:
		return ResumeTask(named), err
	case TypeCancelTask:
		return CancelTask(named), err
	}
	return named, err
}

func clearedByNull[T ~string](field jsondoc.Field[T]) *string {
	if !field.Present {
		return nil
	}
	return new(string(field.Value))
}

// longText is a prompt or script: a string, or a Buffer as Node serialises one.
type longText string

func (t *longText) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != jsontext.KindBeginObject {
		return json.UnmarshalDecode(decoder, (*string)(t))
	}
	err := json.UnmarshalDecode(decoder, (*NodeBuffer)(t))
	if err == nil && !utf8.ValidString(string(*t)) {
		return errors.New("a Buffer that is not UTF-8")
	}
	return err
}
