package operation

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Shape names the members of an object, or of each object in an array, that
// may be shown. A member whose own Shape is nil is shown only if it is a
// scalar, so nothing can hide beneath an allowed name.
type Shape map[string]Shape

func fields(names string) Shape {
	shape := Shape{}
	for name := range strings.FieldsSeq(names) {
		shape[name] = nil
	}
	return shape
}

func (s Shape) with(name string, member Shape) Shape {
	s[name] = member
	return s
}

// has reports whether the shape names a path of members joined by dots.
func (s Shape) has(path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	inner, named := s[name]
	return named && (!nested || inner.has(rest))
}

// errMalformed quotes nothing, because the cause of a refusal is logged.
var errMalformed = errors.New("the answer is not one well-formed JSON object")

// MaxDataBytes leaves room for the envelope in the 2 MiB that clients read.
const MaxDataBytes = 2<<20 - 256

// ErrTooLarge means that a projection would pass MaxDataBytes.
var ErrTooLarge = errors.New("the answer is too large to show")

// Project appends to out what role may see of a read's answer. For Vehicles,
// answer is one row. Numbers keep their digits.
func (o *Operation) Project(out, answer []byte, role Role) ([]byte, error) {
	// Each member is judged by its own name, so a repeated name hides nothing.
	// Looking for repeats could cost ten times the size of a hostile answer.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(answer), jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != jsontext.KindBeginObject {
		return nil, errMalformed
	}
	p := projector{decoder: decoder, out: out, owner: role == Owner}
	err := p.container(o.Visible)
	if len(p.out) > MaxDataBytes {
		return nil, ErrTooLarge
	}
	if err != nil {
		return nil, errMalformed
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errMalformed
	}
	return p.out, nil
}

// projector copies a document, leaving members out.
type projector struct {
	decoder *jsontext.Decoder
	out     []byte
	owner   bool
}

// container copies the object or array that comes next.
func (p *projector) container(shape Shape) error {
	opening, err := p.decoder.ReadToken()
	if err != nil {
		return err
	}
	isObject := opening.Kind() == jsontext.KindBeginObject
	p.out = append(p.out, byte(opening.Kind()))
	empty := len(p.out)
	for {
		kind := p.decoder.PeekKind()
		if kind == jsontext.KindEndObject || kind == jsontext.KindEndArray {
			p.out = append(p.out, byte(kind))
			_, err := p.decoder.ReadToken()
			return err
		}
		before := len(p.out)
		if before > MaxDataBytes {
			return ErrTooLarge
		}
		if before > empty {
			p.out = append(p.out, ',')
		}
		var shown bool
		if isObject {
			shown, err = p.member(shape)
		} else {
			shown, err = p.value(shape)
		}
		if err != nil {
			return err
		}
		if !shown {
			p.out = p.out[:before]
		}
	}
}

func (p *projector) member(shape Shape) (shown bool, err error) {
	quoted, err := p.decoder.ReadValue()
	if err != nil {
		return false, err
	}
	name, err := jsontext.AppendUnquote(nil, quoted)
	if err != nil {
		return false, err
	}
	inner, named := shape[string(name)]
	if isCredential(name) || !named && !p.owner { // check: no-tokens-for-anyone, only-named-fields-for-non-owners
		return false, p.decoder.SkipValue()
	}
	p.out = append(p.out, quoted...)
	p.out = append(p.out, ':')
	return p.value(inner)
}

func (p *projector) value(shape Shape) (shown bool, err error) {
	kind := p.decoder.PeekKind()
	isContainer := kind == jsontext.KindBeginObject || kind == jsontext.KindBeginArray
	if isContainer && (p.owner || shape != nil) {
		return true, p.container(shape)
	}
	raw, err := p.decoder.ReadValue()
	shown = p.owner || kind == jsontext.KindNull || !isContainer && shape == nil // check: scalars-only
	if shown {
		p.out = append(p.out, raw...)
	}
	return shown, err
}

// isCredential names the members that not even the owner's agent gets.
func isCredential(name []byte) bool {
	return string(name) == "tokens" || bytes.HasPrefix(name, []byte("backseat_token"))
}
