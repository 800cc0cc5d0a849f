package heldfs

import (
	"crypto/rand"
	"time"

	"golang.org/x/sys/unix"
)

// Draft is a file that is written but not yet published, so that writing it can
// overlap the wait for whatever allows it to be. Its directory must stay open
// until Publish or Discard.
type Draft struct {
	dir       *Dir
	temporary string
}

// Draft writes a 0600 file, owned like d and modified at that time. The
// kernel's own dates trail the real clock by milliseconds, so a file could
// otherwise look older than the request that it answers.
func (d *Dir) Draft(data []byte, modified time.Time) (*Draft, error) {
	owner, err := d.Stat()
	if err != nil {
		return nil, err
	}
	draft, stamp := &Draft{dir: d, temporary: temporaryPrefix + rand.Text()}, unix.NsecToTimespec(modified.UnixNano())
	if err = d.Write(draft.temporary, WriteOptions{OwnedLike: owner}, data); err == nil {
		err = d.at("date", draft.temporary, func(dirfd int) error {
			return unix.UtimesNanoAt(dirfd, draft.temporary, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	if err != nil {
		draft.Discard()
		return nil, err
	}
	return draft, nil
}

// Publish atomically puts the draft at name. It is not durable, so it suits only
// files that are written again at each start.
func (f *Draft) Publish(name string) error {
	// Renaming over a file makes ext4 write the new one out first; an exchange
	// does not, and also displaces a directory planted at name.
	if f.dir.at("exchange", name, func(dirfd int) error { return exchange(dirfd, f.temporary, name) }) == nil {
		return f.dir.RemoveAll(f.temporary)
	}
	err := f.dir.Rename(f.temporary, f.dir, name)
	if err != nil {
		f.Discard()
	}
	return err
}

// Discard removes the draft.
func (f *Draft) Discard() { _ = f.dir.Remove(f.temporary) }
