package state

import (
	"context"
	"database/sql"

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

// Setting returns one of the owner's stored switches, or "" if it was never set.
func (tx *Tx) Setting(name string) (value string, err error) {
	err = tx.Each(func(scan Scan) error { return scan(&value) }, "SELECT value FROM settings WHERE name = ?", name)
	return value, err
}

// SetSetting stores one of the owner's switches.
func (tx *Tx) SetSetting(name, value string) error {
	_, err := tx.Exec("INSERT OR REPLACE INTO settings (name, value) VALUES (?, ?)", name, value)
	return err
}

func failed(err error) error {
	if err == nil {
		return nil
	}
	return refusal.Storage.Errorf("database: %w", err)
}
