package scenario_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/upstream/telegram"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	phoneUser = testbed.PhoneUser
	stranger  = 666
)

// phoneHost is a running host with a paired bot, on which unlock asks.
type phoneHost struct {
	*host
	bot     *simulator.Telegram
	service *testbed.Process
}

func newPhoneHost(t *testing.T) *phoneHost {
	h := &phoneHost{host: newHost(t)}
	h.LogLevel = slog.LevelDebug
	h.service = h.start()
	h.bot = h.PairPhone()
	h.Run("rules", "add", "ask", "--control", "unlock")
	return h
}

func (h *host) unlockLater() <-chan error {
	done := make(chan error, 1)
	go func() { done <- h.control(ipc.NewID(), "unlock") }()
	return done
}

// message waits for a message that holds text and is no earlier than the one numbered from.
func (h *phoneHost) message(from int64, text string) simulator.Message {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), testbed.Patience)
	defer cancel()
	m, err := h.bot.Await(ctx, func(m simulator.Message) bool { return m.ID >= from && strings.Contains(m.Text, text) })
	if err != nil {
		h.t.Fatalf("no message says %q: %+v", text, h.bot.Messages())
	}
	return m
}

func (h *phoneHost) nextID() int64 { return int64(len(h.bot.Messages()) + 1) }

// ask starts an unlock, and returns its card.
func (h *phoneHost) ask() (simulator.Message, <-chan error) {
	h.t.Helper()
	from := h.nextID()
	done := h.unlockLater()
	return h.message(from, "asks: unlock Red"), done
}

// command has the paired user write, and waits for the reply.
func (h *phoneHost) command(text string, age time.Duration, reply string) {
	h.t.Helper()
	from := h.nextID()
	h.bot.Write(simulator.Written{User: phoneUser, Text: text, Age: age})
	h.message(from, reply)
}

func (h *phoneHost) awaitConfirmed() {
	h.t.Helper()
	testbed.Eventually(h.t, "every update is confirmed", func() bool { return h.bot.Unconfirmed() == 0 })
}

func (h *phoneHost) awaitStatus(part string) {
	h.t.Helper()
	testbed.Eventually(h.t, "status says "+part, func() bool { return strings.Contains(h.Try("status").Stdout, part) })
}

// failCalls gives each call of method the fault, and counts them.
func (h *phoneHost) failCalls(method string, fault *simulator.Fault) *atomic.Int32 {
	var calls atomic.Int32
	h.bot.Intercept(func(request simulator.Request) *simulator.Fault {
		if !strings.HasSuffix(request.Path, "/"+method) {
			return nil
		}
		calls.Add(1)
		return fault
	})
	return &calls
}

func TestAPressOnThePhoneDecides(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	card, done := h.ask()
	expect.Says(t, card.Text, family+"@chat.test", simulator.OwnedVIN, "Always lets")
	expect.Equal(t, card.Inert, true)
	h.bot.Press(phoneUser, card, "Deny")
	h.expectRefused(<-done, refusal.ApprovalDenied)
	expect.Equal(t, len(h.message(card.ID, "denied unlock Red").Buttons), 0)

	card, done = h.ask()
	h.bot.Press(phoneUser, card, "Once")
	h.bot.Press(phoneUser, card, "Always")
	expect.OK(t, <-done)
	expect.Equal(t, h.message(card.ID, "allowed unlock Red for control, once").Inert, true)
	testbed.Eventually(t, "each press is acknowledged", func() bool { return len(h.bot.Toasts()) == 3 })
	expect.Says(t, strings.Join(h.bot.Toasts(), " "), "Denied.", "Allowed once.", "did not count")
	expect.Equal(t, []int{h.sim.Posts(), len(h.rules())}, []int{1, 1})

	card, done = h.ask()
	h.bot.Press(phoneUser, card, "Always")
	expect.OK(t, <-done, h.control(ipc.NewID(), "unlock"))
	expect.Equal(t, h.effects(audit.KindTessie, "answer")[2].Via, fmt.Sprint("telegram: user ", phoneUser))
	first := h.notices()[0]
	expect.Equal(t, []string{first.Kind, first.State, first.MessageId}, []string{"question", "submitted", "1"})
}

func TestOnlyThePairedUserOnTheVeryCardCounts(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	earlier, done := h.ask()
	h.bot.Press(phoneUser, earlier, "Deny")
	h.expectRefused(<-done, refusal.ApprovalDenied)
	card, done := h.ask()
	elsewhere, inGroup, inStrangersChat := card, card, card
	elsewhere.ID, inGroup.Chat, inStrangersChat.Chat = earlier.ID, -phoneUser, stranger
	h.bot.Press(stranger, card, "Once")
	h.bot.Press(stranger, inStrangersChat, "Once")
	for _, m := range []simulator.Message{earlier, elsewhere, inGroup} {
		h.bot.Press(phoneUser, m, "Once")
	}
	h.bot.Press(phoneUser, card, "no such button")
	h.bot.Say(stranger, "/pause")
	h.bot.Write(simulator.Written{User: phoneUser, Chat: -5, Text: "/pause"})
	h.bot.Write(simulator.Written{User: phoneUser, Text: "/pause", Forwarded: true})
	h.command("/status", 0, "Approvals: on; 1 WAITING FOR APPROVAL")
	expect.Equal(t, h.isPaused(), false)
	expect.Equal(t, []int{h.sim.Posts(), len(done), len(h.bot.Messages())}, []int{0, 0, 3})

	h.Run("telegram", "unpair")
	expect.Says(t, h.Run("telegram", "show"), "Nobody")
	h.bot.Press(phoneUser, card, "Once")
	h.Run("telegram", "pair", "--user", fmt.Sprint(stranger))
	h.bot.Press(stranger, inStrangersChat, "Once") // the same message id, in another chat
	h.awaitConfirmed()
	expect.Equal(t, []int{h.sim.Posts(), len(done)}, []int{0, 0})
}

func TestAQuestionTooLongForACardCannotBeApprovedThere(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	done := make(chan error, 1)
	go func() { done <- h.echo(ipc.NewID(), slices.Repeat([]string{strings.Repeat("x", 400)}, 10)...) }()
	card := h.message(1, "too long to show")
	expect.Equal(t, len(card.Buttons), 1)
	card.Buttons = map[string]string{"Deny": card.Buttons["Deny"], "Once": strings.Replace(card.Buttons["Deny"], "denied", "once", 1)}
	h.bot.Press(phoneUser, card, "Once")
	h.bot.Press(phoneUser, card, "Deny")
	h.expectRefused(<-done, refusal.ApprovalDenied)
}

func TestACommandActsOnlyOnceAndInTime(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	h.command("/pause", telegram.MaxCommandAge+time.Second, "did nothing")
	expect.Equal(t, h.isPaused(), false)
	h.command("/pause", 0, "Paused.")
	h.expectRefused(h.control(ipc.NewID(), "lock"), refusal.Paused)
	h.command("/resume", time.Hour, "did nothing")
	h.command("/resume", 20*time.Second, "before the latest pause")
	h.command("/status", 0, "PAUSED")
	h.command("/resume@"+simulator.BotName, 0, "Resumed.")
	expect.OK(t, h.control(ipc.NewID(), "lock"))
	expect.Equal(t, h.effects(audit.KindService, "resume")[0].Via, fmt.Sprint("telegram: user ", phoneUser))

	// The service dies with a pause stored and its update not yet confirmed.
	h.awaitConfirmed()
	var pausedFirst atomic.Bool
	h.bot.Intercept(func(request simulator.Request) *simulator.Fault {
		if !strings.HasSuffix(request.Path, "/getUpdates") {
			return nil
		}
		status, _ := h.Admin.Status(t.Context(), &pb.StatusRequest{})
		pausedFirst.CompareAndSwap(false, status.GetPaused())
		return simulator.TelegramError(http.StatusBadGateway, "Bad Gateway")
	})
	h.command("/pause", 0, "Paused.")
	testbed.Eventually(t, "the pause comes before the next poll", pausedFirst.Load)
	h.service.Kill()
	expect.Equal(t, h.bot.Unconfirmed(), 1)
	h.bot.Intercept(nil)
	h.Run("resume")
	h.Serve()
	h.awaitConfirmed()
	expect.Equal(t, h.isPaused(), false)
}

func TestACardShowsItsEndingAfterARestart(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	edits := h.failCalls("editMessageText", &simulator.Fault{Drop: true})
	answered, done := h.ask()
	h.bot.Press(phoneUser, answered, "Once")
	expect.OK(t, <-done)
	testbed.Eventually(t, "an edit has failed", func() bool { return edits.Load() > 0 })
	open, done := h.ask()
	testbed.Eventually(t, "the card is submitted", func() bool { return h.notices()[1].State == "submitted" })
	h.service.Kill()
	expect.Equal(t, <-done != nil, true)
	h.bot.Intercept(nil)
	h.bot.Press(phoneUser, open, "Once")

	h.Serve()
	expect.Equal(t, h.message(answered.ID, "allowed unlock Red").ID, answered.ID)
	expect.Equal(t, len(h.message(open.ID, "because the authority stopped").Buttons), 0)
	h.awaitConfirmed()
	expect.Equal(t, []int{h.sim.Posts(), len(h.bot.Messages())}, []int{1, 2})
}

func TestACardIsRepeatedOnlyIfTelegramCertainlyRefusedIt(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		fault           *simulator.Fault
		state           string
		calls, messages int
	}{
		"429":            {simulator.TelegramRateLimited(1), "submitted", 2, 1},
		"blocked":        {simulator.TelegramError(403, "Forbidden: bot was blocked by the user"), "submitted", 2, 1},
		"answer lost":    {&simulator.Fault{Act: true, Drop: true}, "uncertain", 1, 1},
		"500":            {simulator.TelegramError(500, "Internal Server Error"), "uncertain", 1, 0},
		"no message id":  {&simulator.Fault{Body: `{"ok":true,"result":null}`}, "uncertain", 1, 0},
		"redirect":       {&simulator.Fault{Status: 307, Header: http.Header{"Location": {"sendMessage"}}}, "uncertain", 1, 0},
		"endless answer": {&simulator.Fault{Body: strings.Repeat(" ", 9<<20) + `{"ok":true,"result":{"message_id":1}}`}, "uncertain", 1, 0},
		"400":            {simulator.TelegramError(400, "Bad Request: message is too long"), "not_sent", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newPhoneHost(t)
			calls := make(chan time.Time, 10)
			h.bot.Intercept(func(request simulator.Request) *simulator.Fault {
				if !strings.HasSuffix(request.Path, "/sendMessage") {
					return nil
				}
				if calls <- time.Now(); len(calls) == 1 {
					return test.fault
				}
				return nil
			})
			h.unlockLater()
			testbed.Eventually(t, "the notice is "+test.state, func() bool {
				all := h.notices()
				return len(all) == 1 && all[0].State == test.state && all[0].MessageId+all[0].Detail != ""
			})
			h.command("/status", 0, "Running.")
			expect.Equal(t, []int{len(calls) - 1, len(h.bot.Messages()) - 1}, []int{test.calls, test.messages})
			if first := <-calls; name == "429" && (<-calls).Sub(first) < time.Second {
				t.Fatal("the bot did not wait as it was told to")
			}
		})
	}
}

func TestTheBotOutlastsConflictsAndOutages(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	expect.Says(t, h.Try("doctor").Stdout, "paired with user", "@"+simulator.BotName+" answers")
	h.bot.PollElsewhere()
	h.command("/status", 0, "Running.")
	expect.Says(t, h.Try("doctor").Stdout, "another program has just taken")

	h.bot.SetWebhook("https://elsewhere.test/")
	h.awaitStatus("another program or a webhook")
	expect.Says(t, h.Try("doctor").Stdout, "a bot of its own")
	h.sim.InterceptConnect(func(simulator.Request) *simulator.Fault { return &simulator.Fault{Drop: true} })
	h.sim.CloseTunnels()
	h.bot.SetWebhook("")
	h.awaitStatus("Telegram cannot be reached")
	done := h.unlockLater()
	h.awaitStatus("1 WAITING FOR APPROVAL")
	expect.Equal(t, len(h.notices()), 0)

	h.sim.InterceptConnect(nil)
	h.bot.Press(phoneUser, h.message(1, "asks: unlock Red"), "Once")
	expect.OK(t, <-done)
}

func TestTheBotsTokenIsShownNowhere(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	_, secret, _ := strings.Cut(h.bot.Token, ":")
	var shown strings.Builder
	for _, fault := range []*simulator.Fault{
		simulator.TelegramError(http.StatusUnauthorized, "no bot "+h.bot.Token),
		simulator.TelegramError(http.StatusBadRequest, "bad path /bot"+h.bot.Token),
		{Drop: true, Raw: "/bot" + h.bot.Token + " is no status line\r\n\r\n"},
		{Status: http.StatusFound, Header: http.Header{"Location": {"%zz/bot" + h.bot.Token}}},
		{Body: `{"ok":true,"result":[{"update_id":"` + h.bot.Token + `"}]}`},
	} {
		h.bot.Intercept(func(simulator.Request) *simulator.Fault { return fault })
		h.SetSecret("telegram", h.bot.Token) // which connects afresh
		h.awaitStatus("UNUSABLE")
		for _, command := range []string{"doctor", "status --json", "telegram pair"} {
			result := h.Try(strings.Fields(command)...)
			shown.WriteString(result.Stdout + result.Stderr)
		}
	}
	expect.Equal(t, h.service.Stop(), 0)
	shown.WriteString(h.service.Output() + h.Run("log", "--json") + h.Run("secret", "list", "--json"))
	expect.Says(t, shown.String(), "does not accept the bot's token", "no whole answer came", "the Telegram bot has a fault")
	for _, path := range glob(t, h.data("authority", "state.db*")) {
		stored, err := os.ReadFile(path)
		expect.OK(t, err)
		shown.Write(stored)
	}
	expect.Equal(t, strings.Contains(shown.String(), secret), false)
}

func (h *phoneHost) startPairing() (_ *testbed.Process, code string) {
	pairing := h.Start(h.Command("authority", "telegram", "pair"))
	testbed.Eventually(h.t, "a code is shown", func() bool { return strings.Contains(pairing.Output(), "?start=") })
	return pairing, regexp.MustCompile(`start=(\w+)`).FindStringSubmatch(pairing.Output())[1]
}

func TestPairingTakesTheCodeOnce(t *testing.T) {
	t.Parallel()
	h := &phoneHost{host: newHost(t)}
	h.bot, h.service = h.sim.Telegram(), h.start()
	expect.Says(t, h.Try("telegram", "pair").Stderr, "authority secret set telegram")
	h.SetSecret("telegram", h.bot.Token)
	expect.Says(t, h.Try("doctor").Stdout, "Run authority telegram pair")
	expect.Says(t, h.Try("telegram", "pair", "--user", "-5").Stderr, "a group cannot be paired")

	// The wrong codes stay unconfirmed and are dated ahead, yet must not count against the next code.
	var polls atomic.Int32
	h.bot.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/getUpdates") && polls.Add(1) > 1 {
			return &simulator.Fault{Drop: true}
		}
		return nil
	})
	for range telegram.MaxWrongCodes {
		h.bot.Write(simulator.Written{User: stranger, Text: "AAAAAAAA", Age: -time.Minute})
	}
	pairing, code := h.startPairing()
	h.bot.Say(stranger, code)
	expect.Equal(t, h.awaitExit(pairing), 1)
	h.bot.Intercept(nil)
	expect.Says(t, pairing.Output(), "5 wrong codes")

	pairing, code = h.startPairing()
	h.bot.Write(simulator.Written{User: stranger, Chat: -5, Text: code})
	h.bot.Say(phoneUser, "/start")
	h.bot.Say(phoneUser, "/start "+strings.ToLower(code))
	h.bot.Say(stranger, code)
	expect.Equal(t, h.awaitExit(pairing), 0)
	h.message(1, "Paired.")
	h.awaitConfirmed()
	expect.Equal(t, len(h.bot.Messages()), 1)
	expect.Equal(t, h.service.Stop(), 0)
	expect.Equal(t, h.Run("telegram", "show"), fmt.Sprintf("User %d is paired with bot %d.\n", phoneUser, simulator.BotID))
}

func TestASecretNeedsNoRestartAndAPairingIsBoundToItsBot(t *testing.T) {
	t.Parallel()
	h := newPhoneHost(t)
	card, done := h.ask()
	h.Run("secret", "remove", "telegram")
	h.bot.Press(phoneUser, card, "Deny")
	h.awaitStatus("Telegram   off")

	h.SetSecret("telegram", "1"+h.bot.Token)
	h.awaitStatus("nobody is paired with this bot")
	expect.Says(t, h.Run("telegram", "show"), "nobody is obeyed")
	expect.Equal(t, len(done), 0)

	h.SetSecret("telegram", h.bot.Token)
	h.expectRefused(<-done, refusal.ApprovalDenied)
	h.message(card.ID, "denied unlock Red")
}
