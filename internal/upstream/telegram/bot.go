// Package telegram is the owner's phone: a bot that shows notices to one paired
// user, and takes that user's answers and commands. It always goes direct,
// because its token must never be one that a gateway could grant to an agent.
package telegram

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/upstream"
)

// conflictMemory is how long doctor tells of another program's poll. Two
// programs interrupt each other in turn, so at any one moment all may look well.
const conflictMemory = 10 * time.Minute

var botName = regexp.MustCompile(`^\w{1,64}$`)

// Bot is the Telegram channel, in the shape of a gate.Power.
type Bot struct {
	core *core.Core
	// status is the answer to /status.
	status func() string
	// cancelEmails ends every proposal to email someone, and counts them.
	cancelEmails func() (int, error)
	running      sync.WaitGroup

	mu sync.Mutex
	// serving is nil unless the service runs.
	serving context.Context
	// tokenSetAt is when the secret behind api was stored.
	tokenSetAt time.Time
	loaded     bool
	api        *api
	tokenErr   error // why api is nil
	pairing    Pairing
	pairingErr error
	invitation *invitation
	conflictAt time.Time
	// session is nil while none runs. latest outlasts it, so that the next one does
	// not handle again the updates that it left unconfirmed.
	session, latest *session
}

// New returns the bot of an open data directory. It reads and sends nothing.
func New(c *core.Core, status func() string, cancelEmails func() (int, error)) *Bot {
	return &Bot{core: c, status: status, cancelEmails: cancelEmails}
}

// Start implements gate.Power.
func (b *Bot) Start(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serving, b.loaded = ctx, false
	b.refresh()
	return nil
}

// Close implements gate.Power.
func (b *Bot) Close() {
	b.mu.Lock()
	b.serving = nil
	b.restart()
	b.mu.Unlock()
	b.running.Wait()
}

// Refresh takes up a new or removed secret. Otherwise it costs one system call.
func (b *Bot) Refresh() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
}

func (b *Bot) refresh() {
	setAt := b.core.Secrets.SetAt(secret.Telegram)
	if b.loaded && setAt.Equal(b.tokenSetAt) {
		return
	}
	b.tokenSetAt, b.api, b.conflictAt = setAt, nil, time.Time{}
	token, err := b.core.Secrets.Get(secret.Telegram)
	if err == nil {
		b.api, err = newAPI(token, b.core.Settings.Direct)
	}
	b.tokenErr = err
	b.pairing, b.pairingErr = b.readPairing()
	// A fault that the owner can mend without a new secret, such as its mode, is looked at again.
	b.loaded = b.pairingErr == nil && (err == nil || errors.Is(err, secret.ErrNotSet))
	b.endInvitation(errors.New("the secret telegram changed; run authority telegram pair again"))
	b.restart()
}

// pairedUser is the user whom the present bot obeys, or zero. It needs b.mu held.
func (b *Bot) pairedUser() int64 {
	if b.api == nil || b.pairing.Bot != b.api.bot.Id { // check: pairing-bound-to-bot
		return 0
	}
	return b.pairing.User
}

// restart ends the session, and begins one for the present token and pairing if
// there is anyone to listen for. It needs b.mu held.
func (b *Bot) restart() {
	earlier := b.latest
	if earlier != nil {
		earlier.stop()
	}
	b.session = nil
	if b.serving == nil || b.api == nil || b.pairedUser() == 0 && b.invitation == nil {
		return
	}
	ctx, stop := context.WithCancel(b.serving)
	s := &session{
		Bot: b, api: b.api, apiSetAt: b.tokenSetAt, owner: b.pairedUser(), stop: stop, ended: make(chan struct{}),
	}
	b.session, b.latest = s, s
	b.running.Go(func() {
		defer close(s.ended)
		if earlier != nil {
			<-earlier.ended // two polls of one bot would interrupt each other
			if earlier.api.bot.Id == s.api.bot.Id {
				s.offset = earlier.offset
			}
		}
		s.run(ctx)
	})
}

// Health implements gate.Power.
func (b *Bot) Health() gate.Health {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refresh()
	health := gate.Health{Name: "Telegram", On: !errors.Is(b.tokenErr, secret.ErrNotSet)}
	fail := func(fault error, fix string) {
		health.Fault = fault
		health.Findings.Add("telegram", gate.Fail, fault, fix)
	}
	setting, isSetting := errors.AsType[*upstream.Failure](b.tokenErr)
	switch failed := b.session.fault(); {
	case !health.On:
		health.Findings.Add("telegram", gate.Off, "the secret telegram is not set", "")
	case isSetting:
		fail(errors.New(setting.Detail()), setting.Fix)
	case b.tokenErr != nil:
		fail(b.tokenErr, fixRejected)
	case b.pairingErr != nil:
		fail(b.pairingErr, gate.StoresFix)
	case b.pairedUser() == 0:
		fail(errors.New("nobody is paired with this bot"), "Run authority telegram pair.")
	case failed != nil:
		fail(failed, failed.fix)
	case time.Since(b.conflictAt) < conflictMemory:
		health.Findings.Add("telegram", gate.Warn, "another program has just taken this bot's updates", fixConflict)
	default:
		health.Findings.Add("telegram", gate.OK, fmt.Sprintf("paired with user %d", b.pairedUser()), "")
	}
	return health
}

// Probe implements gate.Power. It asks Telegram who the bot is, and sends nobody anything.
func (b *Bot) Probe(ctx context.Context) (found gate.Findings) {
	b.mu.Lock()
	api := b.api // Health has loaded it
	b.mu.Unlock()
	if api == nil {
		return nil
	}
	if name, failed := api.username(ctx); failed != nil {
		found.Add("telegram bot", gate.Fail, failed, failed.fix)
	} else {
		found.Add("telegram bot", gate.OK, "@"+name+" answers, and has no webhook", "")
	}
	return found
}
