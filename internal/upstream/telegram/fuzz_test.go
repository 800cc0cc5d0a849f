package telegram

import (
	"context"
	stdjson "encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

const pairedID = 42

// canned answers every call with its text.
type canned string

func (c canned) RoundTrip(request *http.Request) (*http.Response, error) {
	_, err := io.Copy(io.Discard, request.Body)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(c)))}, err
}

func pairedSession(t testing.TB) *session {
	c, _ := coretest.Open(t, coretest.Settings(t))
	expect.OK(t, c.Secrets.Set(secret.Telegram, "7:token"))
	b := New(c, nil, func() (int, error) { return 0, nil })
	b.Refresh()
	return &session{Bot: b, api: b.api, apiSetAt: b.tokenSetAt, owner: pairedID}
}

// Only /pause, written by the paired user in their private chat, pauses. No failure quotes an answer.
func FuzzUpdates(f *testing.F) {
	const pause = `{"update_id":NOW,"message":{"date":NOW,"from":{"id":42},"chat":{"id":42,"type":"private"},` +
		`"text":"/pause"}}`
	for _, change := range [][2]string{
		{}, {"/pause", " /pause@bot"}, {"42", "43"}, {"private", "group"}, {`"text"`, `"forward_origin":{},"text"`},
		{`"message"`, `"callback_query":{"from":{"id":42},"data":"once:a"},"edited_message"`}, {"NOW", `"PRIVATE"`},
	} {
		f.Add("[" + strings.Replace(pause, change[0], change[1], 1) + "]")
	}
	s := pairedSession(f)
	client := &s.api.bot.BotClient.(*gotgbot.BaseBotClient).Client
	f.Fuzz(func(t *testing.T, result string) {
		isPlainPause := result == "["+pause+"]"
		if isPlainPause { // an earlier input may have used its update's id
			expect.OK(t, s.markHandled(update{Message: &message{}}))
		}
		result = strings.ReplaceAll(result, "NOW", fmt.Sprint(time.Now().Unix()))
		client.Transport = canned(`{"ok":true,"result":` + result + "}")
		if failed := s.poll(t.Context(), 0); failed != nil {
			expect.Equal(t, strings.Contains(failed.problem+failed.fix, "PRIVATE"), false)
		}
		isPaused := s.core.Pause.Check() != nil
		if isPlainPause {
			expect.Equal(t, isPaused, true)
		}
		if !isPaused {
			return
		}
		var answer struct {
			Result []struct{ Message plainMessage }
		}
		expect.OK(t, stdjson.NewDecoder(strings.NewReader(`{"result":`+result+"}")).Decode(&answer))
		expect.Equal(t, slices.ContainsFunc(answer.Result, func(u struct{ Message plainMessage }) bool {
			return u.Message.asksForPause()
		}), true)
		expect.OK(t, s.core.Pause.Set(false))
	})
}

// plainMessage is read by another library than the product's, and keeps the case of its keys.
type plainMessage map[string]any

func (m plainMessage) asksForPause() bool {
	from, _ := m["from"].(map[string]any)
	chat, _ := m["chat"].(map[string]any)
	text, _ := m["text"].(string)
	return from["id"] == float64(pairedID) && chat["id"] == float64(pairedID) && chat["type"] == "private" &&
		m["forward_origin"] == nil && m["via_bot"] == nil && strings.HasPrefix(strings.TrimSpace(text), "/pause")
}

// A press counts if, and only if, its data is that of one of its own card's buttons.
func FuzzCallbackData(f *testing.F) {
	for _, data := range []string{"once:ID", "denied:ID", "pending:ID", "once:ID:", "once:", "once:%", "ONCE:ID"} {
		f.Add(data, int64(1))
	}
	f.Add("always:ID", int64(1))
	f.Add("once:ID", int64(2))
	f.Fuzz(func(t *testing.T, data string, messageID int64) {
		s := pairedSession(t)
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		asker := coretest.AddGroup(t, s.core, "family", group.Trusted)
		question := &approval.Question{
			Group: asker, Always: approval.Rule{Verdict: approval.Allow, Group: asker.ID, Control: "unlock"},
		}
		running.Go(func() { s.core.Notices.WatchQuestions(ctx) })
		waiter := approval.Asker{Check: ctx.Err, OnWaiting: func() {}}
		running.Go(func() { _, _ = s.core.Desk.Ask(ctx, question, waiter) })
		channel := s.core.Notices.Connect(s.channelName(), true)
		defer channel.Close()
		card, err := channel.Next(ctx)
		expect.OK(t, err, s.core.Notices.Report(card.ID, notice.Outcome{State: notice.Submitted, MessageID: "1"}))

		data = strings.ReplaceAll(data, "ID", card.Ref)
		_, err = s.answer(t.Context(), &press{Message: message{ID: messageID}, Data: data})
		isButton := slices.ContainsFunc(buttons(card), func(b button) bool { return b.CallbackData == data })
		expect.Equal(t, err == nil, isButton && messageID == 1)
	})
}
