package importer

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxValueBytes = 64 << 10
	maxTotalBytes = 128 << 20
	notNanoClaws  = "so NanoClaw did not make it; restore the database from a backup"
)

var errNoTable = errors.New("is missing; give NanoClaw's store/messages.db")

// table says what to read of one table. Only these constant names reach a query.
type table struct {
	name    string
	maxRows int
	add     func(*Source, *row)
	// Optional columns read as NULL where the schema is too old to have them.
	required, optional []string
}

// database reads stored values from plain tables, and so runs none of the
// views, triggers or expressions that the file may hold.
type database struct {
	conn      *sql.Conn
	bytesRead int
}

// read returns every row of t, in the order stored.
func (db *database) read(ctx context.Context, t table) ([]*row, error) {
	entries, err := db.query(ctx, `SELECT sql LIKE 'CREATE TABLE %' AS plain FROM sqlite_schema
		WHERE name || '' LIKE '`+strings.ReplaceAll(t.name, "_", `\_`)+`' ESCAPE '\'`)
	switch {
	case err != nil:
		return nil, err
	case len(entries) == 0:
		return nil, errNoTable
	case slices.ContainsFunc(entries, func(entry *row) bool { return entry.integer("plain") != 1 }):
		return nil, errors.New("is not a plain table, " + notNanoClaws)
	}
	columns, err := db.query(ctx, "PRAGMA table_xinfo("+t.name+")")
	if err != nil {
		return nil, err
	}
	var selected []string
	for _, name := range slices.Concat(t.required, t.optional) {
		if slices.ContainsFunc(columns, func(column *row) bool { return column.text("name") == name }) {
			// octet_length does not load the value. An empty blob stands in for one that is too long.
			const bounded = "CASE WHEN octet_length(%[1]s) > %[2]d THEN x'' ELSE %[1]s END AS %[1]s"
			selected = append(selected, fmt.Sprintf(bounded, name, maxValueBytes))
		} else if slices.Contains(t.required, name) {
			return nil, fmt.Errorf("has no column %s; give NanoClaw's store/messages.db", name)
		}
	}
	for _, column := range columns {
		if column.value("hidden") != int64(0) {
			return nil, fmt.Errorf("computes its column %.64q, %s", column.value("name"), notNanoClaws)
		}
	}
	query := fmt.Sprintf("SELECT %s FROM %s NOT INDEXED LIMIT %d", strings.Join(selected, ", "), t.name, t.maxRows+1)
	rows, err := db.query(ctx, query)
	if len(rows) > t.maxRows {
		return nil, fmt.Errorf("has more than %d rows, which is the limit", t.maxRows)
	}
	return rows, err
}

func (db *database) query(ctx context.Context, query string) (rows []*row, err error) {
	cursor, err := db.conn.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer cursor.Close()
	columns, err := cursor.Columns()
	if err != nil {
		return nil, err
	}
	for cursor.Next() {
		values, targets := make([]any, len(columns)), make([]any, len(columns))
		for i := range values {
			targets[i] = &values[i]
		}
		if err := cursor.Scan(targets...); err != nil {
			return nil, err
		}
		for _, value := range values {
			switch value := value.(type) {
			case string:
				db.bytesRead += len(value)
			case []byte:
				db.bytesRead += len(value)
			}
		}
		if db.bytesRead > maxTotalBytes {
			return nil, fmt.Errorf("takes the import past %d bytes of text, which is the limit", maxTotalBytes)
		}
		rows = append(rows, &row{columns: columns, values: values})
	}
	return rows, cursor.Err()
}

// row checks the types of one row's values, which SQLite does not. A value of
// the wrong type reads as NULL and rejects the row.
type row struct {
	columns []string
	values  []any
	fault   error
}

// reject makes err the reason to leave the row out, unless it has one already.
func (r *row) reject(err error) {
	if r.fault == nil {
		r.fault = err
	}
}

// has reports whether the schema has the column.
func (r *row) has(column string) bool { return slices.Contains(r.columns, column) }

func (r *row) value(column string) any {
	if i := slices.Index(r.columns, column); i >= 0 {
		return r.values[i]
	}
	return nil
}

func (r *row) text(column string) string {
	text, ok := r.value(column).(string)
	if r.value(column) != nil && (!ok || !utf8.ValidString(text)) {
		r.reject(fmt.Errorf("%s is not UTF-8 text of at most %d bytes", column, maxValueBytes))
		return ""
	}
	return text
}

// textOrBlob also reads the blobs in which old hosts stored some prompts and scripts.
func (r *row) textOrBlob(column string) string {
	if blob, _ := r.value(column).([]byte); len(blob) > 0 && utf8.Valid(blob) {
		return string(blob)
	}
	return r.text(column)
}

func (r *row) integer(column string) int64 {
	number, ok := r.value(column).(int64)
	if r.value(column) != nil && !ok {
		r.reject(fmt.Errorf("%s is not an integer", column))
	}
	return number
}
