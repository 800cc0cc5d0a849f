package heldfs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const temporaryPrefix = ".tmp-"

// IsTemporary reports whether name is one that Replace or Publish writes
// through. A crash can leave such a file; nothing ever reads it.
func IsTemporary(name string) bool { return strings.HasPrefix(name, temporaryPrefix) }

// abandonedAge is far longer than any process takes to write and rename a temporary file.
const abandonedAge = time.Hour

// RemoveIfAbandoned removes name if it is a temporary file that a crash left.
func (d *Dir) RemoveIfAbandoned(name string) {
	if !IsTemporary(name) {
		return
	}
	if info, err := d.Lstat(name); err == nil && time.Since(info.Modified) > abandonedAge {
		_ = d.Remove(name) // one that stays does no harm
	}
}

// WriteOptions says how Write finishes a file.
type WriteOptions struct {
	// Sync makes the contents durable. The name also needs Dir.Sync.
	Sync bool
	// OwnedLike gives the file that entry's owner. The zero value keeps it ours.
	OwnedLike Info
}

// Write makes the new 0600 file name, or fails with fs.ErrExist. If a later
// step fails, what was written stays: the caller knows whether it is evidence
// or litter.
func (d *Dir) Write(name string, options WriteOptions, data []byte) error {
	return d.at("write", name, func(dirfd int) error {
		// check: exclusive-create
		fd, err := openat(dirfd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(fill(fd, options, data), unix.Close(fd))
	})
}

func fill(fd int, options WriteOptions, data []byte) error {
	if err := ownLike(fd, options.OwnedLike); err != nil {
		return err
	}
	for len(data) > 0 {
		n, err := unix.Write(fd, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	if options.Sync {
		return syncFile(fd)
	}
	return nil
}

// Create makes the new private file name and returns once it would survive a
// power cut. Of any number of callers, one succeeds; the rest get fs.ErrExist.
func (d *Dir) Create(name string, data []byte) error {
	if err := d.Write(name, WriteOptions{Sync: true}, data); err != nil { // check: sync-created-file
		return err
	}
	return d.Sync() // check: sync-created-name
}

// Replace durably puts a private file at name. At every instant, and after a
// power cut, name is either the whole old file or the whole new one.
func (d *Dir) Replace(name string, data []byte) error {
	return d.ReplaceThrough(temporaryPrefix+rand.Text(), name, data)
}

// ReplaceThrough is Replace for a caller that must find again the file that a
// crash can leave. Nothing else may be using the name temporary.
func (d *Dir) ReplaceThrough(temporary, name string, data []byte) error {
	err := d.Write(temporary, WriteOptions{Sync: true}, data) // check: sync-replacement-file
	if err == nil {
		err = d.Rename(temporary, d, name)
	}
	if err != nil {
		_ = d.Remove(temporary)
		return err
	}
	return d.Sync() // check: sync-replacement-name
}

// Publish atomically puts a 0600 file at name, owned like d. It is not durable,
// so it suits only files that are written again at each start. The file is dated
// modified: the kernel's own dates trail the real clock by milliseconds, so it
// could otherwise look older than the request that it answers.
func (d *Dir) Publish(name string, data []byte, modified time.Time) error {
	owner, err := d.Stat()
	if err != nil {
		return err
	}
	temporary, date := temporaryPrefix+rand.Text(), unix.NsecToTimespec(modified.UnixNano())
	err = d.Write(temporary, WriteOptions{OwnedLike: owner}, data)
	if err == nil {
		err = d.at("date", temporary, func(dirfd int) error {
			return unix.UtimesNanoAt(dirfd, temporary, []unix.Timespec{date, date}, unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	if err == nil {
		// Renaming over a file makes ext4 write the new one out first. An exchange
		// does not, and also displaces a directory planted at name.
		err = d.at("exchange", name, func(dirfd int) error { return exchange(dirfd, temporary, name) })
		if err != nil {
			err = d.Rename(temporary, d, name)
		}
	}
	return errors.Join(err, d.RemoveAll(temporary))
}

// Rename moves the entry name to newName in to, replacing any file there.
func (d *Dir) Rename(name string, to *Dir, newName string) error {
	return d.at("rename", name, func(fromfd int) error {
		return to.at("to", newName, func(tofd int) error { return unix.Renameat(fromfd, name, tofd, newName) })
	})
}

// Chmod sets the mode of the entry name. It follows a link, so it suits only a
// directory whose entries nobody else can replace.
func (d *Dir) Chmod(name string, mode fs.FileMode) error {
	return d.at("chmod", name, func(dirfd int) error { return unix.Fchmodat(dirfd, name, uint32(mode), 0) })
}

// Remove unlinks the entry name, which must not be a directory.
func (d *Dir) Remove(name string) error {
	return d.at("remove", name, func(dirfd int) error { return unix.Unlinkat(dirfd, name, 0) })
}

// maxDepth bounds the descriptors that a hostile tree can make RemoveAll hold.
const maxDepth = 64

// RemoveAll removes the entry name and all beneath it. A missing entry is no error.
func (d *Dir) RemoveAll(name string) error { return d.removeAll(name, maxDepth) }

func (d *Dir) removeAll(name string, depth int) error {
	unlinkErr := d.Remove(name)
	if unlinkErr == nil || errors.Is(unlinkErr, fs.ErrNotExist) {
		return nil
	}
	if depth == 0 {
		return &fs.PathError{Op: "remove", Path: d.Join(name), Err: errors.New("nested too deeply")}
	}
	child, err := d.OpenDir(name)
	if err != nil {
		return unlinkErr
	}
	defer child.Close()
	scanErr := child.Scan(func(entry string) bool {
		err = child.removeAll(entry, depth-1)
		return err == nil
	})
	if err = errors.Join(err, scanErr); err != nil {
		return err
	}
	return d.at("remove", name, func(dirfd int) error { return unix.Unlinkat(dirfd, name, unix.AT_REMOVEDIR) })
}
