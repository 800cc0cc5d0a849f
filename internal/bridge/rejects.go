package bridge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// maxRejects is counted by group, so that one's flood leaves the others' alone.
	maxRejects = 32
	// maxOriginBytes is how much of a file's own name its copy keeps.
	maxOriginBytes = 128
	serialDigits   = 16
)

// rejects is the errors directory. It gets copies, named
// <folder>.<serial>.<name>, and never the entries themselves: those could be
// links, or be grown through a descriptor that an agent kept.
type rejects struct {
	root *heldfs.Dir
	// serial is the last copy's. It starts from the clock, to follow an earlier bridge's.
	serial atomic.Uint64

	mu sync.Mutex
	// kept lists each folder's copies, oldest first. The host may keep files of
	// its own in the same directory.
	kept map[string][]string
}

func openRejects(root *heldfs.Dir) (*rejects, error) {
	dir, err := root.EnsureDir(ipc.ErrorsDir, 0o700)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	r := &rejects{root: root, kept: map[string][]string{}}
	r.serial.Store(uint64(time.Now().UnixNano()))
	err = dir.Scan(func(name string) bool {
		if parts := strings.SplitN(name, ".", 3); len(parts) == 3 && len(parts[1]) == serialDigits && strings.Trim(parts[1], "0123456789abcdef") == "" {
			r.kept[parts[0]] = append(r.kept[parts[0]], name)
		}
		return true
	})
	for _, names := range r.kept {
		slices.Sort(names)
	}
	return r, err
}

// keep adds a copy, and drops the folder's oldest if it has too many.
func (r *rejects) keep(folder, origin string, data []byte) error {
	// It is opened each time, since an owner may well clear it by removing it.
	dir, err := r.root.EnsureDir(ipc.ErrorsDir, 0o700)
	if err != nil {
		return err
	}
	defer dir.Close()
	name := fmt.Sprintf("%s.%0*x.%s", folder, serialDigits, r.serial.Add(1), strings.Map(plain, origin[:min(len(origin), maxOriginBytes)]))
	err = dir.Write(name, heldfs.WriteOptions{}, data)

	r.mu.Lock()
	names := slices.Concat(r.kept[folder], []string{name})
	excess := max(len(names)-maxRejects, 0)
	r.kept[folder] = names[excess:]
	r.mu.Unlock()
	for _, old := range names[:excess] {
		err = errors.Join(err, unlessGone(dir.Remove(old)))
	}
	return err
}

// plain keeps a name safe to list and to paste into a shell.
func plain(r rune) rune {
	if r == '.' || ipc.ValidID(string(r)) {
		return r
	}
	return '_'
}

// setAside logs why a file is not carried, and keeps a copy of what was read of it.
func (f *folder) setAside(name string, data []byte, why error) {
	f.log.warn("a request was set aside", "file", shorten(name), "reason", shorten(why.Error()))
	if err := f.rejects.keep(f.name, name, data); err != nil {
		f.log.warn("no copy of it was kept", "error", shorten(err.Error()))
	}
}

// setAsideIrregular removes a link, FIFO or the like without opening it. A
// directory stays, since there is no bound on the work of removing one.
func (f *folder) setAsideIrregular(name string, info heldfs.Info) (stays bool, err error) {
	if info.Mode.IsDir() {
		f.log.warn("a directory among the task files is ignored", "file", shorten(name))
		return true, nil
	}
	if err := f.inbox.dir.Remove(name); err != nil {
		return false, err
	}
	f.setAside(name, nil, errors.New("it is a link or a special file, not a regular one"))
	return false, nil
}
