package group

import (
	"errors"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxChats bounds the chats that the host can report.
const MaxChats = 10_000

// Chat is a conversation that the host knows of, registered or not. It grants nothing.
type Chat struct {
	JID          string
	Name         string
	LastActivity string // RFC 3339, as the host gave it
}

// Check says what keeps c from being stored.
func (c Chat) Check() error {
	if _, err := time.Parse(time.RFC3339, c.LastActivity); err != nil {
		return fmt.Errorf("last activity %q is not an RFC 3339 time", c.LastActivity)
	}
	return errors.Join(CheckJID(c.JID), checkName(c.Name))
}

// ReportChats stores chats, over any with the same JID. With replace, it also
// forgets all the others.
func (r *Registry) ReportChats(chats []Chat, replace bool) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	err := r.db.Write(func(tx *state.Tx) error {
		if _, err := tx.Exec("DELETE FROM chats WHERE ?", replace); err != nil {
			return err
		}
		for _, chat := range chats {
			if err := chat.Check(); err != nil {
				return refusal.InvalidRequest.Errorf("chat %q: %w", chat.JID, err)
			}
			const query = "INSERT OR REPLACE INTO chats VALUES (?, ?, ?)"
			if _, err := tx.Exec(query, chat.JID, chat.Name, chat.LastActivity); err != nil {
				return err
			}
		}
		return tx.Each(func(state.Scan) error {
			return refusal.TooLarge.Errorf("that would make more than %d chats; report them with replace", MaxChats)
		}, "SELECT 1 FROM chats LIMIT 1 OFFSET ?", MaxChats)
	})
	if err != nil {
		return err
	}
	return r.notify()
}

// Chats returns the reported chats, most recently active first.
func (r *Registry) Chats() (chats []Chat, err error) {
	err = r.db.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var chat Chat
			err := scan(&chat.JID, &chat.Name, &chat.LastActivity)
			chats = append(chats, chat)
			return err
		}, "SELECT jid, name, last_activity FROM chats ORDER BY last_activity DESC, jid")
	})
	return chats, err
}
