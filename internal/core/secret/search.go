package secret

import (
	"slices"
	"strings"
)

// AnySet reports whether any secret is stored.
func (s Store) AnySet() bool {
	return slices.ContainsFunc(Names, func(name Name) bool { return !s.SetAt(name).IsZero() })
}

// FoundIn reports whether text contains a stored secret.
func (s Store) FoundIn(text string) bool {
	return slices.ContainsFunc(Names, func(name Name) bool {
		value, err := s.Get(name)
		return err == nil && strings.Contains(text, string(value))
	})
}
