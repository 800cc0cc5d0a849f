package upstream

import (
	"bytes"

	"github.com/go-json-experiment/json/jsontext"
)

// maxOpenKeys bounds the keys of an object and of those around it. A strict
// decoder remembers them all to find repeats, at ten times their size.
const maxOpenKeys = 100_000

// hasTooManyKeys reads body only if it has that many colons, and only as far as
// it is JSON.
func hasTooManyKeys(body []byte) bool {
	if bytes.Count(body, []byte(":")) <= maxOpenKeys {
		return false
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for open := int64(0); open <= 2*maxOpenKeys; { // keys and their values
		within, length := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return false
		case token.Kind() == jsontext.KindEndObject:
			open -= length
		case within == jsontext.KindBeginObject:
			open++
		}
	}
	return true
}
