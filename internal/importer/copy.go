package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

const (
	// maxFileBytes bounds the database, and its write-ahead log.
	maxFileBytes = 2 << 30
	copyAttempts = 20
	// clockTick is longer than the step in which file times advance.
	clockTick = 20 * time.Millisecond

	copyName      = "copy.db"
	walSuffix     = "-wal"
	journalSuffix = "-journal"
)

var errMidWrite = errors.New("a write to it is unfinished")

// copyDatabase puts the database at path, as it stood at one instant, in a
// directory of our own. SQLite never sees the original: even to read it, it
// would make files beside it, and it would follow links that agents put there.
func copyDatabase(ctx context.Context, path, scratch string) error {
	from, err := heldfs.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := heldfs.Open(scratch)
	if err != nil {
		return err
	}
	defer to.Close()
	for range copyAttempts {
		if err = copyAtRest(from, filepath.Base(path), to); !errors.Is(err, heldfs.ErrChanged) && !errors.Is(err, errMidWrite) {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if errors.Is(err, errMidWrite) {
		return fmt.Errorf("%w; stop NanoClaw for the import, or if it crashed, start it once so that it recovers", err)
	}
	return fmt.Errorf("it %w, %d times; stop NanoClaw for the import", err, copyAttempts)
}

func copyAtRest(from *heldfs.Dir, name string, to *heldfs.Dir) error {
	before, err := describe(from, name)
	if err != nil {
		return err
	}
	// From here on no write can share its file time with the one before it.
	time.Sleep(clockTick)
	err = errors.Join(
		checkJournal(from, name+journalSuffix),
		copyFile(from, name, to, copyName),
		to.RemoveAll(copyName+walSuffix),
		unlessMissing(copyFile(from, name+walSuffix, to, copyName+walSuffix)))
	if after, err := describe(from, name); err != nil || after != before {
		return heldfs.ErrChanged
	}
	return err
}

// files describes a database and its write-ahead log, if it has one.
type files struct{ database, wal heldfs.Info }

func describe(dir *heldfs.Dir, name string) (f files, err error) {
	if f.database, err = dir.Lstat(name); err != nil {
		return f, err
	}
	f.wal, err = dir.Lstat(name + walSuffix)
	return f, unlessMissing(err)
}

// checkJournal refuses a database that holds part of a transaction. We never
// play a journal back, because it can name other files for SQLite to delete.
func checkJournal(dir *heldfs.Dir, name string) error {
	journal, _, err := dir.OpenFile(name, os.O_RDONLY, heldfs.Rule{})
	if err != nil {
		return unlessMissing(err)
	}
	defer journal.Close()
	// The header stays zero until SQLite is about to change the database.
	var first [1]byte
	if _, err := journal.Read(first[:]); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if first[0] != 0 {
		return errMidWrite
	}
	return nil
}

func copyFile(from *heldfs.Dir, name string, to *heldfs.Dir, newName string) error {
	original, info, err := from.OpenFile(name, os.O_RDONLY, heldfs.Rule{})
	if err != nil {
		return err
	}
	defer original.Close()
	if info.Size > maxFileBytes {
		return fmt.Errorf("%s is %d bytes, and the limit is %d", name, info.Size, int64(maxFileBytes))
	}
	duplicate, _, err := to.OpenFile(newName, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, heldfs.Rule{})
	if err != nil {
		return err
	}
	_, err = io.CopyN(duplicate, original, info.Size)
	return errors.Join(err, duplicate.Close())
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
