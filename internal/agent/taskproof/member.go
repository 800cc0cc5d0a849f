package taskproof

import (
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// member is the value of one key, of any JSON type, because the types that a
// record allows depend on its version. The zero member is a key that is absent.
type member struct {
	kind jsontext.Kind
	// text is a string's value, and any other value as it was written.
	text string
}

func (m *member) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	m.kind = decoder.PeekKind()
	if m.kind == jsontext.KindString {
		token, err := decoder.ReadToken()
		m.text = token.String()
		return err
	}
	value, err := decoder.ReadValue()
	m.text = string(value)
	return err
}

func (m member) absent() bool   { return m.kind == jsontext.KindInvalid }
func (m member) isNull() bool   { return m.kind == jsontext.KindNull }
func (m member) isString() bool { return m.kind == jsontext.KindString }
func (m member) isTrue() bool   { return m.kind == jsontext.KindTrue }
func (m member) isBool() bool   { return m.isTrue() || m.kind == jsontext.KindFalse }
func (m member) isID() bool     { return m.isString() && m.text != "" }

// isVersion is false for "3" and for 3.0.
func (m member) isVersion(version int) bool {
	return m.kind == jsontext.KindNumber && m.text == strconv.Itoa(version)
}

// isFolder also accepts the name "errors", which the contract allows and only our host reserves.
func (m member) isFolder() bool {
	return m.isString() && (ipc.CheckFolder(m.text) == nil || strings.EqualFold(m.text, ipc.ErrorsDir))
}

// instant reads an ISO 8601 time with an offset.
func (m member) instant() (time.Time, bool) { return schedule.ParseInstant(m.text) }

func (m member) utcInstant() (time.Time, bool) {
	t, ok := m.instant()
	return t, ok && (strings.HasSuffix(m.text, "Z") || strings.HasSuffix(m.text, "+00:00"))
}

// canonicalInstant reads a time in UTC with exactly three decimals.
func (m member) canonicalInstant() (time.Time, bool) {
	t, ok := m.instant()
	return t, ok && schedule.Format(t) == m.text
}
