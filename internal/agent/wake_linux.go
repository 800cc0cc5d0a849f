package agent

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/heldfs"
)

// From linux/fcntl.h.
const (
	notifyCreate    = 0x4
	notifyMultishot = -1 << 31
)

// watch has the kernel send SIGIO whenever an entry appears in dir. This is
// dnotify. Closing an inotify descriptor, even by exiting, can wait out a kernel
// grace period that is longer than a whole call, and each one counts against a
// small quota that containers share with the host's bridge.
func watch(dir *heldfs.Dir) {
	// One lasting subscription spares the later ones a change of signal mask.
	subscribe()
	// Where it is refused, the poll finds each reply.
	_ = dir.Control("watch", func(fd int) error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_NOTIFY, notifyCreate|notifyMultishot)
		return err
	})
}

// subscribe returns a channel that is ready after any event in a watched directory.
func subscribe() (events <-chan os.Signal, stop func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGIO)
	return signals, func() { signal.Stop(signals) }
}
