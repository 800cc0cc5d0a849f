package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// What a run may use unless its Spec says otherwise.
const (
	DefaultMemoryMiB = 2048
	DefaultProcesses = 256
)

// MaxRunning is how many runs may go at once. Their limits rely on it.
const MaxRunning = 4

// Bounds on a home directory that outlasts its run.
const (
	homeBytes = 64 << 20
	homeFiles = 10_000
	homeDepth = 32
)

// ErrHomeFull is why a home directory is past its bounds.
var ErrHomeFull = fmt.Errorf("a home directory holds at most %d MiB in %d files, %d directories deep",
	homeBytes>>20, homeFiles, homeDepth)

// limits is what all the processes of one run may use together.
type limits struct {
	memory int64 // bytes in use, which leaves out address space that is only reserved
	tasks  int   // processes and threads
	home   *heldfs.Dir
}

func (spec Spec) limits() *limits {
	// Go ends a program that cannot start a thread. So under a cap on tasks, each
	// run gets one share of what is left, and the authority keeps another.
	share := taskRoom() / (MaxRunning + 1) // check: runs-leave-tasks-to-authority
	return &limits{
		memory: int64(cmp.Or(spec.MemoryMiB, DefaultMemoryMiB)) << 20,
		tasks:  max(1, min(cmp.Or(spec.Processes, DefaultProcesses), share)),
		home:   spec.Home,
	}
}

// CheckHome returns ErrHomeFull if home is past its bounds, or cannot be measured.
func CheckHome(home *heldfs.Dir) error {
	room := homeRoom{bytes: homeBytes, files: homeFiles}
	if err := room.take(home, homeDepth); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ErrHomeFull
	}
	return nil
}

type homeRoom struct{ bytes, files int64 }

// take subtracts all that is in dir. A running program may be changing it.
func (r *homeRoom) take(dir *heldfs.Dir, depth int) (err error) {
	scanErr := dir.Scan(func(name string) bool {
		err = r.takeEntry(dir, name, depth)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, heldfs.ErrUnsafe) {
			err = nil // it was removed or replaced after it was listed
		}
		return err == nil
	})
	return errors.Join(err, scanErr)
}

func (r *homeRoom) takeEntry(dir *heldfs.Dir, name string, depth int) error {
	var stat unix.Stat_t
	err := dir.Control("stat", func(fd int) error { return unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	if err != nil {
		return err
	}
	r.files--
	r.bytes -= max(stat.Size, stat.Blocks*512) // a file can hold space past its end
	if r.files < 0 || r.bytes < 0 || depth == 0 {
		return ErrHomeFull
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return nil
	}
	child, err := dir.OpenDir(name)
	if err != nil {
		return err
	}
	defer child.Close()
	return r.take(child, depth-1)
}
