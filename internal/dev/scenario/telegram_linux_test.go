package scenario_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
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

// phoneRig is a running host with a paired bot, on which unlock asks.
type phoneRig struct {
	*rig
	bot     *simulator.Telegram
	service *testbed.Process
}

func newPhoneRig(t *testing.T) *phoneRig {
	r := &phoneRig{rig: newRig(t)}
	r.LogLevel = slog.LevelDebug
	r.service = r.start()
	r.bot = r.PairPhone()
	r.Run("rules", "add", "ask", "--control", "unlock")
	return r
}

func (r *rig) unlockLater() <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.control(ipc.NewID(), "unlock") }()
	return done
}

// message waits for a message that holds text and is no earlier than the one numbered from.
func (r *phoneRig) message(from int64, text string) simulator.Message {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), expect.Patience)
	defer cancel()
	m, err := r.bot.Await(ctx, func(m simulator.Message) bool { return m.ID >= from && strings.Contains(m.Text, text) })
	if err != nil {
		r.t.Fatalf("no message says %q: %+v", text, r.bot.Messages())
	}
	return m
}

func (r *phoneRig) nextID() int64 { return int64(len(r.bot.Messages()) + 1) }

// ask starts an unlock, and returns its card.
func (r *phoneRig) ask() (simulator.Message, <-chan error) {
	r.t.Helper()
	from := r.nextID()
	done := r.unlockLater()
	return r.message(from, "asks: unlock Red"), done
}

// command has the paired user write, and waits for the reply.
func (r *phoneRig) command(text string, age time.Duration, reply string) {
	r.t.Helper()
	from := r.nextID()
	r.bot.Write(simulator.Written{User: phoneUser, Text: text, Age: age})
	r.message(from, reply)
}

func (r *phoneRig) awaitConfirmed() {
	r.t.Helper()
	expect.Eventually(r.t, "every update is confirmed", func() bool { return r.bot.Unconfirmed() == 0 })
}

func (r *phoneRig) awaitStatus(part string) {
	r.t.Helper()
	expect.Eventually(r.t, "status says "+part, func() bool { return strings.Contains(r.Try("status").Stdout, part) })
}

// failCalls gives each call of method the fault, and counts them.
func (r *phoneRig) failCalls(method string, fault *simulator.Fault) *atomic.Int32 {
	var calls atomic.Int32
	r.bot.Intercept(func(request simulator.Request) *simulator.Fault {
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
	r := newPhoneRig(t)
	card, done := r.ask()
	expect.Says(t, card.Text, family+"@chat.test", simulator.OwnedVIN, "Always lets")
	expect.Equal(t, card.Inert, true)
	r.bot.Press(phoneUser, card, "Deny")
	r.expectRefused(<-done, refusal.ApprovalDenied)
	expect.Equal(t, len(r.message(card.ID, "denied unlock Red").Buttons), 0)

	card, done = r.ask()
	r.bot.Press(phoneUser, card, "Once")
	r.bot.Press(phoneUser, card, "Always")
	expect.OK(t, <-done)
	expect.Equal(t, r.message(card.ID, "allowed unlock Red for control, once").Inert, true)
	expect.Eventually(t, "each press is acknowledged", func() bool { return len(r.bot.Toasts()) == 3 })
	expect.Says(t, strings.Join(r.bot.Toasts(), " "), "Denied.", "Allowed once.", "did not count")
	expect.Equal(t, []int{r.sim.Posts(), len(r.rules())}, []int{1, 1})

	card, done = r.ask()
	r.bot.Press(phoneUser, card, "Always")
	expect.OK(t, <-done, r.control(ipc.NewID(), "unlock"))
	expect.Equal(t, r.effects(audit.KindTessie, "answer")[2].Via, fmt.Sprint("telegram: user ", phoneUser))
	first := r.notices()[0]
	expect.Equal(t, []string{first.Kind, first.State, first.MessageId}, []string{"question", "submitted", "1"})
}

func TestOnlyThePairedUserOnTheVeryCardCounts(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	earlier, done := r.ask()
	r.bot.Press(phoneUser, earlier, "Deny")
	r.expectRefused(<-done, refusal.ApprovalDenied)
	card, done := r.ask()
	elsewhere, inGroup, inStrangersChat := card, card, card
	elsewhere.ID, inGroup.Chat, inStrangersChat.Chat = earlier.ID, -phoneUser, stranger
	r.bot.Press(stranger, card, "Once")
	r.bot.Press(stranger, inStrangersChat, "Once")
	for _, m := range []simulator.Message{earlier, elsewhere, inGroup} {
		r.bot.Press(phoneUser, m, "Once")
	}
	r.bot.Press(phoneUser, card, "no such button")
	r.bot.Say(stranger, "/pause")
	r.bot.Write(simulator.Written{User: phoneUser, Chat: -5, Text: "/pause"})
	r.bot.Write(simulator.Written{User: phoneUser, Text: "/pause", Forwarded: true})
	r.command("/status", 0, "Approvals: on; 1 WAITING FOR APPROVAL")
	expect.Equal(t, r.isPaused(), false)
	expect.Equal(t, []int{r.sim.Posts(), len(done), len(r.bot.Messages())}, []int{0, 0, 3})

	r.Run("telegram", "unpair")
	expect.Says(t, r.Run("telegram", "show"), "Nobody")
	r.bot.Press(phoneUser, card, "Once")
	r.Run("telegram", "pair", "--user", fmt.Sprint(stranger))
	r.bot.Press(stranger, inStrangersChat, "Once") // the same message id, in another chat
	r.awaitConfirmed()
	expect.Equal(t, []int{r.sim.Posts(), len(done)}, []int{0, 0})
}

func TestAQuestionTooLongForACardCannotBeApprovedThere(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	done := make(chan error, 1)
	go func() { done <- r.echo(ipc.NewID(), slices.Repeat([]string{strings.Repeat("x", 400)}, 10)...) }()
	card := r.message(1, "too long to show")
	expect.Equal(t, len(card.Buttons), 1)
	card.Buttons = map[string]string{"Deny": card.Buttons["Deny"], "Once": strings.Replace(card.Buttons["Deny"], "denied", "once", 1)}
	r.bot.Press(phoneUser, card, "Once")
	r.bot.Press(phoneUser, card, "Deny")
	r.expectRefused(<-done, refusal.ApprovalDenied)
}

func TestACommandActsOnlyOnceAndInTime(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	r.command("/pause", telegram.MaxCommandAge+time.Second, "did nothing")
	expect.Equal(t, r.isPaused(), false)
	r.command("/pause", 0, "Paused.")
	r.expectRefused(r.control(ipc.NewID(), "lock"), refusal.Paused)
	r.command("/resume", time.Hour, "did nothing")
	r.command("/resume", 20*time.Second, "before the latest pause")
	r.command("/status", 0, "PAUSED")
	r.command("/resume@"+simulator.BotName, 0, "Resumed.")
	expect.OK(t, r.control(ipc.NewID(), "lock"))
	expect.Equal(t, r.effects(audit.KindService, "resume")[0].Via, fmt.Sprint("telegram: user ", phoneUser))

	// The service dies with a pause stored and its update not yet confirmed.
	r.awaitConfirmed()
	var pausedFirst atomic.Bool
	r.bot.Intercept(func(request simulator.Request) *simulator.Fault {
		if !strings.HasSuffix(request.Path, "/getUpdates") {
			return nil
		}
		status, _ := r.Admin.Status(t.Context(), &pb.StatusRequest{})
		pausedFirst.CompareAndSwap(false, status.GetPaused())
		return simulator.TelegramError(http.StatusBadGateway, "Bad Gateway")
	})
	r.command("/pause", 0, "Paused.")
	expect.Eventually(t, "the pause comes before the next poll", pausedFirst.Load)
	r.service.Kill()
	expect.Equal(t, r.bot.Unconfirmed(), 1)
	r.bot.Intercept(nil)
	r.Run("resume")
	r.Serve()
	r.awaitConfirmed()
	expect.Equal(t, r.isPaused(), false)
}

func TestACardShowsItsEndingAfterARestart(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	edits := r.failCalls("editMessageText", &simulator.Fault{Drop: true})
	answered, done := r.ask()
	r.bot.Press(phoneUser, answered, "Once")
	expect.OK(t, <-done)
	expect.Eventually(t, "an edit has failed", func() bool { return edits.Load() > 0 })
	open, done := r.ask()
	expect.Eventually(t, "the card is submitted", func() bool { return r.notices()[1].State == "submitted" })
	r.service.Kill()
	expect.Equal(t, <-done != nil, true)
	r.bot.Intercept(nil)
	r.bot.Press(phoneUser, open, "Once")

	r.Serve()
	expect.Equal(t, r.message(answered.ID, "allowed unlock Red").ID, answered.ID)
	expect.Equal(t, len(r.message(open.ID, "because the authority stopped").Buttons), 0)
	r.awaitConfirmed()
	expect.Equal(t, []int{r.sim.Posts(), len(r.bot.Messages())}, []int{1, 2})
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
			r := newPhoneRig(t)
			calls := make(chan time.Time, 10)
			r.bot.Intercept(func(request simulator.Request) *simulator.Fault {
				if !strings.HasSuffix(request.Path, "/sendMessage") {
					return nil
				}
				if calls <- time.Now(); len(calls) == 1 {
					return test.fault
				}
				return nil
			})
			r.unlockLater()
			expect.Eventually(t, "the notice is "+test.state, func() bool {
				all := r.notices()
				return len(all) == 1 && all[0].State == test.state && all[0].MessageId+all[0].Detail != ""
			})
			r.command("/status", 0, "Running.")
			expect.Equal(t, []int{len(calls) - 1, len(r.bot.Messages()) - 1}, []int{test.calls, test.messages})
			if first := <-calls; name == "429" && (<-calls).Sub(first) < time.Second {
				t.Fatal("the bot did not wait as it was told to")
			}
		})
	}
}

func TestTheBotOutlastsConflictsAndOutages(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	expect.Says(t, r.Try("doctor").Stdout, "paired with user", "@"+simulator.BotName+" answers")
	r.bot.PollElsewhere()
	r.command("/status", 0, "Running.")
	expect.Says(t, r.Try("doctor").Stdout, "another program has just taken")

	r.bot.SetWebhook("https://elsewhere.test/")
	r.awaitStatus("another program or a webhook")
	expect.Says(t, r.Try("doctor").Stdout, "a bot of its own")
	r.sim.InterceptConnect(simulator.Always(&simulator.Fault{Drop: true}))
	r.sim.CloseTunnels()
	r.bot.SetWebhook("")
	r.awaitStatus("Telegram cannot be reached")
	done := r.unlockLater()
	r.awaitStatus("1 WAITING FOR APPROVAL")
	expect.Equal(t, len(r.notices()), 0)

	r.sim.InterceptConnect(nil)
	r.bot.Press(phoneUser, r.message(1, "asks: unlock Red"), "Once")
	expect.OK(t, <-done)
}

func TestTheBotsTokenIsShownNowhere(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	_, secret, _ := strings.Cut(r.bot.Token, ":")
	var shown strings.Builder
	for _, fault := range []*simulator.Fault{
		simulator.TelegramError(http.StatusUnauthorized, "no bot "+r.bot.Token),
		simulator.TelegramError(http.StatusBadRequest, "bad path /bot"+r.bot.Token),
		{Drop: true, Raw: "/bot" + r.bot.Token + " is no status line\r\n\r\n"},
		{Status: http.StatusFound, Header: http.Header{"Location": {"%zz/bot" + r.bot.Token}}},
		{Body: `{"ok":true,"result":[{"update_id":"` + r.bot.Token + `"}]}`},
	} {
		r.bot.Intercept(simulator.Always(fault))
		r.SetSecret("telegram", r.bot.Token) // which connects afresh
		r.awaitStatus("UNUSABLE")
		for _, command := range []string{"doctor", "status --json", "telegram pair"} {
			result := r.Try(strings.Fields(command)...)
			shown.WriteString(result.Stdout + result.Stderr)
		}
	}
	expect.Equal(t, r.service.Stop(), 0)
	shown.WriteString(r.service.Output() + r.Run("log", "--json") + r.Run("secret", "list", "--json"))
	expect.Says(t, shown.String(), "does not accept the bot's token", "no whole answer came", "the Telegram bot has a fault")
	for _, path := range expect.Must(filepath.Glob(r.data("authority", "state.db*"))) {
		stored, err := os.ReadFile(path)
		expect.OK(t, err)
		shown.Write(stored)
	}
	expect.Equal(t, strings.Contains(shown.String(), secret), false)
}

func (r *phoneRig) startPairing() (_ *testbed.Process, code string) {
	pairing := r.Start(r.Command("authority", "telegram", "pair"))
	expect.Eventually(r.t, "a code is shown", func() bool { return strings.Contains(pairing.Output(), "?start=") })
	return pairing, regexp.MustCompile(`start=(\w+)`).FindStringSubmatch(pairing.Output())[1]
}

func TestPairingTakesTheCodeOnce(t *testing.T) {
	t.Parallel()
	r := &phoneRig{rig: newRig(t)}
	r.bot, r.service = r.sim.Telegram(), r.start()
	expect.Says(t, r.Try("telegram", "pair").Stderr, "authority secret set telegram")
	r.SetSecret("telegram", r.bot.Token)
	expect.Says(t, r.Try("doctor").Stdout, "Run authority telegram pair")
	expect.Says(t, r.Try("telegram", "pair", "--user", "-5").Stderr, "a group cannot be paired")

	// The wrong codes stay unconfirmed and are dated ahead, yet must not count against the next code.
	var polls atomic.Int32
	r.bot.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/getUpdates") && polls.Add(1) > 1 {
			return &simulator.Fault{Drop: true}
		}
		return nil
	})
	for range telegram.MaxWrongCodes {
		r.bot.Write(simulator.Written{User: stranger, Text: "AAAAAAAA", Age: -time.Minute})
	}
	pairing, code := r.startPairing()
	r.bot.Say(stranger, code)
	expect.Equal(t, r.awaitExit(pairing), 1)
	r.bot.Intercept(nil)
	expect.Says(t, pairing.Output(), "5 wrong codes")

	pairing, code = r.startPairing()
	r.bot.Write(simulator.Written{User: stranger, Chat: -5, Text: code})
	r.bot.Say(phoneUser, "/start")
	r.bot.Say(phoneUser, "/start "+strings.ToLower(code))
	r.bot.Say(stranger, code)
	expect.Equal(t, r.awaitExit(pairing), 0)
	r.message(1, "Paired.")
	r.awaitConfirmed()
	expect.Equal(t, len(r.bot.Messages()), 1)
	expect.Equal(t, r.service.Stop(), 0)
	expect.Equal(t, r.Run("telegram", "show"), fmt.Sprintf("User %d is paired with bot %d.\n", phoneUser, simulator.BotID))
}

func TestASecretNeedsNoRestartAndAPairingIsBoundToItsBot(t *testing.T) {
	t.Parallel()
	r := newPhoneRig(t)
	card, done := r.ask()
	r.Run("secret", "remove", "telegram")
	r.bot.Press(phoneUser, card, "Deny")
	r.awaitStatus("Telegram   off")

	r.SetSecret("telegram", "1"+r.bot.Token)
	r.awaitStatus("nobody is paired with this bot")
	expect.Says(t, r.Run("telegram", "show"), "nobody is obeyed")
	expect.Equal(t, len(done), 0)

	r.SetSecret("telegram", r.bot.Token)
	r.expectRefused(<-done, refusal.ApprovalDenied)
	r.message(card.ID, "denied unlock Red")
}
