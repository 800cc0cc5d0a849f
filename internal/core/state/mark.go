package state

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
)

// The mark shows whether the database was restored. It is an empty file beside the
// database, which stores the file's name and birth time. A copied mark has another
// birth time. The mark is also replaced before the database changes from a state
// that a backup or a lost write-ahead log could bring back, so an older database
// names a mark that is gone. The birth time of MaskDir is stored too, and shows a
// copy of Tessie's store. None of this depends on the clock's being right, or on a device number.
const (
	// MarkPrefix begins the mark's name in the authority's store.
	MarkPrefix = "mark-"
	// markSetting is the fields of a mark, or one of the two values below.
	markSetting = "mark"
	// markToCome is for a database that is new, or whose restore is recorded, until its next mark is made.
	markToCome = "to come"
	// markLost is for a database that was copied before it had a mark.
	markLost = "lost"
)

type mark struct{ number, born, maskBorn int64 }

func (m mark) name() string { return fmt.Sprint(MarkPrefix, m.number) }

func (m mark) String() string { return fmt.Sprint(m.number, m.born, m.maskBorn) }

// parseMark gives the number 0, which no file has, for what names no mark.
func parseMark(stored string) (m mark) {
	_, _ = fmt.Sscan(stored, &m.number, &m.born, &m.maskBorn)
	return m
}

// findMark returns the mark with that number as it now is.
func (db *DB) findMark(number int64) (mark, error) {
	born, err := db.dir.Born(mark{number: number}.name())
	if err != nil {
		return mark{}, err
	}
	maskBorn, err := db.tessie.Born(MaskDir)
	return mark{number, born.UnixNano(), maskBorn.UnixNano()}, err
}

// hasItsMark is false for a database that was copied or rolled back.
func (db *DB) hasItsMark() (bool, error) {
	stored, err := db.tx.Setting(markSetting)
	if err != nil || stored == markToCome {
		return true, err
	}
	want := parseMark(stored)
	found, err := db.findMark(want.number)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil // check: rollback-noticed
	}
	return found == want, err // check: copy-noticed
}

// keepMarkFresh renews the mark if the database's own file has changed since
// this process last did, as it does when the write-ahead log is folded into it.
// A failure, as on a full disk, stops nothing: the next write tries again.
func (db *DB) keepMarkFresh() {
	if db.readOnly || len(db.reserve.pending) > 0 {
		return
	}
	info, err := db.dir.Lstat(DatabaseFile)
	if err == nil && !info.Modified.Equal(db.markedAt) && db.renewMark() == nil {
		db.markedAt = info.Modified
	}
}

// RenewMark outdates any copy that was made while the database was open. Call it as a service stops.
func (db *DB) RenewMark() {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.markedAt = time.Time{}
	db.keepMarkFresh()
}

// renewMark keeps both marks until the database durably names the new one, so no crash looks like a restore.
func (db *DB) renewMark() error {
	stored, err := db.tx.Setting(markSetting)
	if err != nil {
		return err
	}
	next := mark{number: parseMark(stored).number + 1}
	// An earlier try may have left the file, and a failed commit that reappears would name it.
	err = db.dir.Write(next.name(), heldfs.WriteOptions{Sync: true}, nil)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := db.dir.Sync(); err != nil { // check: sync-mark-before-commit
		return err
	}
	if next, err = db.findMark(next.number); err != nil {
		return err
	}
	if err := db.transact(true, func(tx *Tx) error { return tx.SetSetting(markSetting, next.String()) }); err != nil {
		return err
	}
	names, err := db.dir.Names()
	for _, name := range names {
		if isMark(name) && name != next.name() {
			err = errors.Join(err, db.dir.Remove(name))
		}
	}
	return errors.Join(err, db.dir.Sync())
}

func isMark(name string) bool { return strings.HasPrefix(name, MarkPrefix) }

// judgeUnmarked decides once about a database that has never had a mark: a new one, or release 0.1's.
func judgeUnmarked(tx *Tx, stores *Stores) error {
	stored, err := tx.Setting(markSetting)
	if err != nil || stored != "" {
		return err
	}
	names, err := stores.Authority.Names()
	if err != nil {
		return err
	}
	_, isUsed, err := Value[int](tx, "SELECT 1 FROM groups LIMIT 1")
	isOlder := slices.ContainsFunc(names, isMark) // check: unmarked-database-beside-a-mark
	if err == nil && isUsed && !isOlder {
		isOlder, err = arrivedAfterLastUse(stores) // check: unmarked-copy-noticed
	}
	if err != nil {
		return err
	}
	if isOlder {
		return tx.SetSetting(markSetting, markLost)
	}
	return tx.SetSetting(markSetting, markToCome)
}

// backdatedBy is more than an ordinary write leaves between a file's modification and change times.
const backdatedBy = 20 * time.Millisecond

var errFound = errors.New("found")

// arrivedAfterLastUse reports whether the stores were copied here after the last
// start or effect in their event log. Release 0.1 left no better sign of a restore.
func arrivedAfterLastUse(stores *Stores) (bool, error) {
	arrived, err := stores.Tessie.Born(MaskDir)
	if err != nil {
		return false, err
	}
	database, err := stores.Authority.Lstat(DatabaseFile)
	if err != nil {
		return false, err
	}
	// A copy over the old files leaves the mask alone, but gives the database its earlier date.
	if database.Changed.Sub(database.Modified) > backdatedBy && database.Changed.After(arrived) {
		arrived = database.Changed
	}
	since := audit.NewReader(stores.Authority, audit.Filter{Since: arrived, SkipDamaged: true})
	err = since.Read(func(r *audit.Record) error {
		// Opening the log may itself have just recorded a recovery.
		if r.Action == "start" || r.Effect && r.Action != "recover" {
			return errFound
		}
		return nil
	})
	if errors.Is(err, errFound) {
		return false, nil
	}
	return true, err
}
