package heldfs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Born is when the entry name came to be on this file system, which no copy can
// carry over. Where that is not kept it is the entry's last change, so it suits
// only an entry that is never changed.
func (d *Dir) Born(name string) (time.Time, error) {
	var st unix.Statx_t
	err := d.at("stat", name, func(dirfd int) error {
		return unix.Statx(dirfd, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &st)
	})
	if st.Mask&unix.STATX_BTIME != 0 && st.Btime.Sec != 0 {
		return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)), nil
	}
	// An older container runtime refuses statx with EPERM.
	if err != nil && !errors.Is(err, unix.ENOSYS) && !errors.Is(err, unix.EPERM) {
		return time.Time{}, err
	}
	info, err := d.Lstat(name)
	return info.Changed, err
}
