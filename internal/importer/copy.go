package importer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

const (
	// maxFileBytes bounds the database, and its write-ahead log.
	maxFileBytes int64 = 2 << 30
	copyAttempts       = 20
	// clockTick is longer than the step in which file times advance.
	clockTick = 20 * time.Millisecond
)

var errMidWrite = errors.New("a write to it is unfinished")

// copyDatabase copies the database at path, as it stood at one instant, to
// target. SQLite never sees the original: even to read it, it would make files
// beside it, and it would follow links that agents put there.
func copyDatabase(ctx context.Context, path, target string) error {
	dir, err := heldfs.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	for range copyAttempts {
		err = copyIfUnchanged(dir, filepath.Base(path), target)
		if !errors.Is(err, heldfs.ErrChanged) && !errors.Is(err, errMidWrite) {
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

func copyIfUnchanged(dir *heldfs.Dir, name, target string) error {
	before, err := statWithLog(dir, name)
	if err != nil {
		return err
	}
	// After this wait, any write gives the file a later time than the one just seen.
	time.Sleep(clockTick)
	err = errors.Join(
		checkJournal(dir, name+"-journal"),
		copyFile(dir, name, target),
		os.RemoveAll(target+"-wal"), // from an earlier attempt
		heldfs.IgnoreMissing(copyFile(dir, name+"-wal", target+"-wal")))
	if after, err := statWithLog(dir, name); err != nil || after != before {
		return heldfs.ErrChanged
	}
	return err
}

// statWithLog describes a database and its write-ahead log, if it has one.
func statWithLog(dir *heldfs.Dir, name string) ([2]heldfs.Info, error) {
	database, err := dir.Lstat(name)
	log, logErr := dir.Lstat(name + "-wal")
	return [2]heldfs.Info{database, log}, errors.Join(err, heldfs.IgnoreMissing(logErr))
}

// checkJournal refuses a database that holds part of a transaction. A journal is
// never played back, because it can name other files for SQLite to delete.
func checkJournal(dir *heldfs.Dir, name string) error {
	journal, _, err := dir.OpenFile(name, os.O_RDONLY, heldfs.Rule{})
	if err != nil {
		return heldfs.IgnoreMissing(err)
	}
	defer journal.Close()
	// A journal's header stays zero until SQLite is about to change the database.
	first, err := io.ReadAll(io.LimitReader(journal, 1))
	if len(first) > 0 && first[0] != 0 {
		return errMidWrite
	}
	return err
}

func copyFile(dir *heldfs.Dir, name, target string) error {
	original, info, err := dir.OpenFile(name, os.O_RDONLY, heldfs.Rule{})
	if err != nil {
		return err
	}
	defer original.Close()
	if info.Size > maxFileBytes {
		return fmt.Errorf("%s is %d bytes, and the limit is %d", name, info.Size, maxFileBytes)
	}
	duplicate, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(duplicate, original, info.Size)
	return errors.Join(err, duplicate.Close())
}
