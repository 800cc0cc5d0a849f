package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// maxWaiting is how many of a group's files are queued at once. The rest of
	// a burst is found by later listings, oldest first.
	maxWaiting = 4096
	// maxSkipped is how many files are remembered as not to be read again.
	maxSkipped = 1 << 17
	// writeTimeout is how long after its last change a file may still be unfinished.
	writeTimeout = 2 * time.Second
)

// dated places a file in the order written.
type dated struct {
	name     string
	modified time.Time
}

func (d dated) compare(other dated) int {
	return cmp.Or(d.modified.Compare(other.modified), strings.Compare(d.name, other.name))
}

// waiting is a task file that has been read once and waits in a queue. Its
// contents are not kept, so that a flood takes little memory.
type waiting struct {
	dated
	key       queueKey
	version   version
	writtenAt time.Time
	digest    string
	claim     *claim // set if an earlier bridge claimed the file
}

// version changes whenever anything about a directory entry does.
type version uint64

var versionSeed = maphash.MakeSeed()

func versionOf(name string, info heldfs.Info) version {
	return version(maphash.Comparable(versionSeed, name) ^ maphash.Comparable(versionSeed, info))
}

// skipReason is why a file was left in its directory without being queued.
type skipReason uint8

const (
	notOurs skipReason = iota + 1
	unfinished
	unreadable
)

// inbox is what is known of one tasks directory. Its memory is bounded
// whatever the directory holds. One goroutine uses it.
type inbox struct {
	dir          *heldfs.Dir // nil while the group has no tasks directory
	tasksEnabled bool
	queues       map[queueKey][]*waiting
	queued       map[string]bool
	skipped      map[version]skipReason
	// revisit is set if a file was skipped for a reason that can pass without an event.
	revisit skipReason
	// stale is whether the directory may hold files that are neither queued nor skipped.
	stale bool
}

// reset starts afresh on dir, and keeps only what is already claimed.
func (in *inbox) reset(dir *heldfs.Dir) {
	if in.dir != nil && in.dir != dir {
		in.dir.Close()
	}
	old := in.queues
	*in = inbox{
		dir: dir, tasksEnabled: in.tasksEnabled, stale: true,
		queues: map[queueKey][]*waiting{}, queued: map[string]bool{}, skipped: map[version]skipReason{},
	}
	for _, files := range old {
		for _, w := range files {
			if w.claim != nil {
				in.push(w)
			}
		}
	}
}

// enableTasks says whether task operations are the bridge's or the host program's.
func (in *inbox) enableTasks(enabled bool) {
	if in.tasksEnabled != enabled {
		in.tasksEnabled = enabled
		in.reset(in.dir)
	}
}

func (in *inbox) push(w *waiting) {
	files := in.queues[w.key]
	at, _ := slices.BinarySearchFunc(files, w.dated, (*waiting).compare)
	in.queues[w.key] = slices.Insert(files, at, w)
	in.queued[w.name] = true
}

func (in *inbox) pop(key queueKey) {
	files := in.queues[key]
	delete(in.queued, files[0].name)
	in.queues[key] = files[1:]
	if len(files) == 1 {
		delete(in.queues, key)
	}
}

// needsListing waits for half the room to be free, so that a flood is not listed for each file.
func (in *inbox) needsListing() bool {
	return in.dir != nil && in.stale && len(in.queued) <= maxWaiting/2
}

// list queues the oldest new files. It gives irregular each one that is not a
// regular file.
//
// A listing that runs beside a writer can show a file and miss the one written
// before it. A second listing cannot miss that one. So the first listing only
// finds the newest date, and the second takes the files up to that date.
func (in *inbox) list(irregular func(name string, info heldfs.Info) error) error {
	var newest *time.Time
	err := in.scanNew(func(file dated) {
		if newest == nil || file.modified.After(*newest) {
			newest = &file.modified
		}
	})
	if err != nil || newest == nil {
		in.stale = err != nil
		return err
	}
	files, more, err := in.oldest(maxWaiting-len(in.queued), *newest)
	if err != nil {
		return err
	}
	for _, file := range files {
		if err := heldfs.IgnoreMissing(in.examine(file.name, irregular)); err != nil {
			return err
		}
	}
	// Once no more skipped files can be remembered, every listing finds more.
	in.stale = more && len(in.skipped) < maxSkipped
	return nil
}

// oldest returns up to limit new files that are dated no later than until, and
// whether there are others.
func (in *inbox) oldest(limit int, until time.Time) (files []dated, more bool, err error) {
	trim := func() {
		slices.SortFunc(files, dated.compare)
		more = more || len(files) > limit
		files = files[:min(len(files), limit)]
	}
	err = in.scanNew(func(file dated) {
		if file.modified.After(until) {
			more = true
			return
		}
		files = append(files, file)
		if len(files) == 2*limit {
			trim()
		}
	})
	trim()
	return files, more, err
}

// scanNew visits each task file that is neither queued nor still to be skipped.
// It forgets the skipped files that are gone.
func (in *inbox) scanNew(visit func(dated)) error {
	before := in.skipped
	in.skipped = map[version]skipReason{}
	in.revisit = 0
	var statErr error
	err := in.dir.Scan(func(name string) bool {
		if !strings.HasSuffix(name, ipc.RequestSuffix) || in.queued[name] {
			return true
		}
		info, err := in.dir.Lstat(name)
		if err != nil {
			statErr = heldfs.IgnoreMissing(err)
			return statErr == nil
		}
		v := versionOf(name, info)
		if why := before[v]; why == 0 || why == unfinished && !changedLately(info) {
			visit(dated{name, info.Modified})
		} else {
			in.skip(v, why)
		}
		return true
	})
	return errors.Join(err, statErr)
}

func changedLately(info heldfs.Info) bool { return time.Since(info.Changed).Abs() < writeTimeout }

func (in *inbox) skip(v version, why skipReason) {
	if len(in.skipped) < maxSkipped {
		in.skipped[v] = why
	}
	if why != notOurs {
		in.revisit = max(in.revisit, why)
	}
}

// examine reads a file where it lies, and queues or skips it.
func (in *inbox) examine(name string, irregular func(string, heldfs.Info) error) error {
	info, err := in.dir.Lstat(name)
	if err != nil || in.queued[name] { // a listing beside a writer can show a name twice
		return err
	}
	v := versionOf(name, info)
	if !info.Mode.IsRegular() {
		if info.Mode.IsDir() {
			in.skip(v, notOurs)
		}
		return irregular(name, info)
	}
	file, err := readTaskFile(in.dir, name)
	switch {
	case err != nil:
		return err
	case errors.Is(file.fault, fs.ErrPermission):
		in.skip(v, unreadable)
	case file.info != info || errors.Is(file.fault, heldfs.ErrChanged):
		in.skip(v, unfinished)
	case file.kind != "" && !file.kind.IsCarried(), file.kind.IsTaskOperation() && !in.tasksEnabled:
		in.skip(v, notOurs)
	case (errors.Is(file.fault, ipc.ErrIncomplete) || info.Links > 1) && changedLately(info):
		// A writer may also publish by making a link and removing the first name.
		in.skip(v, unfinished)
	default:
		in.push(&waiting{
			dated: dated{name, info.Modified}, key: file.key,
			version: v, writtenAt: file.writtenAt(), digest: file.digest(name),
		})
	}
	return nil
}

// checkUnchanged fails with errFileChanged unless w is still the file that was examined.
func (in *inbox) checkUnchanged(w *waiting) error {
	info, err := in.dir.Lstat(w.name)
	// check: waiting-file-unchanged
	if errors.Is(err, fs.ErrNotExist) || err == nil && versionOf(w.name, info) != w.version {
		return errFileChanged
	}
	return err
}

// problem is what the owner should know of the files that were skipped.
func (in *inbox) problem() error {
	switch {
	case in.revisit == unreadable:
		return fmt.Errorf("%s holds files that the bridge may not read; run containers under the bridge's uid",
			in.dir.Path())
	case len(in.skipped) == maxSkipped:
		return fmt.Errorf("%s holds over %d files that are not for the bridge; remove them", in.dir.Path(), maxSkipped)
	}
	return nil
}
