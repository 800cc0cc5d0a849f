package state

import (
	"cmp"
	"errors"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// After a restore the stores lack what happened since their backup. Each power
// therefore takes whatever could have happened before it as done.
const (
	// newRestoreSetting is when a restore was noticed, until the owner resumes.
	newRestoreSetting = "new_restore"
	// lastRestoreSetting is when the owner resumed after one, unless they said that nothing is lacking.
	lastRestoreSetting = "last_restore"
)

// Restore is the latest time that the stores were found to be a copy, or older than they had been.
type Restore struct {
	// At is when that was noticed, and later when the owner resumed. It is zero if they never were.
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
	if err := pauseOnceTasks(tx, time.Time{}, at); err != nil { // check: restore-pauses-due-once-tasks
		return err
	}
	// check: restore-drops-requested-runs
	_, err = tx.Exec(`UPDATE tasks SET requested_at = NULL,
		due_at = iif(status = 'active', CAST(round(unixepoch(next_run, 'subsec') * 1000) AS INTEGER), NULL)
		WHERE requested_at IS NOT NULL`)
	if err != nil {
		return err
	}
	settings := map[string]string{
		PausedSetting: "true", newRestoreSetting: at.UTC().Format(time.RFC3339Nano), markSetting: markToCome,
	}
	earlier, err := tx.Setting(newRestoreSetting)
	if err != nil {
		return err
	}
	if earlier != "" { // check: move-keeps-earlier-restore
		settings[lastRestoreSetting] = earlier // it stands even if this one was only a move
	}
	return tx.setSettings(settings)
}

// pauseOnceTasks pauses the one-time tasks that fell due between two times. It
// counts their due times as spent, so that only the owner can resume them.
func pauseOnceTasks(tx *Tx, after, until time.Time) error {
	_, err := tx.Exec(`UPDATE tasks SET status = 'paused', due_at = requested_at, spent_until = max(spent_until, ?2)
		WHERE schedule_type = 'once' AND status IN ('active', 'paused')
		AND unixepoch(next_run, 'subsec') * 1000 > ?1 AND unixepoch(next_run, 'subsec') * 1000 <= ?2`,
		after.UnixMilli(), until.UnixMilli())
	return err
}

// Resume stores the end of a pause, with its record. With onlyMoved, the owner
// says that a new restore was a whole and current copy, and it is forgotten.
//
// Otherwise a new restore is dated anew, since the clock may have been wrong when
// it was noticed. One that was behind would let work be repeated, and one that
// was ahead would have every request refused until that time.
func (db *DB) Resume(event audit.Event, onlyMoved bool) error {
	settings := map[string]string{PausedSetting: "false", newRestoreSetting: ""}
	restore, now := db.Restore(), time.Now()
	redates := restore.IsNew || restore.At.After(now)
	if restore.IsNew && onlyMoved {
		event.Reason, redates = "the data directory was only moved", false
	}
	err := db.Change(func(tx *Tx) ([]audit.Event, error) {
		if redates {
			settings[lastRestoreSetting] = now.UTC().Format(time.RFC3339Nano) // check: restore-outlasts-resume
			// check: resume-pauses-due-once-tasks
			if err := pauseOnceTasks(tx, restore.At, now); err != nil {
				return nil, err
			}
		}
		return []audit.Event{event}, tx.setSettings(settings)
	})
	if err != nil {
		return err
	}
	if redates {
		time.Sleep(heldfs.ClockTick) // or the next task file could be dated before now
	}
	return db.loadRestore()
}
