package secret

import (
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestEachPrivatePartOfASecretIsFoundOnItsOwn(t *testing.T) {
	s := newStore(t)
	for name, given := range map[Name]string{
		Calendar: `{"client_id":"public-id","client_secret":"client-secret","refresh_token":"1//refresh"}`,
		Telegram: "123456:bot-secret",
	} {
		value, err := Parse(name, []byte(given))
		expect.OK(t, err, s.Set(name, value))
	}
	got, want := map[string]bool{}, map[string]bool{
		"client-secret": true, "1//refresh": true, "bot-secret": true, "public-id": false, "123456": false,
	}
	for part := range want {
		got[part] = s.FoundIn("Bearer " + part)
	}
	expect.Equal(t, got, want)
}
