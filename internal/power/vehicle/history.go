package vehicle

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/journal"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// State is what is known of a control in the journal.
type State string

// The states. Sending and Unreadable are never stored.
const (
	Sending    State = "sending"
	Complete   State = "complete"
	NotSent    State = "not_sent"
	Uncertain  State = "uncertain"
	Unreadable State = "unreadable"
	Resolved   State = "resolved"
)

// JournalEntry is one control in the journal, with who asked for it and how it ended.
type JournalEntry struct {
	ID                     string
	Time                   time.Time
	Folder, JID, RequestID string
	Workflow               string
	VIN, Action            string
	State                  State
	Note                   string
	Receipt                *journal.Receipt
}

// needsFinding reports whether the control may or may not have happened.
func (c *JournalEntry) needsFinding() bool { return c.State == Uncertain || c.State == Unreadable }

func (c *JournalEntry) setAsker(intent audit.Event, at time.Time) {
	c.Time, c.Folder, c.JID, c.RequestID = at, intent.Group, intent.JID, intent.Request
	c.Workflow, c.VIN, c.Action = intent.Workflow, intent.Subject, intent.Action
}

func (c *JournalEntry) insert(tx *state.Tx) error {
	_, err := tx.Exec("INSERT OR IGNORE INTO controls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		c.ID, c.Time.UnixNano(), c.Folder, c.JID, c.RequestID, c.VIN, c.Action, c.State, c.Note, c.Workflow)
	return err
}

// history keeps a row of the table controls beside each file of the journal.
type history struct {
	core    *core.Core
	journal journal.Journal
	sending sync.Map // the ids of the controls between begin and end

	indexing sync.Mutex
	indexed  atomic.Bool
}

// checkNew refuses an id whose journal file is gone, though it once had one.
func (h *history) checkNew(id string) error {
	return refusal.Uncertain.Wrap(h.core.DB.Read(func(tx *state.Tx) error {
		_, known, err := state.Value[int](tx, "SELECT 1 FROM controls WHERE id = ?", id)
		if known {
			return errors.New("this control was claimed before, and its journal file is gone")
		}
		return err
	}))
}

// begin durably claims key. If it succeeds, call end.
func (h *history) begin(key journal.Key, intent audit.Event) error {
	h.sending.Store(key.ID, true)
	err := h.journal.Intend(key)
	if err == nil {
		entry := JournalEntry{ID: key.ID, State: Uncertain}
		entry.setAsker(intent, time.Now())
		err = refusal.Storage.Wrap(h.core.DB.Write(entry.insert))
	}
	if err != nil {
		h.sending.Delete(key.ID)
		h.indexed.Store(false) // a file may be left without its row
		return fmt.Errorf("nothing was sent: %w", err)
	}
	return nil
}

// end stores how a control ended, with a note on its receipt. If that fails, the
// row stays uncertain, and a receipt in the journal still overrides it.
func (h *history) end(id, note string, outcome error) {
	defer h.sending.Delete(id)
	ended := Complete
	if outcome != nil {
		ended, note = NotSent, outcome.Error()
	}
	if refusal.CodeOf(outcome) == refusal.Uncertain {
		ended = Uncertain
	}
	err := h.core.DB.Write(func(tx *state.Tx) error { return setState(tx, id, ended, note) })
	if err != nil {
		h.core.Logger.Error("how a control ended was not stored", "id", id, "error", err)
	}
}

func setState(tx *state.Tx, id string, to State, note string) error {
	_, err := tx.Exec("UPDATE controls SET state = ?, note = ? WHERE id = ?", to, note, id)
	return err
}

// find returns the entries that the constant clause selects.
func (h *history) find(clause string, args ...any) (entries []*JournalEntry, err error) {
	if err := h.index(); err != nil {
		return nil, err
	}
	err = h.core.DB.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			c := &JournalEntry{}
			var askedAt int64
			err := scan(&c.ID, &askedAt, &c.Folder, &c.JID, &c.RequestID, &c.VIN, &c.Action,
				&c.State, &c.Note, &c.Workflow)
			c.Time = time.Unix(0, askedAt)
			if _, sending := h.sending.Load(c.ID); sending && c.State == Uncertain {
				c.State = Sending
			}
			entries = append(entries, c)
			return err
		}, "SELECT * FROM controls "+clause, args...)
	})
	for _, c := range entries {
		entry, readErr := h.journal.Read(c.ID)
		switch {
		case entry.Receipt != nil:
			c.State, c.Receipt = Complete, entry.Receipt
		case readErr != nil && (c.State == Uncertain || c.State == Complete):
			c.State, c.Note = Unreadable, readErr.Error()
		}
	}
	return entries, err
}
