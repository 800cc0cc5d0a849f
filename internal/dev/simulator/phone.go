package simulator

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
)

// queue adds an update, unless the bot has asked not to get its kind.
func (t *Telegram) queue(kind string, content botObject, life time.Duration) {
	if len(t.allowed) > 0 && !slices.Contains(t.allowed, kind) {
		return
	}
	encoded, _ := json.Marshal(botObject{"update_id": t.nextID, kind: content}) // only invalid UTF-8 could fail
	t.updates = append(t.updates, queuedUpdate{id: t.nextID, json: encoded, expires: time.Now().Add(life)})
	t.nextID++
	t.signalChange()
}

func (t *Telegram) locked(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
}

func userOf(id int64) botObject {
	return botObject{"id": id, "is_bot": false, "first_name": "Simulated"}
}

// Written is a message from a person to the bot.
type Written struct {
	User int64
	Text string
	// Chat is the user's private one if left zero, and a group if negative.
	Chat int64
	// Age dates the message back, as if it had been queued for that long.
	Age       time.Duration
	Forwarded bool
}

// Write has a person write to the bot, which may from then on write to that chat.
func (t *Telegram) Write(w Written) {
	chat := cmp.Or(w.Chat, w.User)
	t.locked(func() {
		t.chats[chat] = true
		message := botObject{
			"message_id": t.nextID, "date": time.Now().Add(-w.Age).Unix(),
			"from": userOf(w.User), "chat": chatOf(chat), "text": w.Text,
		}
		if w.Forwarded {
			message["forward_origin"] = botObject{"type": "a_kind_that_no_library_knows_yet"}
		}
		t.queue("message", message, 24*time.Hour)
	})
}

// Say has a user write text in their private chat.
func (t *Telegram) Say(user int64, text string) { t.Write(Written{User: user, Text: text}) }

// Press has a user press a button of m. Like a modified Telegram app, it sends
// whatever m holds, whether or not the message really has that button.
func (t *Telegram) Press(user int64, m Message, label string) {
	t.locked(func() {
		id := rand.Text()
		t.presses[id] = true
		t.queue("callback_query", botObject{
			"id": id, "from": userOf(user), "chat_instance": "1", "data": m.Buttons[label],
			"message": botObject{"message_id": m.ID, "date": time.Now().Unix(), "chat": chatOf(m.Chat), "text": m.Text},
		}, pressLife)
	})
}

// SetBlocked has a user block the bot, or else start or unblock it.
func (t *Telegram) SetBlocked(user int64, blocked bool) {
	t.locked(func() { t.chats[user] = !blocked })
}

// SetWebhook gives the bot a webhook, which makes every poll fail, or with "" removes it.
func (t *Telegram) SetWebhook(url string) {
	t.locked(func() {
		t.webhook = url
		t.signalChange()
	})
}

// PollElsewhere ends the bot's waiting poll, as another program's poll does.
func (t *Telegram) PollElsewhere() {
	t.locked(func() {
		t.polls++
		t.signalChange()
	})
}

// Messages returns all that the bot has written, oldest first.
func (t *Telegram) Messages() (messages []Message) {
	t.locked(func() { messages = slices.Clone(t.messages) })
	return messages
}

// Await returns the newest message that is wanted, as soon as there is one, or fails when ctx ends.
func (t *Telegram) Await(ctx context.Context, wanted func(Message) bool) (Message, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ; ctx.Err() == nil; t.await(ctx) {
		for _, m := range slices.Backward(t.messages) {
			if wanted(m) {
				return m, nil
			}
		}
	}
	return Message{}, ctx.Err()
}

// Toasts returns what the bot has shown in answer to presses, oldest first.
func (t *Telegram) Toasts() (toasts []string) {
	t.locked(func() { toasts = slices.Clone(t.toasts) })
	return toasts
}

// Unconfirmed counts the updates that the bot has not confirmed.
func (t *Telegram) Unconfirmed() (count int) {
	t.locked(func() { count = len(t.updates) })
	return count
}
