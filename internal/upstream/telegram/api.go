package telegram

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/PaulSonOfLars/gotgbot/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/upstream"
)

const (
	// callTimeout bounds a call, beyond the time that a poll is told to wait.
	callTimeout = 15 * time.Second
	// maxIdle is short, because a message that is written to a connection which
	// has died unseen is uncertain, and is not sent again.
	maxIdle = 30 * time.Second
	// maxIdleConns is one each for the poll, a card, an edit and a reply.
	maxIdleConns = 4
	// Anyone can write to a bot, so maxUpdates of the longest messages must fit in maxAnswerBytes.
	maxUpdates     = 20
	maxAnswerBytes = 8 << 20
	// maxRetryAfter is the longest that a call waits when Telegram asks it to.
	maxRetryAfter = time.Hour
)

// api is the Bot API for one token. The token is part of every URL, so each
// error that leaves it is a *failure, which quotes nothing.
type api struct {
	bot       *gotgbot.Bot
	transport *http.Transport
}

func newAPI(token settings.Secret, direct settings.Direct) (*api, error) {
	transport, err := upstream.DirectTransport("api.telegram.org", direct)
	if err != nil {
		return nil, err
	}
	transport.IdleConnTimeout, transport.MaxIdleConnsPerHost = maxIdle, maxIdleConns
	client := &gotgbot.BaseBotClient{
		Client: http.Client{
			Transport:     boundedTransport{transport},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		DefaultRequestOpts: &gotgbot.RequestOpts{Timeout: -1}, // call sets the deadline
	}
	bot, err := gotgbot.NewBot(string(token), &gotgbot.BotOpts{BotClient: client, DisableTokenCheck: true})
	if err != nil {
		return nil, errors.New("the secret telegram is not a bot's token")
	}
	return &api{bot: bot, transport: transport}, nil
}

// boundedTransport bounds each answer. It also sends each request whole, where
// the library would stream it in a packet for each field.
type boundedTransport struct{ next http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err = errors.Join(err, request.Body.Close()); err != nil {
		return nil, err
	}
	whole := request.Clone(request.Context())
	whole.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	whole.Body, whole.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	response, err := t.next.RoundTrip(whole)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswerBytes)
	}
	return response, err
}

// failure is why a call failed, in our own words.
type failure struct {
	problem, fix string
	// code is Telegram's error code, or zero if it gave none.
	code int
	// uncertain is set if Telegram may have carried the call out.
	uncertain bool
	// permanent is set if Telegram would refuse the same call at any time.
	permanent  bool
	retryAfter time.Duration
}

func (f *failure) Error() string { return f.problem }

const (
	fixNetwork  = "Check this host's network, HTTPS_PROXY and SSL_CERT_FILE. The authority reconnects by itself."
	fixRejected = "Get the bot's token from @BotFather, and run authority secret set telegram."
	fixConflict = "Give the authority a bot of its own, which no other program uses and which has no webhook."
	fixChat     = "Open the bot's chat in Telegram, and press Start or unblock it."
)

// call makes one request, which may take wait longer than usual.
func call(ctx context.Context, wait time.Duration, request func(context.Context) error) *failure {
	ctx, cancel := context.WithTimeout(ctx, wait+callTimeout)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	err := request(httptrace.WithClientTrace(ctx, trace))
	if err == nil {
		return nil
	}
	if refused, ok := errors.AsType[*gotgbot.TelegramError](err); ok {
		return refusalOf(refused)
	}
	cause := upstream.Cause(ctx, err) // check: telegram-errors-quote-nothing
	problem, uncertain := "Telegram cannot be reached", connected.Load()
	if uncertain {
		problem = "no whole answer came from Telegram"
	}
	return &failure{problem: fmt.Sprint(problem, ": ", cause), fix: fixNetwork, uncertain: uncertain}
}

func refusalOf(refused *gotgbot.TelegramError) *failure {
	f := &failure{code: refused.Code, problem: fmt.Sprint("Telegram gave error ", refused.Code), fix: fixNetwork}
	switch {
	case f.code == http.StatusUnauthorized, f.code == http.StatusNotFound:
		f.problem, f.fix = "Telegram does not accept the bot's token", fixRejected
	case f.code == http.StatusConflict:
		f.problem, f.fix = "another program or a webhook takes this bot's updates", fixConflict
	case f.code == http.StatusForbidden, strings.Contains(refused.Description, "chat not found"):
		f.problem, f.fix = "the bot may not write to the paired user", fixChat
	case f.code == http.StatusTooManyRequests:
		f.problem, f.fix = "Telegram asks the bot to slow down", "The authority waits as long as it is told to."
		if params := refused.ResponseParams; params != nil {
			f.retryAfter = time.Duration(min(params.RetryAfter, int64(maxRetryAfter.Seconds()))) * time.Second
		}
	case f.code == http.StatusBadRequest:
		f.permanent = true
	default:
		f.uncertain = true
	}
	return f
}

// update has only the fields that we use. The library's type fails on any form
// of message that is newer than itself, and a stranger could then block the poll.
type update struct {
	ID      int64    `json:"update_id"`
	Message *message `json:"message"`
	Press   *press   `json:"callback_query"`
}

type user struct {
	ID        int64  `json:"id"`
	FirstName string `json:"first_name"`
}

type message struct {
	ID   int64 `json:"message_id"`
	Date int64 `json:"date"`
	From user  `json:"from"`
	Chat struct {
		ID   int64  `json:"id"`
		Type string `json:"type"`
	} `json:"chat"`
	Text          string    `json:"text"`
	ForwardOrigin *struct{} `json:"forward_origin"`
	ViaBot        *struct{} `json:"via_bot"`
}

// isInChatOf reports whether the message is in that user's private chat with the bot.
func (m *message) isInChatOf(user int64) bool {
	return user != 0 && m.Chat.Type == "private" && m.Chat.ID == user // check: private-chat-only
}

type press struct {
	ID      string  `json:"id"`
	From    user    `json:"from"`
	Message message `json:"message"`
	Data    string  `json:"data"`
}

// updates confirms the updates before offset, and waits up to wait for later ones.
func (a *api) updates(ctx context.Context, offset int64, wait time.Duration) (updates []update, _ *failure) {
	failed := call(ctx, wait, func(ctx context.Context) error {
		answer, err := a.bot.RequestWithContext(ctx, "getUpdates", map[string]any{
			"offset": offset, "limit": maxUpdates, "timeout": int(wait.Seconds()),
			"allowed_updates": []string{"message", "callback_query"},
		}, nil)
		if err != nil {
			return err
		}
		return json.Unmarshal(answer, &updates, jsontext.AllowInvalidUTF8(true))
	})
	return updates, failed
}

var noPreview = &gotgbot.LinkPreviewOptions{IsDisabled: true}

// verbatim marks all of text as preformatted. Telegram would otherwise turn an
// agent's words into links, and a "/resume" among them into a button.
func verbatim(text string) []gotgbot.MessageEntity {
	return []gotgbot.MessageEntity{{Type: "pre", Length: int64(len(utf16.Encode([]rune(text))))}}
}

type button = gotgbot.InlineKeyboardButton

// send returns the new message's id.
func (a *api) send(ctx context.Context, chat int64, text string, buttons []button) (int64, *failure) {
	options := &gotgbot.SendMessageOpts{Entities: verbatim(text), LinkPreviewOptions: noPreview}
	if len(buttons) > 0 {
		options.ReplyMarkup = gotgbot.InlineKeyboardMarkup{InlineKeyboard: [][]button{buttons}}
	}
	var id int64
	failed := call(ctx, 0, func(ctx context.Context) error {
		sent, err := a.bot.SendMessageWithContext(ctx, chat, text, options)
		if err != nil {
			return err
		}
		if sent == nil || sent.MessageId <= 0 {
			return errors.New("the answer has no message id")
		}
		id = sent.MessageId
		return nil
	})
	return id, failed
}

// edit replaces a message's text, and removes its buttons.
func (a *api) edit(ctx context.Context, chat, id int64, text string) *failure {
	return call(ctx, 0, func(ctx context.Context) error {
		_, _, err := a.bot.EditMessageTextWithContext(ctx, &gotgbot.EditMessageTextOpts{
			ChatId: chat, MessageId: id, Text: text, Entities: verbatim(text), LinkPreviewOptions: noPreview,
		})
		return err
	})
}

// acknowledge ends a button's spinner, and shows text for a moment.
func (a *api) acknowledge(ctx context.Context, press, text string) *failure {
	return call(ctx, 0, func(ctx context.Context) error {
		_, err := a.bot.AnswerCallbackQueryWithContext(ctx, press, &gotgbot.AnswerCallbackQueryOpts{Text: text})
		return err
	})
}

// username returns the bot's name, and fails if a webhook would keep its updates from us.
func (a *api) username(ctx context.Context) (name string, _ *failure) {
	failed := call(ctx, 0, func(ctx context.Context) error {
		me, err := a.bot.GetMeWithContext(ctx, nil)
		if err != nil {
			return err
		}
		webhook, err := a.bot.GetWebhookInfoWithContext(ctx, nil)
		switch {
		case err != nil:
			return err
		case me == nil || webhook == nil || !botName.MatchString(me.Username):
			return errors.New("the answer names no bot")
		case webhook.Url != "":
			return &gotgbot.TelegramError{Code: http.StatusConflict}
		}
		name = me.Username
		return nil
	})
	return name, failed
}
