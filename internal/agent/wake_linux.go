package agent

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// From linux/fcntl.h.
const (
	notifyCreate    = 0x4
	notifyMultishot = -1 << 31
)

// watch calls wake whenever an entry appears in dir, by way of dnotify and its
// SIGIO. Closing an inotify descriptor, even by exiting, can wait out a kernel
// grace period that is longer than a whole call, and each one counts against a
// small quota that containers share with the host's bridge.
func watch(dir *heldfs.Dir, wake func()) {
	// One lasting subscription serves every call, because signal.Stop spins.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGIO)
	go func() {
		for range signals {
			wake()
		}
	}()
	// Where it is refused, the poll finds each reply.
	_ = dir.Control("watch", func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_NOTIFY, notifyCreate|notifyMultishot)
		return err
	})
}
