package secret_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// What is stored reads back as itself, and is a token that fits in a header or only what a refresh needs.
func FuzzSecret(f *testing.F) {
	const user = `{"client_id":"i","client_secret":"s","refresh_token":"1//r","token_uri":"https://a.test"}`
	for _, seed := range []string{"\ufeff7:a-b_c\r\n", "\xff\xfet\x00", "a b", user, `{"installed":` + user + "}"} {
		f.Add([]byte(seed))
	}
	visible := regexp.MustCompile(`^[!-~]+$`)
	f.Fuzz(func(t *testing.T, given []byte) {
		for _, name := range secret.Names {
			const private = "q7Zk"
			if _, err := secret.Parse(name, slices.Concat(given, []byte(private))); err != nil {
				expect.Equal(t, strings.Contains(err.Error(), private), false)
			}
			value, err := secret.Parse(name, given)
			if err != nil {
				continue
			}
			again, err := secret.Parse(name, []byte(value))
			expect.OK(t, err)
			expect.Equal(t, string(again), string(value))
			if name != secret.Calendar && name != secret.Gmail {
				expect.Equal(t, visible.MatchString(string(value)), true)
				continue
			}
			var kept map[string]string
			expect.OK(t, json.Unmarshal([]byte(value), &kept))
			delete(kept, "type")
			expect.Equal(t, slices.Sorted(maps.Keys(kept)), []string{"client_id", "client_secret", "refresh_token"})
		}
	})
}
