package google_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAChangedSecretStopsAnEmailAfterItsLastCheck(t *testing.T) {
	r := newRig(t, settings.RouteDirect)
	r.set(secret.Gmail, r.AuthorizedUser())
	account, err := r.gmail.Account(t.Context())
	expect.OK(t, err)
	email := google.Email{From: account.Address, To: "guest@example.org", Subject: "Late", Body: "Sorry."}
	_, err = account.Send(t.Context(), email, func() error {
		r.set(secret.Gmail, strings.Replace(r.AuthorizedUser(), "1234-sim", "5678-sim", 1))
		return nil
	})
	expect.Refused(t, err, refusal.Gateway)
	expect.Equal(t, len(r.mailbox.Sent()), 0)
}
