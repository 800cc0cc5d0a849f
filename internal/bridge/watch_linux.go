package bridge

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// What a directory is watched for.
const (
	entryEvents = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE
	fileEvents  = unix.IN_MOVED_TO | unix.IN_CLOSE_WRITE
)

// watcher is inotify on held directories. fsnotify would not do: it watches by
// path, through any link that an agent has planted, and for every kind of event.
type watcher struct {
	file *os.File

	mu        sync.Mutex
	fd        int // -1 once closed
	listeners map[int32]func(name string)
}

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("%w; raise fs.inotify.max_user_instances", err)
	}
	return &watcher{file: os.NewFile(uintptr(fd), "inotify"), fd: fd, listeners: map[int32]func(string){}}, nil
}

func (w *watcher) close() {
	w.mu.Lock()
	w.fd = -1
	w.mu.Unlock()
	_ = w.file.Close()
}

// watch has listener called with the name in each of dir's events, and with no
// name when events were lost. unwatch can be called even after a failure.
func (w *watcher) watch(dir *heldfs.Dir, events uint32, listener func(name string)) (unwatch func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var id int
	err = dir.Control("watch", func(fd int) (err error) {
		id, err = unix.InotifyAddWatch(w.fd, "/proc/self/fd/"+strconv.Itoa(fd), events)
		return err
	})
	if err != nil {
		return func() {}, err
	}
	w.listeners[int32(id)] = listener
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.listeners, int32(id))
		_, _ = unix.InotifyRmWatch(w.fd, uint32(id)) // a deleted directory's watch is gone already
	}, nil
}

// run delivers events until the watcher is closed.
func (w *watcher) run(log *warnings) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := w.file.Read(buffer)
		if err != nil {
			return
		}
		w.mu.Lock()
		for rest := buffer[:n]; len(rest) > 0; {
			// An event is four 32-bit fields (watch, mask, cookie, length) and a padded name.
			id := int32(binary.NativeEndian.Uint32(rest))
			mask := binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			if listener := w.listeners[id]; listener != nil {
				listener(string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")))
			} else if mask&unix.IN_Q_OVERFLOW != 0 {
				log.warn("file events were lost, so every directory is listed")
				for _, listener := range w.listeners {
					listener("")
				}
			}
			rest = rest[end:]
		}
		w.mu.Unlock()
	}
}
