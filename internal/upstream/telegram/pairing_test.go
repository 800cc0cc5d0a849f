package telegram

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAnExpiredCodePairsNobody(t *testing.T) {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.OK(t, c.Secrets.Set(secret.Telegram, "7:token"))
	b := New(c, nil, nil)
	b.Refresh()
	listening := &session{Bot: b}
	invite := func(expiresIn time.Duration) {
		b.session, b.invitation = listening, &invitation{
			Invitation: Invitation{Code: "ABCDEFGH", ExpiresAt: time.Now().Add(expiresIn)}, ended: make(chan struct{}),
		}
	}
	code := &message{Text: "ABCDEFGH", Date: time.Now().Unix(), From: user{ID: 42}}

	// An invitation is still open past its time if the machine slept.
	invite(-time.Second)
	expect.Equal(t, listening.tryCode(code), false)
	_, _, err := b.awaitCode(t.Context(), b.invitation, func(Invitation) error { return nil })
	expect.Equal(t, refusal.CodeOf(err), refusal.Expired)
	expect.Equal(t, []any{b.pairing, b.invitation == nil}, []any{Pairing{}, true})

	invite(CodeLife)
	expect.Equal(t, listening.tryCode(code), true)
	expect.Equal(t, b.pairing, Pairing{Bot: 7, User: 42})
}
