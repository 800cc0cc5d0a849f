package telegram

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// CodeLife is how long a pairing code works.
	CodeLife = 5 * time.Minute
	// MaxWrongCodes is how many wrong codes end a pairing.
	MaxWrongCodes = 5
	// codeLength gives 40 random bits.
	codeLength = 8
)

// Pairing is the one user whom a bot obeys. It is zero while there is none.
type Pairing struct{ Bot, User int64 }

const pairingFormat = "bot %d, user %d"

func (p Pairing) String() string { return fmt.Sprintf(pairingFormat, p.Bot, p.User) }

func (b *Bot) readPairing() (p Pairing, err error) {
	err = b.core.DB.Read(func(tx *state.Tx) error {
		stored, err := tx.Setting(state.PairingSetting)
		if err == nil && stored != "" {
			_, err = fmt.Sscanf(stored, pairingFormat, &p.Bot, &p.User)
		}
		return err
	})
	return p, err
}

// Pairing returns the stored pairing, and whether it is with the bot whose token is set.
func (b *Bot) Pairing() (_ Pairing, inForce bool, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	return b.pairing, b.pairedUser() != 0, b.pairingErr
}

// PairUser makes the present bot obey user, and nobody else.
func (b *Bot) PairUser(user int64) (Pairing, error) {
	if user <= 0 {
		return Pairing{}, refusal.InvalidRequest.Errorf("a user's id is above zero; a group cannot be paired")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	if b.api == nil {
		return Pairing{}, refusal.Disabled.Wrap(b.tokenErr)
	}
	b.endInvitation(errors.New("a user was paired by id meanwhile"))
	err := b.pair(user, "")
	return b.pairing, err
}

// pair needs b.mu held.
func (b *Bot) pair(user int64, via string) error {
	pairing := Pairing{Bot: b.api.bot.Id, User: user}
	err := b.core.DB.Change(func(tx *state.Tx) ([]audit.Event, error) {
		event := audit.Event{
			Kind: audit.KindService, Action: "pair", Effect: true, By: audit.ByOwner,
			Via: via, Subject: pairing.String(),
		}
		return []audit.Event{event}, tx.SetSetting(state.PairingSetting, pairing.String()) // check: pairing-logged
	})
	if err == nil {
		b.obey(pairing)
	}
	return err
}

// obey needs b.mu held. The earlier phone may be lost, so no late yes from it may still be used.
func (b *Bot) obey(pairing Pairing) {
	b.pairing = pairing
	b.restart()
	b.core.Desk.VoidLateYeses() // check: unpairing-voids-late-yes
}

// Unpair leaves the bot obeying nobody, at once and even on a full disk.
func (b *Bot) Unpair() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	b.endInvitation(errors.New("the bot was unpaired meanwhile"))
	b.obey(Pairing{})
	event := audit.Event{Kind: audit.KindService, Action: "unpair"}
	return b.core.DB.Revoke(state.Revocation{Kind: state.Unpair, Event: event}) // check: unpairing-stored
}

// Invitation is what the owner needs to pair.
type Invitation struct {
	BotName, Code string
	ExpiresAt     time.Time
}

// invitation is a pairing that waits for its code. The bot's lock guards it.
type invitation struct {
	Invitation
	wrong int
	// ended is closed once userName and pairing, or else err, are set.
	ended    chan struct{}
	pairing  Pairing
	userName string
	err      error
}

// Invite has show tell the owner a one-time code, and pairs whoever sends that
// code to the bot. An earlier pairing stands until then. It returns the name
// that the new user goes by, which is their own text.
func (b *Bot) Invite(ctx context.Context, show func(Invitation) error) (_ Pairing, userName string, _ error) {
	open, err := b.invite(ctx)
	if err != nil {
		return Pairing{}, "", err
	}
	return b.awaitCode(ctx, open, show)
}

func (b *Bot) awaitCode(ctx context.Context, open *invitation, show func(Invitation) error) (Pairing, string, error) {
	expired := refusal.Expired.Errorf("the code was not sent to the bot within %v", CodeLife)
	ctx, cancel := context.WithDeadlineCause(ctx, open.ExpiresAt, expired)
	defer cancel()
	err := show(open.Invitation)
	if err == nil {
		select {
		case <-open.ended:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.invitation == open {
		b.invitation, open.err = nil, err
	}
	if b.pairedUser() == 0 && b.invitation == nil {
		b.restart()
	}
	return open.pairing, open.userName, open.err
}

func (b *Bot) invite(ctx context.Context) (*invitation, error) {
	b.mu.Lock()
	b.refresh()
	api, err := b.api, b.tokenErr
	b.mu.Unlock()
	if api == nil {
		return nil, refusal.Disabled.Wrap(err)
	}
	name, failed := api.username(ctx)
	if failed != nil {
		return nil, refusal.Provider.Errorf("%w. %s", failed, failed.fix)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endInvitation(errors.New("a newer code took this one's place"))
	b.invitation = &invitation{
		Invitation: Invitation{BotName: name, Code: rand.Text()[:codeLength], ExpiresAt: time.Now().Add(CodeLife)},
		ended:      make(chan struct{}),
	}
	if b.session == nil {
		b.restart()
	}
	return b.invitation, nil
}

// endInvitation needs b.mu held. A nil err means that the code came.
func (b *Bot) endInvitation(err error) {
	if open := b.invitation; open != nil {
		b.invitation, open.err = nil, refusal.Denied.Wrap(err)
		close(open.ended)
	}
}

// tryCode pairs the sender of a private message that holds the open invitation's code.
func (s *session) tryCode(m *message) (paired bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := s.invitation
	// A link to the bot sends the code after /start.
	given := strings.ToUpper(strings.TrimSpace(strings.TrimPrefix(m.Text, "/start")))
	switch {
	// The wall clock counts the time that the machine slept.
	case open == nil || s.session != s || time.Now().After(open.ExpiresAt.Round(0)): // check: pairing-code-expires
	case subtle.ConstantTimeCompare([]byte(given), []byte(open.Code)) == 1: // check: pairing-needs-code
		err := s.pair(m.From.ID, via(m.From.ID))
		open.pairing, open.userName = s.pairing, m.From.FirstName
		s.endInvitation(err)
		return err == nil
	case given == "" || given[0] == '/' || m.Date < open.ExpiresAt.Add(-CodeLife).Unix():
		// A command is no guess, and nor is what was sent before the code existed.
	default:
		if open.wrong++; open.wrong >= MaxWrongCodes { // check: few-pairing-tries
			s.endInvitation(fmt.Errorf("the bot was sent %d wrong codes, so the code no longer works", open.wrong))
		}
	}
	return false
}
