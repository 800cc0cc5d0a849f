package simulator

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf16"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The simulated bot's id and name.
const (
	BotID   = 7000000001
	BotName = "simulated_authority_bot"
)

const (
	maxMessageUnits   = 4096
	maxCallbackBytes  = 64
	maxAcknowledgment = 200
	maxPollSeconds    = 50
	pressLife         = 150 * time.Second
)

// Telegram is the Bot API for one bot, and the phones of the people who write to it.
type Telegram struct {
	*Provider
	// Token is the bot's.
	Token string

	mu       sync.Mutex
	changed  chan struct{}
	webhook  string
	allowed  []string       // the kinds of update that are queued; nil for all
	chats    map[int64]bool // whether the bot may write there
	messages []Message
	updates  []queuedUpdate // not yet confirmed
	presses  map[string]bool
	toasts   []string
	nextID   int64 // of an update
	polls    int   // only the latest may wait
}

// Message is what the bot wrote, as a phone shows it now.
type Message struct {
	ID, Chat int64
	Text     string
	// Buttons has each button's data, by its label.
	Buttons map[string]string
	// Labels are in the order shown.
	Labels []string
	// Inert is set if nothing in Text is markup, a link, a command or a preview.
	Inert bool
}

type queuedUpdate struct {
	id      int64
	json    jsontext.Value
	expires time.Time
}

// Telegram adds the Bot API, with a new token, in place of any earlier one.
func (s *Simulator) Telegram() *Telegram {
	t := &Telegram{
		Token: fmt.Sprint(BotID, ":", rand.Text(), "-x_z"), changed: make(chan struct{}),
		chats: map[int64]bool{}, presses: map[string]bool{}, nextID: 500_000_001,
	}
	t.Provider = s.Serve("api.telegram.org", nil, t)
	return t
}

// botError is a refusal in Telegram's words.
type botError struct {
	code        int
	description string
}

func botBadRequest(description string) *botError {
	return &botError{http.StatusBadRequest, "Bad Request: " + description}
}

func (e *botError) body() string {
	return fmt.Sprintf(`{"ok":false,"error_code":%d,"description":%q}`, e.code, e.description)
}

// TelegramError is an answer of the Bot API that refuses.
func TelegramError(code int, description string) *Fault {
	return &Fault{Status: code, Body: (&botError{code, description}).body()}
}

// TelegramRateLimited tells the bot to wait.
func TelegramRateLimited(seconds int) *Fault {
	const format = `{"ok":false,"error_code":429,"description":"Too Many Requests","parameters":{"retry_after":%d}}`
	return &Fault{Status: http.StatusTooManyRequests, Body: fmt.Sprintf(format, seconds)}
}

// ServeHTTP takes parameters as a form.
func (t *Telegram) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result, refused := t.serve(r)
	if refused != nil {
		w.WriteHeader(refused.code)
		_, _ = w.Write([]byte(refused.body()))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.MarshalWrite(w, botObject{"ok": true, "result": result})
}

type botObject = map[string]any

func (t *Telegram) serve(r *http.Request) (any, *botError) {
	token, method, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/bot"), "/")
	if token != t.Token {
		return nil, &botError{http.StatusUnauthorized, "Unauthorized"}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch method {
	case "getMe":
		return botObject{"id": BotID, "is_bot": true, "first_name": "Authority", "username": BotName}, nil
	case "getWebhookInfo":
		return botObject{"url": t.webhook, "has_custom_certificate": false, "pending_update_count": len(t.updates)}, nil
	case "getUpdates":
		return t.getUpdates(r)
	case "sendMessage", "editMessageText":
		return t.writeMessage(r, method == "editMessageText")
	case "answerCallbackQuery":
		return t.answerPress(r.FormValue("callback_query_id"), r.FormValue("text"))
	}
	return nil, &botError{http.StatusNotFound, "Not Found"}
}

func formInt(r *http.Request, name string) int64 {
	number, _ := strconv.ParseInt(r.FormValue(name), 10, 64)
	return number
}

func (t *Telegram) signalChange() {
	close(t.changed)
	t.changed = make(chan struct{})
}

// await lets go of the lock until something changes or ctx ends.
func (t *Telegram) await(ctx context.Context) {
	changed := t.changed
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

func (t *Telegram) getUpdates(r *http.Request) (any, *botError) {
	_ = json.Unmarshal([]byte(r.FormValue("allowed_updates")), &t.allowed) // if absent, the last list stands
	t.updates = slices.DeleteFunc(t.updates, func(u queuedUpdate) bool {
		return u.id < formInt(r, "offset") || time.Now().After(u.expires)
	})
	t.polls++
	t.signalChange()
	timeout := time.Duration(min(formInt(r, "timeout"), maxPollSeconds)) * time.Second
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	for poll := t.polls; ; t.await(ctx) {
		switch {
		case t.webhook != "":
			return nil, &botError{http.StatusConflict, "Conflict: can't use getUpdates method while webhook is active"}
		case poll != t.polls:
			return nil, &botError{http.StatusConflict, "Conflict: terminated by other getUpdates request"}
		case len(t.updates) > 0 || ctx.Err() != nil:
			limit := formInt(r, "limit")
			if limit < 1 || limit > 100 {
				limit = 100
			}
			var updates []jsontext.Value
			for _, u := range t.updates[:min(int(limit), len(t.updates))] {
				updates = append(updates, u.json)
			}
			return updates, nil
		}
	}
}

func utf16Length(text string) int { return len(utf16.Encode([]rune(text))) }

func parseMessage(r *http.Request) (Message, *botError) {
	m := Message{Chat: formInt(r, "chat_id"), Text: r.FormValue("text"), Buttons: map[string]string{}}
	var markup struct {
		Rows [][]map[string]string `json:"inline_keyboard"`
	}
	var entities []struct {
		Type   string `json:"type"`
		Offset int    `json:"offset"`
		Length int    `json:"length"`
	}
	var preview map[string]any
	fields := botObject{"reply_markup": &markup, "entities": &entities, "link_preview_options": &preview}
	for name, into := range fields {
		if given := r.FormValue(name); given != "" && json.Unmarshal([]byte(given), into) != nil {
			return m, botBadRequest("can't parse " + name)
		}
	}
	switch {
	case strings.TrimSpace(m.Text) == "":
		return m, botBadRequest("message text is empty")
	case utf16Length(m.Text) > maxMessageUnits:
		return m, botBadRequest("message is too long")
	}
	for _, button := range slices.Concat(markup.Rows...) {
		data := button["callback_data"]
		if data == "" || len(data) > maxCallbackBytes {
			return m, botBadRequest("BUTTON_DATA_INVALID")
		}
		m.Buttons[button["text"]], m.Labels = data, append(m.Labels, button["text"])
	}
	isPre := len(entities) == 1 && entities[0].Type == "pre" && entities[0].Offset == 0 &&
		entities[0].Length == utf16Length(m.Text)
	m.Inert = isPre && r.FormValue("parse_mode") == "" && preview["is_disabled"] == true
	return m, nil
}

func (t *Telegram) writeMessage(r *http.Request, isEdit bool) (any, *botError) {
	m, refused := parseMessage(r)
	mayWrite, known := t.chats[m.Chat]
	i := slices.IndexFunc(t.messages, func(old Message) bool {
		return old.Chat == m.Chat && old.ID == formInt(r, "message_id")
	})
	switch {
	case refused != nil:
		return nil, refused
	case !known:
		return nil, botBadRequest("chat not found")
	case !mayWrite:
		return nil, &botError{http.StatusForbidden, "Forbidden: bot was blocked by the user"}
	case !isEdit:
		m.ID = int64(len(t.messages) + 1)
		t.messages = append(t.messages, m)
	case i < 0:
		return nil, botBadRequest("message to edit not found")
	case t.messages[i].Text == m.Text && len(t.messages[i].Buttons) == len(m.Buttons):
		return nil, botBadRequest("message is not modified")
	default:
		m.ID = t.messages[i].ID
		t.messages[i] = m
	}
	t.signalChange()
	return botObject{"message_id": m.ID, "date": time.Now().Unix(), "chat": chatOf(m.Chat), "text": m.Text}, nil
}

// chatOf is a user's private chat, or a group if id is negative.
func chatOf(id int64) botObject {
	if id < 0 {
		return botObject{"id": id, "type": "group"}
	}
	return botObject{"id": id, "type": "private"}
}

func (t *Telegram) answerPress(id, text string) (any, *botError) {
	if utf16Length(text) > maxAcknowledgment {
		return nil, botBadRequest("MESSAGE_TOO_LONG")
	}
	if !t.presses[id] {
		return nil, botBadRequest("query is too old and response timeout expired or query ID is invalid")
	}
	delete(t.presses, id)
	t.toasts = append(t.toasts, text)
	return true, nil
}
