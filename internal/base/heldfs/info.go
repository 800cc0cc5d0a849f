package heldfs

import (
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ClockTick is how far the kernel's coarse clock, which stamps files, can be behind the real one.
const ClockTick = 10 * time.Millisecond

var effectiveUID = uint32(os.Geteuid())

// ID names a file for as long as it exists, whatever its path.
type ID struct{ Device, Inode uint64 }

// Info is a file's metadata. Two values are equal only if the file is the same
// and nothing about it changed between them.
type Info struct {
	ID       ID
	Mode     fs.FileMode
	UID, GID uint32
	Links    uint64
	Size     int64
	Modified time.Time
	Changed  time.Time
}

//nolint:unconvert // the fields' widths differ between systems
func infoOf(st *unix.Stat_t) Info {
	mode := fs.FileMode(st.Mode).Perm()
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	default:
		mode |= fs.ModeIrregular
	}
	return Info{
		ID:   ID{Device: uint64(st.Dev), Inode: st.Ino},
		Mode: mode, UID: st.Uid, GID: st.Gid,
		Links: uint64(st.Nlink), Size: st.Size,
		Modified: time.Unix(st.Mtim.Unix()), Changed: time.Unix(st.Ctim.Unix()),
	}
}

func fstat(fd int) (Info, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return infoOf(&st), err
}

func lstatat(dirfd int, name string) (Info, error) {
	var st unix.Stat_t
	err := unix.Fstatat(dirfd, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	return infoOf(&st), err
}

func (i Info) ownedWith(mode fs.FileMode) error {
	if i.UID != effectiveUID { // check: file-owner
		return fmt.Errorf("%w: owned by uid %d, not by uid %d", ErrUnsafe, i.UID, effectiveUID)
	}
	if i.Mode.Perm() != mode { // check: file-mode
		return fmt.Errorf("%w: mode is %04o, not %04o", ErrUnsafe, i.Mode.Perm(), mode)
	}
	return nil
}

// ownLike gives fd the owner of like. Only root can give files away; what
// anyone else makes stays their own.
func ownLike(fd int, like Info) error {
	if effectiveUID != 0 || like.UID == 0 && like.GID == 0 {
		return nil
	}
	return unix.Fchown(fd, int(like.UID), int(like.GID))
}
