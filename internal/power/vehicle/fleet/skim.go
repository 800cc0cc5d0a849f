package fleet

import (
	"bytes"
	"errors"
	"hash/maphash"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	errTooLarge = errors.New("the results are too large")
	nameSeed    = maphash.MakeSeed()
)

// skimmer reads each row of a list once. A row has hundreds of members, of which
// seven matter, and a strict decoder allocates for each name to find repeats.
// The skimmer only proves that a row is plain, and leaves any other to that decoder.
type skimmer struct {
	decoder *jsontext.Decoder // lenient, and reading answer
	answer  []byte

	// These are about the row that is being read.
	start   int
	outline []byte   // the row with only the members that isDecoded names
	names   []uint64 // a hash of each name in the objects that are open
	repeats bool     // whether an object may have a name twice
}

// isDecoded reports whether the type row has a field of that name, at any depth.
func isDecoded(quotedName []byte) bool {
	switch string(quotedName) {
	case `"vin"`, `"is_active"`, `"access_type"`, `"last_state"`, `"display_name"`, `"vehicle_config"`, `"car_type"`:
		return true
	}
	return false
}

// next returns the next row, and a text that a strict decoder judges as it would
// the row. That text is valid until the next call.
func (s *skimmer) next() (raw, equivalent []byte, err error) {
	s.start = len(s.answer) - len(bytes.TrimLeft(s.answer[s.decoder.InputOffset():], ", \t\r\n"))
	s.outline, s.repeats = s.outline[:0], false
	if err := s.value(true); err != nil {
		return nil, nil, err
	}
	raw = s.answer[s.start:s.decoder.InputOffset()]
	// An escape can spell a name in a second way, or half of a surrogate pair.
	if s.repeats || bytes.IndexByte(raw, '\\') >= 0 || !utf8.Valid(raw) {
		return raw, raw, nil
	}
	return raw, s.outline, nil
}

// value reads the next value, and adds it to the outline if it is kept.
func (s *skimmer) value(kept bool) (err error) {
	switch s.decoder.PeekKind() {
	case jsontext.KindBeginObject:
		err = s.object(kept)
	case jsontext.KindBeginArray:
		s.write(kept, []byte("[]")) // no field takes an array, whatever it holds
		err = s.array()
	default:
		var scalar jsontext.Value
		scalar, err = s.decoder.ReadValue()
		s.write(kept, scalar)
	}
	if err == nil && int(s.decoder.InputOffset())-s.start > maxRowBytes {
		return errTooLarge
	}
	return err
}

func (s *skimmer) array() error {
	_, err := s.decoder.ReadToken()
	for err == nil && s.decoder.PeekKind() != jsontext.KindEndArray {
		err = s.value(false)
	}
	if err == nil {
		_, err = s.decoder.ReadToken()
	}
	return err
}

func (s *skimmer) object(kept bool) error {
	if _, err := s.decoder.ReadToken(); err != nil {
		return err
	}
	s.write(kept, []byte("{"))
	first, empty := len(s.names), len(s.outline)
	for s.decoder.PeekKind() != jsontext.KindEndObject {
		name, err := s.decoder.ReadValue()
		if err != nil {
			return err
		}
		s.names = append(s.names, maphash.Bytes(nameSeed, name))
		memberKept := kept && isDecoded(name)
		s.write(memberKept && len(s.outline) > empty, []byte(","))
		s.write(memberKept, name)
		s.write(memberKept, []byte(":"))
		if err := s.value(memberKept); err != nil {
			return err
		}
	}
	own := s.names[first:]
	slices.Sort(own)
	s.repeats = s.repeats || len(slices.Compact(own)) < len(own)
	s.names = s.names[:first]
	s.write(kept, []byte("}"))
	_, err := s.decoder.ReadToken()
	return err
}

func (s *skimmer) write(kept bool, text []byte) {
	if kept {
		s.outline = append(s.outline, text...)
	}
}
