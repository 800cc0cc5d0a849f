package state

import (
	"cmp"
	"errors"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// After a restore the stores lack what happened since their backup. Each power
// therefore takes whatever could have happened before it as done.
const (
	// newRestoreSetting is when a restore was noticed, until the owner resumes.
	newRestoreSetting = "new_restore"
	// lastRestoreSetting is the same time afterwards, unless the owner said that nothing is lacking.
	lastRestoreSetting = "last_restore"
)

// Restore is the latest time that the stores were found to be a copy, or older than they had been.
type Restore struct {
	// At is zero if they never were.
	At time.Time
	// IsNew is true until the owner resumes.
	IsNew bool
}

// Restore touches no disk.
func (db *DB) Restore() Restore { return *db.restore.Load() }

// PredatesRestore reports whether the stores may have forgotten what was done at that time.
func (db *DB) PredatesRestore(at time.Time) bool {
	restoredAt := db.Restore().At
	return !restoredAt.IsZero() && !at.After(restoredAt)
}

// CheckRemembered is for a request of which the stores know nothing. It refuses one that they may have forgotten.
func (db *DB) CheckRemembered(writtenAt time.Time) error {
	if db.PredatesRestore(writtenAt) {
		return refusal.Uncertain.Errorf(
			"the request was written before the stores were restored, and may have been done")
	}
	return nil
}

func (db *DB) loadRestore() error {
	return db.Read(func(tx *Tx) error {
		latest, latestErr := tx.Setting(newRestoreSetting)
		last, lastErr := tx.Setting(lastRestoreSetting)
		if err := errors.Join(latestErr, lastErr); err != nil {
			return err
		}
		at, _ := time.Parse(time.RFC3339Nano, cmp.Or(latest, last)) // zero if there is neither
		db.restore.Store(&Restore{At: at, IsNew: latest != ""})
		return nil
	})
}

// restoration is a revocation, so that it holds on a full disk and comes before any other write.
func restoration(reason string) Revocation {
	event := audit.Event{Kind: audit.KindService, Action: "restore", Verdict: audit.Done, Reason: reason}
	return Revocation{Kind: restored, Event: event}
}

// noticeRestore must run before any pending revocation is stored. The reserve may hold
// an earlier restore, and storing that sets markToCome, which would hide this one.
func (db *DB) noticeRestore() error {
	hasMark, err := db.hasItsMark()
	if err != nil || hasMark {
		return err
	}
	// The mark stays wrong until this is in the database, so it needs no room in the reserve.
	db.reserve.add(restoration("a store is a copy, or older than it was"))
	return nil
}

// DeclareRestore is the owner's word for a restore that cannot be seen. It pauses
// in the database alone, so call it only on a data directory that no service has.
func (db *DB) DeclareRestore(reason string) error {
	if err := db.Revoke(restoration(reason)); err != nil {
		return err
	}
	db.RenewMark()
	return db.loadRestore()
}

// applyRestore pauses, and withdraws whatever was waiting to be done, since it may have been.
func applyRestore(tx *Tx, at time.Time) error {
	// check: restore-drops-waiting-notices
	_, err := tx.Exec(`UPDATE notices SET state = 'not_sent',
		detail = 'it was waiting in a backup, and may have been sent since' WHERE state = 'waiting'`)
	if err != nil {
		return err
	}
	// check: restore-voids-proposals
	_, err = tx.Exec("UPDATE late_proposals SET state = 'cancelled' WHERE state IN ('pending', 'approved')")
	if err != nil {
		return err
	}
	// A paused task whose due time is spent can be resumed only by the owner.
	// check: restore-pauses-due-once-tasks
	_, err = tx.Exec(`UPDATE tasks SET status = 'paused', due_at = NULL, spent_until = max(spent_until, ?1)
		WHERE schedule_type = 'once' AND status IN ('active', 'paused') AND unixepoch(next_run, 'subsec') * 1000 <= ?1`,
		at.UnixMilli())
	if err != nil {
		return err
	}
	// check: restore-drops-requested-runs
	_, err = tx.Exec(`UPDATE tasks SET requested_at = NULL,
		due_at = iif(status = 'active', CAST(round(unixepoch(next_run, 'subsec') * 1000) AS INTEGER), NULL)
		WHERE requested_at IS NOT NULL`)
	if err != nil {
		return err
	}
	return tx.setSettings(map[string]string{
		PausedSetting: "true", newRestoreSetting: at.UTC().Format(time.RFC3339Nano), markSetting: markToCome,
	})
}

// Resume stores the end of a pause, with its record. With onlyMoved, the owner
// says that a new restore was a whole and current copy, and it is forgotten.
func (db *DB) Resume(event audit.Event, onlyMoved bool) error {
	settings := map[string]string{PausedSetting: "false", newRestoreSetting: ""}
	restore := db.Restore()
	// A clock that ran ahead at the restore would otherwise have every request refused until that time.
	if now := time.Now(); restore.At.After(now) {
		restore.At = now.UTC()
	}
	if restore.IsNew && onlyMoved {
		event.Reason = "the data directory was only moved"
	} else if !restore.At.IsZero() {
		settings[lastRestoreSetting] = restore.At.Format(time.RFC3339Nano) // check: restore-outlasts-resume
	}
	err := db.Change(func(tx *Tx) ([]audit.Event, error) { return []audit.Event{event}, tx.setSettings(settings) })
	if err != nil {
		return err
	}
	return db.loadRestore()
}
