package state

import (
	"context"
	"embed"
	"fmt"
)

// The schema's version is the number of these files that have been applied, in
// order of name. A released file never changes; a change is a new file.
//
//go:embed migrations/*.sql
var migrations embed.FS

func migrate(tx *Tx) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	var version int
	if err := tx.Each(func(scan Scan) error { return scan(&version) }, "PRAGMA user_version"); err != nil {
		return err
	}
	if version > len(files) {
		return fmt.Errorf("its schema is version %d and this release knows up to %d; run the newer release that wrote it", version, len(files))
	}
	for ; version < len(files); version++ {
		name := files[version].Name()
		script, err := migrations.ReadFile("migrations/" + name)
		if err != nil {
			return err
		}
		script = fmt.Appendf(script, "\nPRAGMA user_version = %d;", version+1)
		if _, err := tx.conn.ExecContext(context.Background(), string(script)); err != nil {
			return fmt.Errorf("migration %s: %w", name, err)
		}
	}
	return nil
}
