package state

import (
	"embed"
	"fmt"
)

// The schema's version is the number of these files that have been applied, in
// order of name. A released file never changes; a change is a new file.
//
//go:embed migrations/*.sql
var migrations embed.FS

// migrate makes a schema from nothing only if none is expected.
func migrate(tx *Tx, expected bool) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	version, _, err := Value[int](tx, "PRAGMA user_version")
	if err != nil {
		return err
	}
	if version == 0 && expected { // check: emptied-database-noticed
		return fmt.Errorf("it %w; %s", ErrLost, LossAdvice)
	}
	if version > len(files) { // check: newer-database-refused
		return fmt.Errorf("its schema is version %d and this release knows up to %d; "+
			"run the newer release that wrote it", version, len(files))
	}
	for ; version < len(files); version++ {
		name := files[version].Name()
		script, err := migrations.ReadFile("migrations/" + name)
		if err != nil {
			return err
		}
		if err := tx.script(fmt.Sprintf("%s\nPRAGMA user_version = %d;", script, version+1)); err != nil {
			return fmt.Errorf("migration %s: %w", name, err)
		}
	}
	return nil
}
