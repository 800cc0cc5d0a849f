package vehicle

import (
	"maps"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// stampSetting is the journal's stamp at a time when each of its files had a row,
	// and then the names of the files beside it, each after a slash.
	stampSetting = "listed_journal"
	// A journal of fewer files than this is listed within a millisecond, and gets no stored stamp.
	minStampedFiles = 500
	// rowsPerCommit bounds a transaction, which SQLite keeps in memory.
	rowsPerCommit = 10_000
)

// index gives a row to each journal file that has none: one from an earlier
// release or another host, or one whose writer was killed.
func (h *history) index() error {
	h.indexing.Lock()
	defer h.indexing.Unlock()
	if h.indexed.Swap(true) || h.isStored(h.journal.Stamp()) {
		return nil
	}
	_, _, err := h.addMissingRows()
	if err != nil {
		h.indexed.Store(false)
	}
	return err
}

// indexAndStamp is index for a service that has no control under way. It spares
// the commands and the start that follow from listing an unchanged journal.
func (h *history) indexAndStamp() error {
	if h.core.Purpose != core.Serving {
		return nil
	}
	h.indexing.Lock()
	defer h.indexing.Unlock()
	// The stamp is taken first, so that a file which the listing misses changes it.
	stamp := h.journal.SettledStamp()
	if h.isStored(stamp) {
		h.indexed.Store(true)
		return nil
	}
	files, others, err := h.addMissingRows()
	h.indexed.Store(err == nil)
	if err != nil || files < minStampedFiles {
		return err
	}
	listing := strings.Join(append([]string{stamp}, others...), "/")
	return h.core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting(stampSetting, listing) })
}

// ScanBesideJournal visits the files of Tessie's store. It leaves out the journal's,
// and lists nothing, if the store is as a service last listed it.
func (b *Broker) ScanBesideJournal(visit func(name string) bool) error {
	others, isStored := b.history.storedListing(b.history.journal.Stamp())
	if !isStored {
		return b.history.core.Stores.Tessie.Scan(visit)
	}
	for _, name := range others {
		if !visit(name) {
			break
		}
	}
	return nil
}

func (h *history) isStored(stamp string) bool {
	_, isStored := h.storedListing(stamp)
	return isStored
}

func (h *history) storedListing(stamp string) (others []string, isStored bool) {
	var stored string
	err := h.core.DB.Read(func(tx *state.Tx) (err error) {
		stored, err = tx.Setting(stampSetting)
		return err
	})
	parts := strings.Split(stored, "/")
	return parts[1:], err == nil && stamp != "" && stamp == parts[0] // check: changed-journal-is-listed
}

// addMissingRows lists the journal, and returns how many files it has and which lie beside it.
func (h *history) addMissingRows() (files int, others []string, err error) {
	missing := map[string]*JournalEntry{}
	others, err = h.journal.Each(func(id string) {
		if _, sending := h.sending.Load(id); !sending {
			missing[id] = nil
		}
	})
	if err != nil {
		return 0, nil, err
	}
	files = len(missing)
	err = h.core.DB.Read(func(tx *state.Tx) error {
		return tx.Each(func(scan state.Scan) error {
			var id string
			err := scan(&id)
			delete(missing, id)
			return err
		}, "SELECT id FROM controls")
	})
	if err != nil || len(missing) == 0 {
		return files, others, err
	}
	if err := h.describe(missing); err != nil {
		return files, others, err
	}
	return files, others, h.insertAll(missing)
}

// describe fills in what the files and the event log say of the entries with these ids.
func (h *history) describe(entries map[string]*JournalEntry) (err error) {
	for id := range entries {
		c := &JournalEntry{ID: id, State: Uncertain}
		if c.Time, err = h.journal.Written(id); err != nil {
			return err
		}
		if entry, _ := h.journal.Read(id); entry.Receipt != nil {
			c.State = Complete
		}
		entries[id] = c
	}
	reader := audit.NewReader(h.core.Stores.Authority, audit.Filter{EffectsOnly: true, SkipDamaged: true})
	return refusal.Storage.Wrap(reader.Read(func(r *audit.Record) error {
		if c := entries[r.Ref]; c != nil {
			c.learn(r)
		}
		return nil
	}))
}

// insertAll goes in the table's own order, so that it writes each page of it once.
func (h *history) insertAll(entries map[string]*JournalEntry) error {
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(entries)), rowsPerCommit) {
		err := h.core.DB.Write(func(tx *state.Tx) error {
			for _, id := range ids {
				if err := entries[id].insert(tx); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// learn takes in one of the log's records of the command.
func (c *JournalEntry) learn(r *audit.Record) {
	if c.Folder == "" { // every record names the asker, so a damaged intent loses nothing
		c.setAsker(r.Event, r.Time)
	}
	switch {
	case r.Kind == audit.KindJournal && c.State != Complete:
		c.State, c.Note = Resolved, r.Reason
	case r.Kind != audit.KindTessie:
	case r.Verdict == audit.Allowed:
		c.setAsker(r.Event, r.Time)
		if c.State == NotSent { // the attempt before this one left no file
			c.State, c.Note = Uncertain, ""
		}
	case r.Verdict == audit.Done && c.State == Complete:
		_, c.Note, _ = strings.Cut(r.Reason, noteSeparator)
	case r.Verdict == audit.Refused && c.State == Uncertain:
		c.State, c.Note = NotSent, r.Reason
	case r.Verdict == audit.Uncertain && c.State == Uncertain:
		c.Note = r.Reason
	}
}
