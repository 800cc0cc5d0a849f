package secret

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// AnySet reports whether any secret is stored.
func (s Store) AnySet() bool {
	return slices.ContainsFunc(Names, func(name Name) bool { return !s.SetAt(name).IsZero() })
}

// FoundIn reports whether text contains a stored secret, or the secret part of one.
func (s Store) FoundIn(text string) bool {
	return slices.ContainsFunc(Names, func(name Name) bool {
		value, err := s.Get(name)
		return err == nil && slices.ContainsFunc(partsOf(name, string(value)), func(part string) bool {
			return strings.Contains(text, part)
		})
	})
}

// partsOf leaves out what is public, since the rest is as secret in any other wrapping.
func partsOf(name Name, value string) []string {
	switch name {
	case Calendar, Gmail:
		var user authorizedUser
		_ = json.Unmarshal([]byte(value), &user)              // Parse wrote it
		return []string{user.ClientSecret, user.RefreshToken} // check: client-secret-found, refresh-token-found
	case Telegram:
		_, afterBotID, _ := strings.Cut(value, ":")
		return []string{afterBotID} // check: bot-secret-found
	}
	return []string{value}
}
