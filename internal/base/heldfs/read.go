package heldfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Rule is what a file must be, besides regular and single-linked.
type Rule struct {
	// MaxBytes bounds a read.
	MaxBytes int64
	// Private demands our own UID and mode 0600.
	Private bool
}

func (r Rule) check(info Info) error {
	switch {
	case !info.Mode.IsRegular(): // check: regular-files-only
		return fmt.Errorf("%w: not a regular file", ErrUnsafe)
	case info.Links == 0:
		return ErrChanged
	case info.Links != 1: // check: one-hard-link
		return fmt.Errorf("%w: has %d hard links, not 1", ErrUnsafe, info.Links)
	case r.Private:
		return info.ownedWith(0o600)
	}
	return nil
}

// open never follows a link and never waits on a FIFO.
func (r Rule) open(dirfd int, name string, flags int) (int, Info, error) {
	// check: no-follow-on-files
	fd, err := openat(dirfd, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.ELOOP) {
		err = fmt.Errorf("%w: a symbolic link", ErrUnsafe)
	}
	if err != nil {
		return -1, Info{}, err
	}
	info, err := fstat(fd)
	if err == nil {
		err = r.check(info)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, info, err
	}
	return fd, info, nil
}

// Read returns the whole file name. The file must meet rule, and must be the
// same, unchanged and still under that name after the last byte is read.
func (d *Dir) Read(name string, rule Rule) ([]byte, Info, error) {
	return d.ReadChecking(name, rule, func(int) error { return nil })
}

// ReadChecking is Read with a further check of the very descriptor it reads.
func (d *Dir) ReadChecking(name string, rule Rule, check func(fd int) error) (data []byte, before Info, err error) {
	err = d.at("read", name, func(dirfd int) error {
		var fd int
		if fd, before, err = rule.open(dirfd, name, unix.O_RDONLY); err != nil {
			return err
		}
		defer unix.Close(fd)
		if before.Size > rule.MaxBytes { // check: file-size-limit
			return fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, before.Size, rule.MaxBytes)
		}
		if err := check(fd); err != nil {
			return err
		}
		if data, err = readFull(fd, before.Size); err != nil {
			return err
		}
		// The open descriptor pins the inode, so one look by name proves both
		// that the file is still attached and that it did not change.
		after, err := lstatat(dirfd, name)
		if errors.Is(err, unix.ENOENT) || err == nil && after != before { // check: unchanged-after-read
			return ErrChanged
		}
		return err
	})
	if err != nil {
		return nil, before, err
	}
	return data, before, nil
}

func readFull(fd int, size int64) ([]byte, error) {
	data := make([]byte, size)
	for rest := data; len(rest) > 0; {
		n, err := unix.Read(fd, rest)
		if err != nil {
			return nil, err
		}
		if n == 0 {
			return nil, ErrChanged
		}
		rest = rest[n:]
	}
	return data, nil
}

// ReadPath is Read for a path that the owner chose, which may lead through links.
func ReadPath(path string, rule Rule) ([]byte, Info, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, Info{}, err
	}
	dir, err := Open(filepath.Dir(resolved))
	if err != nil {
		return nil, Info{}, err
	}
	defer dir.Close()
	return dir.Read(filepath.Base(resolved), rule)
}

// OpenFile opens name for streaming, under the same rule as Read but with no
// bound on size. A file that it creates has mode 0600.
func (d *Dir) OpenFile(name string, flags int, rule Rule) (file *os.File, info Info, err error) {
	err = d.at("open", name, func(dirfd int) error {
		var fd int
		if fd, info, err = rule.open(dirfd, name, flags); err == nil {
			file = os.NewFile(uintptr(fd), d.Join(name))
		}
		return err
	})
	return file, info, err
}

// IgnoreMissing drops an error that only says that a file does not exist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
