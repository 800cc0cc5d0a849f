package jsondoc

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// CountTokens counts the keys, values and brackets of text, as far as it is JSON, and
// stops at one past limit. Decoded text takes memory by that count, and not by its size.
func CountTokens(text []byte, limit int) (count int) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), Tolerant)
	for ; count <= limit; count++ {
		if _, err := decoder.ReadToken(); err != nil {
			break
		}
	}
	return count
}
