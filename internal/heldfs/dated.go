package heldfs

import (
	"crypto/rand"
	"time"

	"golang.org/x/sys/unix"
)

// PublishDated is Publish for a file that readers judge by its modification
// time. The kernel's own dates trail the real clock by milliseconds, so such a
// file could look older than the request that it answers.
func (d *Dir) PublishDated(name string, at time.Time, parts ...[]byte) error {
	owner, err := d.Stat()
	if err != nil {
		return err
	}
	temporary, stamp := temporaryPrefix+rand.Text(), unix.NsecToTimespec(at.UnixNano())
	if err = d.Write(temporary, WriteOptions{OwnedLike: owner}, parts...); err == nil {
		err = d.at("date", temporary, func(dirfd int) error {
			return unix.UtimesNanoAt(dirfd, temporary, []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	if err == nil {
		if d.at("exchange", name, func(dirfd int) error { return exchange(dirfd, temporary, name) }) == nil {
			return d.RemoveAll(temporary)
		}
		err = d.Rename(temporary, d, name)
	}
	if err != nil {
		_ = d.Remove(temporary)
	}
	return err
}
