package bridge

import (
	"errors"
	"time"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// The versions of Landlock that first had what the bridge needs.
const (
	landlockRenames = 2
	landlockTCP     = 4
	landlockSockets = 9
	landlockUDP     = 10
)

// Confine shuts the whole process out of every file outside the IPC directory,
// every socket but the agent socket, and the network, as far as the kernel can.
// How far that is becomes part of the bridge's status.
func (b *Bridge) Confine() {
	_ = time.Local.String() // the log's time zone is read from a file on first use
	version, err := ll.LandlockGetABIVersion()
	if err != nil || version < landlockRenames {
		b.health.confinement = "none: it needs Landlock, in Linux 5.19 or later"
		return
	}
	const files = ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSRemoveFile | ll.AccessFSMakeReg |
		ll.AccessFSReadDir | ll.AccessFSMakeDir | ll.AccessFSRemoveDir | ll.AccessFSRefer
	err = landlock.V10.BestEffort().Restrict(
		landlock.PathAccess(files, b.root.Path()),
		landlock.PathAccess(ll.AccessFSResolveUnix, b.sockets.Path()))
	if err != nil {
		b.health.confinement = "none: " + shorten(err.Error())
		return
	}
	switch {
	case version >= landlockUDP:
		b.health.confinement = "Landlock: shut out of the stores, the admin socket, TCP and UDP"
	case version >= landlockSockets:
		b.health.confinement = "Landlock: shut out of the stores, the admin socket and TCP"
	case version >= landlockTCP:
		b.health.confinement = "Landlock: shut out of the stores and TCP, but not the admin socket"
	default:
		b.health.confinement = "Landlock: shut out of the stores, but not the admin socket or the network"
	}
}

// birth is when the file was made, in nanoseconds, or 0 where that is not kept.
// Any other failure is an error: with a wrong time, the group's spool would be
// taken for another directory's and discarded.
func birth(fd int) (int64, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) { // an old kernel, or a container's filter
		return 0, nil
	}
	if err != nil || st.Mask&unix.STATX_BTIME == 0 {
		return 0, err
	}
	return time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).UnixNano(), nil
}
