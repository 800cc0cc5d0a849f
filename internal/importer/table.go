package importer

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	maxValueBytes = 64 << 10
	maxTotalBytes = 128 << 20
	// maxLoadedBytes bounds what SQLite loads for itself, such as a schema entry.
	maxLoadedBytes = 1 << 20
)

var errNoTable = errors.New("is missing; give NanoClaw's store/messages.db")

// database reads stored values from plain tables, and so runs none of the
// views, triggers or expressions that the file may hold.
type database struct {
	pool      *sql.DB
	conn      *sql.Conn
	bytesRead int
}

func openDatabase(ctx context.Context, path string) (*database, error) {
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "mode=ro"}).String())
	if err != nil {
		return nil, err
	}
	db := &database{pool: pool}
	if db.conn, err = pool.Conn(ctx); err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	if _, err = sqlite.Limit(db.conn, sqlite3.SQLITE_LIMIT_LENGTH, maxLoadedBytes); err == nil {
		_, err = db.conn.ExecContext(ctx, "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
	}
	if err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

func (db *database) close() { _, _ = db.conn.Close(), db.pool.Close() }

// table says what to read of one. Only these constant names reach a query.
type table struct {
	name string
	// Optional columns read as NULL where the schema is too old to have them.
	required, optional []string
	maxRows            int
}

// each calls visit with every row of t, in the order stored.
func (db *database) each(ctx context.Context, t table, visit func(*row)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("table %s: %w", t.name, err)
		}
	}()
	columns, err := db.columns(ctx, t)
	if err != nil {
		return err
	}
	var selected []string
	for _, column := range columns {
		// octet_length does not load the value. An empty blob stands in for it.
		selected = append(selected, fmt.Sprintf("CASE WHEN octet_length(%[1]s) > %[2]d THEN x'' ELSE %[1]s END", column, maxValueBytes))
	}
	count := 0
	return db.query(ctx, func(values []any) error {
		r := &row{values: make(map[string]any, len(columns))}
		for i, value := range values {
			r.values[columns[i]] = value
			if text, ok := value.(string); ok {
				db.bytesRead += len(text)
			}
		}
		if count++; count > t.maxRows {
			return fmt.Errorf("has more than %d rows, which is the limit", t.maxRows)
		}
		if db.bytesRead > maxTotalBytes {
			return fmt.Errorf("takes the import past %d bytes of text, which is the limit", maxTotalBytes)
		}
		visit(r)
		return nil
	}, "SELECT "+strings.Join(selected, ", ")+" FROM "+t.name+" NOT INDEXED")
}

// columns returns those of t's columns that the database has.
func (db *database) columns(ctx context.Context, t table) (columns []string, err error) {
	found := false
	err = db.query(ctx, func(values []any) error {
		if found = true; values[0] != int64(1) {
			return errors.New("is not a plain table, so NanoClaw did not make it; restore the database from a backup")
		}
		return nil
	}, "SELECT sql LIKE 'CREATE TABLE %' FROM sqlite_schema WHERE name || '' LIKE ? ESCAPE '\\'", strings.ReplaceAll(t.name, "_", `\_`))
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errNoTable
	}
	stored := map[string]bool{}
	err = db.query(ctx, func(values []any) error {
		name, hidden := fmt.Sprint(values[1]), values[6]
		if hidden != int64(0) {
			return fmt.Errorf("computes its column %.64q, so NanoClaw did not make it; restore the database from a backup", name)
		}
		stored[name] = true
		return nil
	}, "PRAGMA table_xinfo("+t.name+")")
	if err != nil {
		return nil, err
	}
	for _, column := range t.required {
		if !stored[column] {
			return nil, fmt.Errorf("has no column %s; give NanoClaw's store/messages.db", column)
		}
		columns = append(columns, column)
	}
	for _, column := range t.optional {
		if stored[column] {
			columns = append(columns, column)
		}
	}
	return columns, nil
}

func (db *database) query(ctx context.Context, visit func(values []any) error, query string, args ...any) error {
	rows, err := db.conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return err
	}
	values, places := make([]any, len(names)), make([]any, len(names))
	for i := range values {
		places[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(places...); err != nil {
			return err
		}
		if err := visit(values); err != nil {
			return err
		}
	}
	return rows.Err()
}

// row gives types to one row's values, which SQLite does not. A value of the
// wrong type reads as NULL and sets fault.
type row struct {
	values map[string]any
	fault  error
}

func (r *row) isNull(column string) bool { return r.values[column] == nil }

func (r *row) text(column string) string {
	text, ok := r.values[column].(string)
	if !r.isNull(column) && (!ok || !utf8.ValidString(text)) {
		r.fault = fmt.Errorf("%s is not UTF-8 text of at most %d bytes", column, maxValueBytes)
		return ""
	}
	return text
}

func (r *row) integer(column string) int64 {
	number, ok := r.values[column].(int64)
	if !r.isNull(column) && !ok {
		r.fault = fmt.Errorf("%s is not an integer", column)
	}
	return number
}
