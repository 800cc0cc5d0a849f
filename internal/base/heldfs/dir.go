// Package heldfs is the project's only set of file primitives. A Dir holds a
// directory open, and every operation names one entry of it, so no rename or
// link planted along a path can redirect the operation.
//
// Nothing here follows a symbolic link, except Open along the path that the
// owner configured. Descriptors are close-on-exec. Paths serve for messages
// and for noticing that a held directory was swapped.
package heldfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Errors that callers tell apart, besides fs.ErrNotExist and fs.ErrExist.
var (
	ErrUnsafe   = errors.New("unsafe")
	ErrTooLarge = errors.New("too large")
	ErrChanged  = errors.New("changed while it was read")
	ErrSwapped  = errors.New("was moved or replaced while held")
	ErrLocked   = errors.New("is locked by another process")
)

var errNotOneEntry = fmt.Errorf("%w: not the name of one entry", ErrUnsafe)

const directoryFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Dir is an open directory. It is safe for concurrent use, Close included.
type Dir struct {
	file   *os.File
	path   string
	opened Info
	fault  error // why it could not be opened
}

// Open holds the directory at a path that the owner chose.
func Open(path string) (*Dir, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	fd, err := openat(unix.AT_FDCWD, resolved, directoryFlags|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return hold(fd, resolved)
}

// Ensure is Open, after durably making any missing part of path with mode 0700.
func Ensure(path string) (*Dir, error) {
	dir, err := Open(path)
	if err == nil {
		if err := dir.syncName(); err != nil {
			dir.Close()
			return nil, err
		}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	parent, err := Ensure(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return parent.EnsureDir(filepath.Base(path), 0o700)
}

// Unopened stands for a directory that could not be opened. Every use fails with fault.
func Unopened(path string, fault error) *Dir { return &Dir{path: path, fault: fault} }

// syncName finishes the work of an Ensure that made d and then died or failed.
// Only the deepest directory of a path can have been left so.
func (d *Dir) syncName() error {
	parent, err := Open(filepath.Dir(d.path))
	if errors.Is(err, fs.ErrPermission) {
		return nil // Ensure cannot have made it
	}
	if err != nil {
		return err
	}
	defer parent.Close()
	if parent.opened.ID.Device != d.opened.ID.Device {
		return nil // nor a mount point, whose parent may not take a sync
	}
	return parent.Sync() // check: sync-existing-directory-name
}

func hold(fd int, path string) (*Dir, error) {
	d := &Dir{file: os.NewFile(uintptr(fd), path), path: path}
	var err error
	d.opened, err = d.Stat()
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// OpenDir holds the child directory name.
func (d *Dir) OpenDir(name string) (*Dir, error) {
	var fd int
	err := d.at("open", name, func(dirfd int) (err error) {
		fd, err = openat(dirfd, name, directoryFlags|unix.O_NOFOLLOW, 0) // check: no-follow-on-directories
		if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return fmt.Errorf("%w: a link or a file, not a directory", ErrUnsafe)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return hold(fd, d.Join(name))
}

// EnsureDir is OpenDir, after durably making the child if it is missing. A new
// child has exactly mode and is owned like d; an existing one is left as it is.
func (d *Dir) EnsureDir(name string, mode fs.FileMode) (*Dir, error) {
	err := d.at("mkdir", name, func(dirfd int) error { return unix.Mkdirat(dirfd, name, uint32(mode)) })
	if errors.Is(err, fs.ErrExist) {
		return d.OpenDir(name)
	}
	if err != nil {
		return nil, err
	}
	child, err := d.OpenDir(name)
	if err != nil {
		return nil, err
	}
	err = child.Control("chown", func(fd int) error { return ownLike(fd, d.opened) })
	// check: sync-new-directory, sync-new-directory-name
	if err = errors.Join(err, child.file.Chmod(mode), child.Sync(), d.Sync()); err != nil {
		child.Close()
		return nil, err
	}
	return child, nil
}

// Close lets go of the directory. Nothing is buffered, so it cannot lose data.
func (d *Dir) Close() { _ = d.file.Close() }

// Path is where the directory was when it was opened, with links resolved.
func (d *Dir) Path() string { return d.path }

// Join is the path of the entry name, for messages.
func (d *Dir) Join(name string) string { return d.path + "/" + name }

// Stat describes the held directory itself.
func (d *Dir) Stat() (info Info, err error) {
	err = d.Control("stat", func(fd int) (err error) {
		info, err = fstat(fd)
		return err
	})
	return info, err
}

// Lstat describes the entry name.
func (d *Dir) Lstat(name string) (info Info, err error) {
	err = d.at("stat", name, func(dirfd int) (err error) {
		info, err = lstatat(dirfd, name)
		return err
	})
	if err != nil {
		return Info{}, err // an unfilled stat would pass for a file from 1970
	}
	return info, nil
}

// LstatEach is Lstat of each name, in one use of the descriptor.
func (d *Dir) LstatEach(names []string) ([]Info, error) {
	infos := make([]Info, len(names))
	err := d.Control("stat", func(dirfd int) (err error) {
		for i, name := range names {
			err = errNotOneEntry
			if isOneEntry(name) {
				infos[i], err = lstatat(dirfd, name)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
	return infos, err
}

// Attached checks that the directory's path still leads to it, and describes it.
func (d *Dir) Attached() (Info, error) {
	if d.fault != nil {
		return Info{}, d.fault
	}
	info, err := lstatat(unix.AT_FDCWD, d.path)
	// check: directory-still-attached
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || err == nil && info.ID != d.opened.ID {
		err = ErrSwapped
	}
	if err != nil {
		return Info{}, &fs.PathError{Op: "check", Path: d.path, Err: err}
	}
	return info, nil
}

// Verify checks that the directory is attached, ours, and has exactly mode.
func (d *Dir) Verify(mode fs.FileMode) error {
	info, err := d.Attached()
	if err != nil {
		return err
	}
	if err := info.ownedWith(mode); err != nil {
		return &fs.PathError{Op: "check", Path: d.path, Err: err}
	}
	return nil
}

type listingBuffer [8192]byte

// listingBuffers keeps the buffer off the caller's stack, which would stay at
// its grown size. The bridge has a goroutine for each group.
var listingBuffers = sync.Pool{New: func() any { return new(listingBuffer) }}

// Scan calls visit with each entry's name, in no order, until it returns false.
// Its memory does not grow with the directory.
func (d *Dir) Scan(visit func(name string) bool) error {
	var fd int
	// A descriptor of its own, because the position in a listing is shared.
	err := d.Control("list", func(dirfd int) (err error) {
		fd, err = openat(dirfd, ".", directoryFlags, 0)
		return err
	})
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	buffer := listingBuffers.Get().(*listingBuffer)
	defer listingBuffers.Put(buffer)
	var names []string
	for {
		n, err := unix.ReadDirent(fd, buffer[:])
		if err != nil {
			return &fs.PathError{Op: "list", Path: d.path, Err: err}
		}
		if n == 0 {
			return nil
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names[:0])
		for _, name := range names {
			if !visit(name) {
				return nil
			}
		}
	}
}

// Names lists a directory that only we can fill.
func (d *Dir) Names() (names []string, err error) {
	err = d.Scan(func(name string) bool {
		names = append(names, name)
		return true
	})
	return names, err
}

// Sync makes the directory's entries durable.
func (d *Dir) Sync() error { return d.file.Sync() }

// Lock takes an exclusive lock on the private file name, without waiting. The
// lock ends when it is closed or the process dies.
func (d *Dir) Lock(name string) (io.Closer, error) {
	file, _, err := d.OpenFile(name, os.O_RDWR|os.O_CREATE, Rule{Private: true})
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: d.Join(name), Err: err}
	}
	return lockedFile{file}, nil
}

// LockWithin is Lock, but waits up to timeout for another holder to finish.
func (d *Dir) LockWithin(name string, timeout time.Duration) (io.Closer, error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(2 * time.Millisecond) {
		lock, err := d.Lock(name)
		if !errors.Is(err, ErrLocked) || !time.Now().Before(deadline) {
			return lock, err
		}
	}
}

type lockedFile struct{ file *os.File }

// Close unlocks first. A child process that is starting shares the descriptor
// until its exec, and would otherwise keep the lock that long.
func (l lockedFile) Close() error {
	return errors.Join(unix.Flock(int(l.file.Fd()), unix.LOCK_UN), l.file.Close())
}

// Control runs use with the descriptor, which stays open until it returns.
func (d *Dir) Control(op string, use func(fd int) error) error {
	if err := d.control(use); err != nil {
		return &fs.PathError{Op: op, Path: d.path, Err: err}
	}
	return nil
}

// at is Control for an operation on the entry name.
func (d *Dir) at(op, name string, use func(dirfd int) error) error {
	err := errNotOneEntry
	if isOneEntry(name) {
		err = d.control(use)
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: d.Join(name), Err: err}
	}
	return nil
}

func isOneEntry(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/") // check: name-is-one-entry
}

func (d *Dir) control(use func(fd int) error) (err error) {
	if d.fault != nil {
		return d.fault
	}
	// Unlike a stored conn, this one leaves use on the stack, so that an idle bridge's scans make no garbage.
	conn, err := d.file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return fs.ErrClosed
	}
	return err
}

func openat(dirfd int, name string, flags int, mode uint32) (int, error) {
	for {
		// Network file systems can be interrupted by the runtime's own signals.
		if fd, err := unix.Openat(dirfd, name, flags, mode); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}
