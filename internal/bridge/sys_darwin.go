package bridge

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// Confine records that macOS has nothing like Landlock.
func (b *Bridge) Confine() { b.health.confinement = "none: it needs Linux" }

// birth is when the file was made, in nanoseconds.
func birth(fd int) (int64, error) {
	var st unix.Stat_t
	err := unix.Fstat(fd, &st)
	return st.Btim.Nano(), err
}

// On macOS the bridge polls, and never has a watcher.
type watcher struct{}

const entryEvents, fileEvents = 0, 0

func newWatcher() (*watcher, error) { return nil, errors.ErrUnsupported }

func (*watcher) close()        {}
func (*watcher) run(*warnings) {}

func (*watcher) watch(*heldfs.Dir, uint32, func(string)) (func(), error) {
	return nil, errors.ErrUnsupported
}
