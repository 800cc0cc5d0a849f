// Package jsondoc reads JSON strictly. Parse serves the files that owners
// edit, reporting every fault with its field and position. Field and Unmarshal
// serve the formats that programs write.
package jsondoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/host-authority/host-authority/internal/base/printable"
)

// Node is one value in a document. An accessor that meets the wrong type
// records a fault and returns false. The zero Node is an absent member, whose
// accessors return false and record nothing.
type Node struct {
	report *report
	field  string
	offset int
	raw    jsontext.Value
}

// Text decodes a file as an editor saved it: UTF-8, or UTF-8 or UTF-16 with a
// byte-order mark.
func Text(saved []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return text, err
}

// Parse returns the root of a saved file, or Faults if it is not JSON.
func Parse(saved []byte) (Node, error) { return parse(saved) }

// ParseInParts is Parse for a file whose parts stand or fall alone. A repeated
// key or a string that is not Unicode is a fault only of the node that reads it.
func ParseInParts(saved []byte) (Node, error) { return parse(saved, Tolerant) }

// Tolerant lets through, unchanged, all that ParseInParts does.
var Tolerant = json.JoinOptions(
	jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

func parse(saved []byte, options ...json.Options) (Node, error) {
	text, err := Text(saved)
	if err != nil {
		return Node{}, err
	}
	root := Node{report: &report{text: text}}
	if err := json.Unmarshal(text, &root.raw, options...); err != nil {
		root.syntaxFault(err)
		return Node{}, root.Err()
	}
	root.offset = bytes.Index(text, root.raw[:1])
	return root, nil
}

func (n Node) syntaxFault(err error) {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		n.offset, err = int(syntax.ByteOffset), syntax.Err
		if errors.Is(err, jsontext.ErrDuplicateName) {
			n.Faultf("key %s appears twice", quote(syntax.JSONPointer.LastToken()))
			return
		}
	}
	text := n.report.text
	rest := text[min(n.offset, len(text)):]
	// The decoder stops at such a comma or at the bracket after it.
	comma := bytes.LastIndexByte(text[:min(n.offset+1, len(text))], ',')
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		n.Faultf("the file is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		n.Faultf("the file ends before the JSON does")
	case bytes.HasPrefix(rest, []byte("/")), bytes.HasPrefix(rest, []byte("#")):
		n.Faultf("JSON does not allow comments")
	case comma >= 0 && bytes.IndexAny(bytes.TrimSpace(text[comma+1:]), "]}") == 0:
		n.offset = comma
		n.Faultf("JSON does not allow a trailing comma")
	default:
		n.Faultf("not valid JSON in UTF-8: %s", printable.Line(err.Error()))
	}
}

// Present reports whether the member exists, even as null.
func (n Node) Present() bool { return n.raw != nil }

// IsNull reports whether the value is JSON null.
func (n Node) IsNull() bool { return n.raw.Kind() == jsontext.KindNull }

// Raw is the value as it was written.
func (n Node) Raw() jsontext.Value { return n.raw }

// Members returns an object's members, with a fault for each required key that is missing.
func (n Node) Members(required ...string) (map[string]Node, bool) {
	if !n.is(jsontext.KindBeginObject, "an object") {
		return nil, false
	}
	members := map[string]Node{}
	n.children(func(key string, child Node) {
		if members[key].Present() {
			child.Faultf("key %s appears twice", quote(key))
		}
		members[key] = child
	})
	for _, key := range required {
		if !members[key].Present() {
			n.Faultf("key %q is missing", key)
		}
	}
	return members, true
}

// Object is Members, with a fault for each unknown key too.
func (n Node) Object(required []string, optional ...string) (map[string]Node, bool) {
	members, ok := n.Members(required...)
	known := slices.Concat(required, optional)
	for key, member := range members {
		if !slices.Contains(known, key) {
			member.Faultf("unknown key %s; the keys here are %s", quote(key), strings.Join(known, ", "))
		}
	}
	return members, ok
}

// Array returns an array's elements.
func (n Node) Array() ([]Node, bool) {
	if !n.is(jsontext.KindBeginArray, "an array") {
		return nil, false
	}
	var elements []Node
	n.children(func(_ string, child Node) { elements = append(elements, child) })
	return elements, true
}

// String returns a string's value.
func (n Node) String() (value string, ok bool) {
	if !n.is(jsontext.KindString, "a string") {
		return "", false
	}
	if json.Unmarshal(n.raw, &value) != nil {
		n.Faultf("must be valid Unicode, in UTF-8")
		return "", false
	}
	return value, true
}

// Bool returns a boolean's value.
func (n Node) Bool() (value, ok bool) {
	if n.raw.Kind() == jsontext.KindTrue {
		return true, true
	}
	return false, n.is(jsontext.KindFalse, "true or false")
}

// Float returns a number from least to most.
func (n Node) Float(least, most float64) (float64, bool) {
	value, err := strconv.ParseFloat(string(n.raw), 64)
	if err != nil || value < least || value > most {
		n.Faultf("must be a number from %v to %v", least, most)
		return 0, false
	}
	return value, true
}

// Int returns a whole number from least to most, however it is written.
func (n Node) Int(least, most int) (int, bool) {
	value, err := strconv.ParseFloat(string(n.raw), 64)
	if err != nil || value != math.Trunc(value) || value < float64(least) || value > float64(most) {
		n.Faultf("must be a whole number from %d to %d", least, most)
		return 0, false
	}
	return int(value), true
}

func (n Node) is(kind jsontext.Kind, name string) bool {
	if n.raw.Kind() != kind {
		n.Faultf("must be %s", name)
		return false
	}
	return true
}

// children walks a container. Parse checked the syntax, so reading cannot fail.
func (n Node) children(visit func(key string, child Node)) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(n.raw), Tolerant)
	_, _ = decoder.ReadToken()
	for index := 0; !strings.ContainsRune("]}", rune(decoder.PeekKind())); index++ {
		if index == maxChildren {
			n.Faultf("has more than %d entries, which is the limit", maxChildren)
			return
		}
		key, field := "", fmt.Sprintf("%s[%d]", n.field, index)
		if n.raw.Kind() == jsontext.KindBeginObject {
			name, _ := decoder.ReadToken()
			key = name.String()
			field = strings.TrimPrefix(n.field+"."+printable.Line(printable.Cut(key, maxKeyShown)), ".")
		}
		value, _ := decoder.ReadValue()
		end := int(decoder.InputOffset())
		start := end - len(value)
		visit(key, Node{report: n.report, field: field, offset: n.offset + start, raw: n.raw[start:end]})
	}
}

const (
	// maxChildren bounds the Nodes of one array or object, each of which takes
	// far more memory than its element, which may be two bytes of the file.
	maxChildren = 100_000
	maxKeyShown = 64
)

func quote(key string) string { return printable.Quote(printable.Cut(key, maxKeyShown)) }
