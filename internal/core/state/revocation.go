package state

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A revocation takes something away from agents, so it must hold even when an
// agent has filled the disk. It is first written over the bytes of the reserve,
// a file that was allocated in advance. It then moves to the event log and the
// database, at once or as soon as they have room, and before any other write.
const (
	reserveFile  = "reserve"
	reserveBytes = 256 << 10
	// maxReserveBytes is how far the reserve may grow while the disk has room.
	maxReserveBytes = 16 << 20
	// serialSetting is the serial of the last revocation that the database has.
	serialSetting = "revocation_serial"
)

// RevocationKind names what a revocation does. The reserve stores the name.
type RevocationKind string

// The kinds.
const (
	Pause       RevocationKind = "pause"
	LowerTier   RevocationKind = "lower_tier"   // of the group Target, to Value
	RemoveGroup RevocationKind = "remove_group" // Target, with its rules and tasks
	RemoveRule  RevocationKind = "remove_rule"  // Target
	Unpair      RevocationKind = "unpair"
	// These two end the running-late proposal whose id is Value.
	DenyProposal   RevocationKind = "deny_proposal"
	CancelProposal RevocationKind = "cancel_proposal"

	restored RevocationKind = "restored"
)

// Revocation is one change that takes something away, with its record.
type Revocation struct {
	Kind   RevocationKind `json:"kind"`
	Target int64          `json:"target"`
	Value  string         `json:"value"`
	Event  audit.Event    `json:"event"`
}

// reserved is one line of the reserve, after its checksum.
type reserved struct {
	Revocation
	Serial int64     `json:"serial"`
	Time   time.Time `json:"time"`
}

func (r *reserved) apply(tx *Tx) (err error) {
	switch r.Kind {
	case Pause:
		err = tx.SetSetting(PausedSetting, "true")
	case Unpair:
		err = tx.SetSetting(PairingSetting, "")
	case LowerTier:
		_, err = tx.Exec("UPDATE groups SET tier = ? WHERE id = ?", r.Value, r.Target)
	case RemoveGroup:
		const vacate = "INSERT OR REPLACE INTO vacated_folders SELECT folder, ? FROM groups WHERE id = ?"
		if _, err = tx.Exec(vacate, r.Time.UnixNano(), r.Target); err == nil {
			_, err = tx.Exec("DELETE FROM groups WHERE id = ?", r.Target)
		}
	case RemoveRule:
		_, err = tx.Exec("DELETE FROM rules WHERE id = ?", r.Target)
	case DenyProposal:
		_, err = tx.Exec("UPDATE late_proposals SET state = 'denied' WHERE id = ?", r.Value)
	case CancelProposal:
		_, err = tx.Exec("UPDATE late_proposals SET state = 'cancelled' WHERE id = ?", r.Value)
	case restored:
		err = applyRestore(tx, r.Time)
	default:
		err = fmt.Errorf("the reserve holds a revocation of the unknown kind %q; run the release that wrote it", r.Kind)
	}
	return err
}

// reserve is the revocations that the database does not have yet.
type reserve struct {
	pending []*reserved
	written int   // how many of them the file has
	logged  int   // how many of them the event log has
	serial  int64 // the highest that was given out
	end     int64 // of the pending lines in the file
}

func (r *reserve) add(revocation Revocation) {
	r.serial++
	r.pending = append(r.pending, &reserved{Revocation: revocation, Serial: r.serial, Time: time.Now()})
}

func (r *reserve) apply(tx *Tx) error {
	for _, revocation := range r.pending {
		if err := revocation.apply(tx); err != nil {
			return err
		}
	}
	return tx.SetSetting(serialSetting, strconv.FormatInt(r.serial, 10))
}

// Revoke puts the revocations in force for every later Read and Write. An error
// means that they could be stored nowhere, and may end with this process. Each
// call also stores any such earlier ones, so a repeat may call it with none.
func (db *DB) Revoke(revocations ...Revocation) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	for _, revocation := range revocations {
		revocation.Event.By, revocation.Event.Effect = audit.ByOwner, true
		db.reserve.add(revocation)
	}

	reserveErr := db.appendToReserve() // check: revocation-kept-in-reserve
	err := db.storeRevocations()
	db.keepMarkFresh() // so that a database from before the revocation is noticed
	if err != nil && reserveErr != nil {
		return refusal.Uncertain.Errorf("it is in force, but perhaps only until the authority stops: %w", err)
	}
	return nil
}

// StoreRevocations moves any pending revocations to the event log and the
// database, and allocates the reserve if it is not whole. Both need room.
func (db *DB) StoreRevocations() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return errors.Join(db.storeRevocations(), db.allocateReserve())
}

// allocateReserve brings the reserve to its full size, and keeps what it holds.
func (db *DB) allocateReserve() error {
	if info, err := db.dir.Lstat(reserveFile); err == nil && info.Size >= reserveBytes {
		return nil
	}
	saved, _, err := db.dir.Read(reserveFile, heldfs.Rule{Private: true, MaxBytes: reserveBytes})
	if heldfs.IgnoreMissing(err) != nil {
		return err
	}
	return db.dir.Replace(reserveFile, append(saved, bytes.Repeat([]byte(" "), reserveBytes-len(saved))...))
}

func (db *DB) storeRevocations() error {
	if len(db.reserve.pending) == 0 {
		return nil
	}
	var events []audit.Event
	for _, entry := range db.reserve.pending[db.reserve.logged:] {
		event := entry.Event
		if time.Since(entry.Time) > time.Second {
			event.Reason = "in force since " + entry.Time.UTC().Format(time.RFC3339)
		}
		events = append(events, event)
	}
	if len(events) > 0 && !db.readOnly {
		if err := db.log.Intend(events...); err != nil {
			return err
		}
		db.reserve.logged = len(db.reserve.pending)
	}
	if err := db.transact(true, db.reserve.apply); err != nil {
		return err
	}
	db.reserve = reserve{serial: db.reserve.serial}
	return nil
}

func checksum(line []byte) []byte { return fmt.Appendf(nil, "%08x ", crc32.ChecksumIEEE(line)) }

// appendToReserve writes the pending revocations that the file lacks.
func (db *DB) appendToReserve() error {
	if db.reserve.written == len(db.reserve.pending) {
		return nil
	}
	var lines []byte
	for _, entry := range db.reserve.pending[db.reserve.written:] {
		encoded, err := json.Marshal(entry)
		if err != nil {
			return err
		}
		lines = fmt.Appendf(lines, "%s%s\n", checksum(encoded), encoded)
	}
	if db.reserve.end+int64(len(lines)) > maxReserveBytes {
		return heldfs.ErrTooLarge
	}
	file, _, err := db.dir.OpenFile(reserveFile, os.O_WRONLY, privateFile)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(lines, db.reserve.end)
	if errors.Is(err, syscall.ENOSPC) && file.Truncate(db.reserve.end) == nil {
		// A copy-on-write file system needs free space even to overwrite.
		_, err = file.WriteAt(lines, db.reserve.end)
	}
	if err != nil {
		return err
	}
	if err := file.Sync(); err != nil { // check: sync-reserve
		return err
	}
	db.reserve.end += int64(len(lines))
	db.reserve.written = len(db.reserve.pending)
	return nil
}

// loadReserve takes up the revocations that an earlier process left pending.
func (db *DB) loadReserve() error {
	stored, err := db.tx.Setting(serialSetting)
	if err != nil {
		return err
	}
	db.reserve.serial, _ = strconv.ParseInt(stored, 10, 64) // zero before the first
	saved, _, err := db.dir.Read(reserveFile, heldfs.Rule{Private: true, MaxBytes: maxReserveBytes})
	if heldfs.IgnoreMissing(err) != nil {
		return err
	}
	var end int64
	for line := range bytes.Lines(saved) {
		end += int64(len(line))
		_, encoded, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		entry := &reserved{}
		// check: reserve-checksum
		whole := bytes.HasPrefix(line, checksum(encoded)) && json.Unmarshal(encoded, entry) == nil
		if whole && entry.Serial > db.reserve.serial { // check: reserve-applied-once
			db.reserve = reserve{pending: append(db.reserve.pending, entry), serial: entry.Serial, end: end}
			db.reserve.written = len(db.reserve.pending)
		}
	}
	return nil
}
