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
	"sync"

	_ "modernc.org/sqlite" // the driver

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// DatabaseFile is the database's name in the authority's store.
const DatabaseFile = "state.db"

// The exclusive lock keeps the database and its write-ahead log open from here
// on, so SQLite never goes back to their paths. FULL syncs every commit.
const pragmas = `
	PRAGMA locking_mode = EXCLUSIVE;
	PRAGMA journal_mode = WAL;
	PRAGMA synchronous = FULL;
	PRAGMA fullfsync = ON;
	PRAGMA foreign_keys = ON;
	PRAGMA temp_store = MEMORY;
	PRAGMA trusted_schema = OFF;`

// DB is the one connection to the database. Its errors are refusals.
type DB struct {
	dir  *heldfs.Dir
	id   heldfs.ID
	pool *sql.DB

	mu sync.Mutex
	tx Tx
}

// OpenDB opens or creates the database in dir and brings its schema up to
// date. The caller holds the data directory's lock.
func OpenDB(dir *heldfs.Dir) (*DB, error) {
	// SQLite opens by path, so check its files through the held directory first.
	private := heldfs.Rule{Private: true}
	db := &DB{dir: dir}
	for _, name := range []string{DatabaseFile + "-wal", DatabaseFile} {
		file, info, err := dir.OpenFile(name, os.O_RDWR|os.O_CREATE, private)
		if err != nil {
			return nil, err
		}
		db.id = info.ID
		// A killed authority may have left a commit unsynced. SQLite will take it
		// as made, and a repeated request will be answered from it.
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return nil, err
		}
	}
	var err error
	if db.pool, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: dir.Join(DatabaseFile)}).String()); err != nil {
		return nil, err
	}
	if err := db.connect(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", dir.Join(DatabaseFile), err), db.Close())
	}
	return db, nil
}

func (db *DB) connect() error {
	conn, err := db.pool.Conn(context.Background())
	if err != nil {
		return err
	}
	db.tx = Tx{conn: conn, statements: map[string]*sql.Stmt{}}
	if _, err := conn.ExecContext(context.Background(), pragmas); err != nil {
		return err
	}
	if err := db.Write(migrate); err != nil {
		return err
	}
	return db.dir.Sync()
}

// Read runs use with the connection to itself.
func (db *DB) Read(use func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return use(&db.tx)
}

// Write runs use in a transaction and returns once it is durable. If use
// fails, nothing changed. If the commit itself fails, the change is not in
// force but may reappear after a crash, so that error is refusal.Uncertain.
func (db *DB) Write(use func(*Tx) error) error {
	return db.Read(func(tx *Tx) error {
		if err := db.attached(); err != nil {
			return refusal.Storage.Wrap(err)
		}
		if _, err := tx.Exec("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		committed := false
		defer func() {
			if !committed {
				_, _ = tx.Exec("ROLLBACK") // fails only if SQLite already rolled back
			}
		}()
		if err := use(tx); err != nil {
			return err
		}
		_, err := tx.Exec("COMMIT")
		committed = err == nil
		return refusal.Uncertain.Wrap(err)
	})
}

// attached keeps commits out of a file that the next start would not find.
func (db *DB) attached() error {
	info, err := db.dir.Lstat(DatabaseFile)
	if err == nil && info.ID != db.id {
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
