package jsondoc

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Unmarshal decodes data and refuses unknown, repeated and wrong-case keys.
func Unmarshal(data []byte, into any) error {
	return json.Unmarshal(data, into, json.RejectUnknownMembers(true))
}

// Field is a struct member that tells absent from null from a value. Tag it
// omitzero to leave an absent one out when encoding.
type Field[T any] struct {
	Value   T
	Present bool
	Null    bool
}

// Some is a Field that holds value.
func Some[T any](value T) Field[T] { return Field[T]{Value: value, Present: true} }

// Set reports whether the member is present and not null.
func (f Field[T]) Set() bool { return f.Present && !f.Null }

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (f *Field[T]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	f.Present, f.Null = true, decoder.PeekKind() == jsontext.KindNull
	return json.UnmarshalDecode(decoder, &f.Value)
}

// MarshalJSONTo implements json.MarshalerTo.
func (f Field[T]) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if !f.Set() {
		return encoder.WriteToken(jsontext.Null)
	}
	return json.MarshalEncode(encoder, f.Value)
}
