package ipc

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// NodeBuffer is the bytes of a Buffer, as Node serialises one.
type NodeBuffer string

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (b *NodeBuffer) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type octet byte // a []byte would be read as base64
	var buffer struct {
		Type string  `json:"type"`
		Data []octet `json:"data"`
	}
	if err := json.UnmarshalDecode(decoder, &buffer); err != nil {
		return err
	}
	if *b = NodeBuffer(buffer.Data); buffer.Type != "Buffer" || buffer.Data == nil {
		return errors.New("neither a string nor a Buffer")
	}
	return nil
}
