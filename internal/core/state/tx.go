package state

import (
	"context"
	"database/sql"
	"maps"
	"slices"

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Tx runs statements, each prepared once. Queries must be constant text.
type Tx struct {
	conn       *sql.Conn
	statements map[string]*sql.Stmt
}

// Scan copies the current row's columns into its arguments.
type Scan func(into ...any) error

func (tx *Tx) prepare(query string) (statement *sql.Stmt, err error) {
	if statement = tx.statements[query]; statement == nil {
		if statement, err = tx.conn.PrepareContext(context.Background(), query); err != nil {
			return nil, failed(err)
		}
		tx.statements[query] = statement
	}
	return statement, nil
}

// Exec runs a statement and returns how many rows it changed.
func (tx *Tx) Exec(query string, args ...any) (int64, error) {
	statement, err := tx.prepare(query)
	if err != nil {
		return 0, err
	}
	result, err := statement.ExecContext(context.Background(), args...)
	if err != nil {
		return 0, failed(err)
	}
	changed, err := result.RowsAffected()
	return changed, failed(err)
}

// Each runs a query and calls row for each row of its result.
func (tx *Tx) Each(row func(Scan) error, query string, args ...any) error {
	statement, err := tx.prepare(query)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(context.Background(), args...)
	if err != nil {
		return failed(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := row(func(into ...any) error { return failed(rows.Scan(into...)) }); err != nil {
			return err
		}
	}
	return failed(rows.Err())
}

// Value returns the one value that a query selects, and whether there was one
// that is not null.
func Value[T any](tx *Tx, query string, args ...any) (value T, found bool, err error) {
	var scanned sql.Null[T]
	err = tx.Each(func(scan Scan) error { return scan(&scanned) }, query, args...)
	return scanned.V, scanned.Valid, err
}

// Column returns the one value of each row that a query selects.
func Column[T any](tx *Tx, query string, args ...any) (values []T, err error) {
	err = tx.Each(func(scan Scan) error {
		var value T
		err := scan(&value)
		values = append(values, value)
		return err
	}, query, args...)
	return values, err
}

// script runs several statements, which take no arguments.
func (tx *Tx) script(text string) error {
	_, err := tx.conn.ExecContext(context.Background(), text)
	return err
}

// PausedSetting is "true" while the owner has paused the authority.
const PausedSetting = "paused"

// PairingSetting names the Telegram bot and the user whom it obeys.
const PairingSetting = "telegram_pairing"

// Setting returns one of the owner's stored switches, or "" if it was never set.
func (tx *Tx) Setting(name string) (string, error) {
	value, _, err := Value[string](tx, "SELECT value FROM settings WHERE name = ?", name)
	return value, err
}

// SetSetting stores one of the owner's switches.
func (tx *Tx) SetSetting(name, value string) error {
	_, err := tx.Exec("INSERT OR REPLACE INTO settings (name, value) VALUES (?, ?)", name, value)
	return err
}

// setSettings stops at a failure, which may have ended the transaction.
func (tx *Tx) setSettings(values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if err := tx.SetSetting(name, values[name]); err != nil {
			return err
		}
	}
	return nil
}

func failed(err error) error {
	if err == nil {
		return nil
	}
	return refusal.Storage.Errorf("database: %w", err)
}
