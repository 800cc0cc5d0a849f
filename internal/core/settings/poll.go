package settings

import (
	"errors"
	"slices"
	"strings"
)

// Polled names, with commas between them, the workflows that the authority polls itself.
type Polled string

// Has reports whether the workflow is one of them.
func (p Polled) Has(workflow string) bool {
	return slices.Contains(strings.Split(string(p), ","), workflow)
}

// MarshalText implements encoding.TextMarshaler.
func (p Polled) MarshalText() ([]byte, error) { return []byte(p), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Polled) UnmarshalText(text []byte) error {
	names := strings.Fields(strings.ReplaceAll(string(text), ",", " "))
	for _, name := range names {
		if name != "charging" && name != "late" {
			return errors.New("it must be charging, late or charging,late")
		}
	}
	*p = Polled(strings.Join(names, ","))
	return nil
}
