package telegram

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxCommandAge is how late a command may arrive. Telegram queues one for a day.
const MaxCommandAge = 2 * time.Minute

const help = "/status  says how things stand\n" +
	"/pause   stops every new control, harness run and task\n" +
	"/resume  ends a pause\n" +
	"/noemail takes back every yes to an email about running late"

// handleMessage obeys what the paired user wrote in their private chat.
func (s *session) handleMessage(u update) {
	m := u.Message
	if !m.isInChatOf(m.From.ID) || m.ForwardOrigin != nil || m.ViaBot != nil {
		return
	}
	reply := func(text func() string) {
		s.inBackground(func(ctx context.Context) *failure {
			_, failed := s.api.send(ctx, m.From.ID, printable.Cut(printable.Text(text()), notice.MaxTextBytes), nil)
			return failed
		})
	}
	say := func(text string) { reply(func() string { return text }) }
	if s.tryCode(m) {
		say("Paired. Questions and notices will come here.\n\n" + help)
		return
	}
	if m.From.ID != s.owner { // check: only-paired-user-commands
		return
	}
	word, _, _ := strings.Cut(strings.TrimSpace(m.Text), "@") // a menu may add the bot's name
	switch word {
	case "/status":
		reply(s.status)
	case "/pause", "/resume":
		if text := s.switchPause(u, word[1:]); text != "" {
			say(text)
		}
	case "/noemail": // it only takes away, so it counts however late it comes
		if count, err := s.cancelEmails(); err != nil {
			say(fmt.Sprintf("That may not have worked: %v. Send /pause to be sure.", err))
		} else {
			say(fmt.Sprintf("No email will be sent. Proposals cancelled: %d.", count))
		}
	default:
		say(help)
	}
}

// switchPause carries out a pause or a resume, and returns the reply, if one is due.
func (s *session) switchPause(u update, action string) string {
	pause, sent := s.core.Pause, time.Unix(u.Message.Date, 0)
	refuse := func(err error) string {
		_ = s.core.Log.Refuse(audit.Event{Kind: audit.KindService, Action: action, Via: via(s.owner)}, err)
		reply := fmt.Sprintf("Your /%s did nothing: %v.", action, err)
		if refusal.CodeOf(err) == refusal.Denied {
			return reply
		}
		return reply + " Send it again if you still want it."
	}
	if age := time.Since(sent).Abs(); age > MaxCommandAge { // check: stale-command-does-nothing
		return refuse(refusal.Expired.Errorf("its time is %v from this host's", age.Round(time.Second)))
	}
	if s.wasHandled(u) { // check: command-handled-once
		return ""
	}
	// A crash or a full disk may repeat a pause or lose a resume, and never the other way round.
	if action == "pause" {
		err := pause.SetVia(true, via(s.owner))
		_ = s.markHandled(u)
		if err != nil {
			return fmt.Sprintf("Paused: %v.", err)
		}
		return "Paused. No new control, harness run or task starts until /resume."
	}
	if err := s.markHandled(u); err != nil {
		return refuse(err)
	}
	if err := pause.ResumeAsOf(sent, via(s.owner)); err != nil {
		return refuse(err)
	}
	return "Resumed."
}

// lastCommandSetting has the date and the update id of the last pause or resume.
// Telegram delivers that update again if the service stopped before confirming it.
const lastCommandSetting = "telegram_last_command"

func (s *session) markHandled(u update) error {
	return s.core.DB.Write(func(tx *state.Tx) error {
		return tx.SetSetting(lastCommandSetting, fmt.Sprint(u.Message.Date, u.ID))
	})
}

// wasHandled goes by the date too, since update ids can start anew.
func (s *session) wasHandled(u update) bool {
	var date, id int64
	_ = s.core.DB.Read(func(tx *state.Tx) error { // if this fails, markHandled stops a resume
		stored, err := tx.Setting(lastCommandSetting)
		_, _ = fmt.Sscan(stored, &date, &id)
		return err
	})
	return u.Message.Date <= date && u.ID <= id
}
