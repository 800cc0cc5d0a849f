// Package state holds the authority's private directories and its database.
// Each domain package keeps the SQL for its own tables.
package state

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"modernc.org/sqlite"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// DatabaseFile is the database's name in the authority's store.
const DatabaseFile = "state.db"

// The exclusive lock keeps the database and its write-ahead log open from here
// on, so SQLite never goes back to their paths. FULL syncs every commit. With
// cache_spill off, a transaction needs no disk until its commit. With any
// journal_size_limit, closing the database empties its write-ahead log. The page
// cache is 512 KiB: the default would come to hold 4 MiB of an idle process.
// check: sync-each-commit
const pragmas = `
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA foreign_keys = ON;
PRAGMA temp_store = MEMORY;
PRAGMA cache_spill = OFF;
PRAGMA cache_size = -512;
PRAGMA journal_size_limit = 16777216;
PRAGMA trusted_schema = OFF;`

var privateFile = heldfs.Rule{Private: true}

// DB is the one connection to the database. Its errors are refusals.
type DB struct {
	dir      *heldfs.Dir
	tessie   *heldfs.Dir
	log      *audit.Log
	fileID   heldfs.ID
	pool     *sql.DB
	readOnly bool
	restore  atomic.Pointer[Restore]

	mu      sync.Mutex
	tx      Tx
	reserve reserve
	// markedAt is the date that the database's file had when this process last renewed the mark.
	markedAt time.Time
}

// OpenDB opens or creates the database and brings its schema up to date. The
// caller holds the data directory's lock.
//
// With readOnly, the database stays inside one transaction that is never
// committed. An older schema then reads as the present one, and stays as it is.
func OpenDB(stores *Stores, log *audit.Log, readOnly bool) (*DB, error) {
	db := &DB{dir: stores.Authority, tessie: stores.Tessie, log: log, readOnly: readOnly}
	// SQLite opens by path, so check its files through the held directory first.
	for _, name := range []string{DatabaseFile + "-wal", DatabaseFile} {
		file, info, err := db.dir.OpenFile(name, os.O_RDWR|os.O_CREATE, privateFile)
		if err != nil {
			return nil, err
		}
		db.fileID = info.ID
		// A killed authority may have left a commit unsynced. SQLite will take it
		// as made, and a repeated request will be answered from it.
		if err := errors.Join(file.Sync(), file.Close()); err != nil { // check: sync-database-at-open
			return nil, err
		}
	}
	path := db.dir.Join(DatabaseFile)
	var err error
	if db.pool, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path}).String()); err != nil {
		return nil, err
	}
	if err := db.connect(stores); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return db, nil
}

func (db *DB) connect(stores *Stores) error {
	conn, err := db.pool.Conn(context.Background())
	if err != nil {
		return err
	}
	db.tx = Tx{conn: conn, statements: map[string]*sql.Stmt{}}
	if err := conn.Raw(keepWAL); err != nil {
		return err
	}
	if err := db.tx.script(pragmas); err != nil {
		return err
	}
	if db.readOnly {
		if err := db.tx.script("BEGIN"); err != nil {
			return err
		}
	}
	err = db.transact(true, func(tx *Tx) error {
		if err := migrate(tx, stores.expectsDatabase); err != nil {
			return err
		}
		return judgeUnmarked(tx, stores)
	})
	if err != nil {
		return err
	}
	if err := db.dir.Sync(); err != nil { // check: sync-database-names
		return err
	}
	if err := db.loadReserve(); err != nil {
		return err
	}
	if err := db.noticeRestore(); err != nil {
		return err
	}
	_ = db.StoreRevocations() // this fails on a full disk, which must not keep the owner out
	if stored, _ := db.tx.Setting(markSetting); stored == markToCome {
		db.keepMarkFresh()
	}
	return db.loadRestore()
}

// keepWAL has the write-ahead log's file outlast the connection. The database
// cannot open without it, and a full disk may have no room to make it again.
func keepWAL(conn any) error {
	_, err := conn.(sqlite.FileControl).FileControlPersistWAL("main", 1)
	return err
}

// Read runs use with the connection to itself. It sees every revocation, even
// one that the database has had no room to store.
func (db *DB) Read(use func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if len(db.reserve.pending) == 0 { // check: reads-see-reserved-revocations
		return use(&db.tx)
	}
	return db.transact(false, func(tx *Tx) error {
		if err := db.reserve.apply(tx); err != nil {
			return err
		}
		return use(tx)
	})
}

// Write runs use in a transaction and returns once it is durable. If use
// fails, nothing changed. If the commit itself fails, the change is not in
// force but may reappear after a crash, so that error is refusal.Uncertain.
func (db *DB) Write(use func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	if err := db.storeRevocations(); err != nil { // check: revocations-stored-before-write
		return refusal.Storage.Wrap(err)
	}
	db.keepMarkFresh() // check: mark-renewed-before-write
	return db.transact(true, use)
}

// Change is Write for what the event log must know of first. The events that
// decide returns are recorded before the commit, and if any is an effect, are
// durable before it too.
func (db *DB) Change(decide func(*Tx) ([]audit.Event, error)) error {
	var effects []audit.Event
	err := db.Write(func(tx *Tx) error {
		events, err := decide(tx)
		if err != nil {
			return err
		}
		effects = slices.DeleteFunc(slices.Clone(events), func(e audit.Event) bool { return !e.Effect })
		err = db.log.Record(events...)
		if len(effects) == 0 {
			return nil // a refusal or a repeat stands even if it cannot be recorded
		}
		if err != nil {
			return err
		}
		return db.log.Sync() // check: sync-record-before-commit
	})
	if err != nil {
		for _, effect := range effects {
			_ = db.log.Refuse(effect, err)
		}
	}
	return err
}

// transact runs use in a transaction, which it commits only with commit.
func (db *DB) transact(commit bool, use func(*Tx) error) error {
	if err := db.checkAttached(); err != nil { // check: database-still-attached
		return refusal.Storage.Wrap(err)
	}
	// Only a read-only database takes a savepoint, to nest in its own transaction. Releasing
	// an outermost one writes, so on a full disk it would stay open and swallow later commits.
	begin, end, undo := "BEGIN", "COMMIT", "ROLLBACK"
	if db.readOnly {
		begin, end, undo = "SAVEPOINT change", "RELEASE change", "ROLLBACK TO change; RELEASE change"
	}
	if _, err := db.tx.Exec(begin); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			_ = db.tx.script(undo) // fails only if SQLite already rolled back
		}
	}()
	if err := use(&db.tx); err != nil || !commit {
		return err
	}
	_, err := db.tx.Exec(end)
	committed = err == nil
	return refusal.Uncertain.Wrap(err)
}

// checkAttached keeps commits out of a file that the next start would not find.
func (db *DB) checkAttached() error {
	info, err := db.dir.Lstat(DatabaseFile)
	if err == nil && info.ID != db.fileID {
		return fmt.Errorf("%s %w", db.dir.Join(DatabaseFile), heldfs.ErrSwapped)
	}
	return err
}

// Close folds the write-ahead log into the database and closes it.
func (db *DB) Close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	var errs []error
	for _, statement := range db.tx.statements {
		errs = append(errs, statement.Close())
	}
	if db.tx.conn != nil {
		errs = append(errs, db.tx.conn.Close())
	}
	return errors.Join(append(errs, db.pool.Close())...)
}
