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
	// maxWaiting is how many of a group's files are known at once. The rest of
	// a burst is found by later listings, oldest first.
	maxWaiting = 4096
	// maxPassedOver is how many files are remembered as not to be read again.
	maxPassedOver = 1 << 17
	// writingGrace is how long a file that may be unfinished is left alone
	// after its last change.
	writingGrace = 2 * time.Second
)

// dated places a file in the order written.
type dated struct {
	name     string
	modified time.Time
}

func (d dated) compare(other dated) int {
	return cmp.Or(d.modified.Compare(other.modified), strings.Compare(d.name, other.name))
}

// waiting is a request that has been read once and waits for its turn.
type waiting struct {
	dated
	version   version
	class     class
	writtenAt time.Time
	digest    string
	// claim is set once the file has left its directory.
	claim *claim
}

// version changes whenever anything about a directory entry does.
type version uint64

var versionSeed = maphash.MakeSeed()

func versionOf(name string, info heldfs.Info) version {
	return version(maphash.Comparable(versionSeed, struct {
		string
		heldfs.Info
	}{name, info}))
}

// reason is why a file was passed over.
type reason uint8

const (
	notOurs reason = iota + 1
	unfinished
	unreadable
)

// inbox is what is known of one tasks directory. Its memory is bounded
// whatever the directory holds. One goroutine uses it.
type inbox struct {
	dir          *heldfs.Dir
	tasksEnabled bool
	// irregular is called for an entry that is no regular file, and reports
	// whether it is still there.
	irregular func(name string, info heldfs.Info) (stays bool, err error)

	lanes      [laneCount][]*waiting
	names      map[string]bool
	passedOver map[version]reason
	// revisit is why the next tick should list the directory, changed or not.
	revisit reason

	// behind is whether the directory may hold files that are not known. Until
	// it has been listed, no file may overtake them by way of an event.
	behind bool
	// horizon is the time of the newest unknown file that the last listing saw.
	horizon *time.Time
}

// reset starts afresh on dir, and keeps only what is already claimed.
func (in *inbox) reset(dir *heldfs.Dir) {
	for l, queue := range in.lanes {
		in.lanes[l] = slices.DeleteFunc(queue, func(w *waiting) bool { return w.claim == nil })
	}
	in.dir, in.names, in.passedOver, in.revisit, in.behind = dir, map[string]bool{}, map[version]reason{}, 0, true
}

func (in *inbox) push(w *waiting) {
	queue := &in.lanes[w.class.lane()]
	at, _ := slices.BinarySearchFunc(*queue, w, func(a, b *waiting) int { return a.compare(b.dated) })
	*queue = slices.Insert(*queue, at, w)
	in.names[w.name] = true
}

func (in *inbox) pop(l lane) {
	delete(in.names, in.lanes[l][0].name)
	in.lanes[l][0] = nil // or the array would keep the file's bytes alive
	in.lanes[l] = in.lanes[l][1:]
}

// update learns of the files that events have named, or else lists the
// directory if that is due.
func (in *inbox) update(named []string) error {
	in.behind = in.behind || len(in.names)+len(named) > maxWaiting
	if !in.behind {
		return in.lookAtAll(named)
	}
	if len(in.names) > maxWaiting/2 {
		return nil
	}
	oldest, more, err := in.list(maxWaiting - len(in.names))
	if err == nil {
		err = in.lookAtAll(oldest)
	}
	// Files that cannot be remembered would be listed as new for ever.
	in.behind = err != nil || more && len(in.passedOver) < maxPassedOver
	return err
}

// hungry reports whether update would list the directory.
func (in *inbox) hungry() bool { return in.dir != nil && in.behind && len(in.names) <= maxWaiting/2 }

// list returns the oldest files that are not known, and whether there are more.
//
// A listing that runs beside a writer can show a file and miss the one written
// before it. The next listing cannot miss that one, so a file is returned only
// if the listing before this one saw one at least as new.
func (in *inbox) list(room int) (names []string, more bool, err error) {
	var found []dated
	keepOldest := func() {
		slices.SortFunc(found, dated.compare)
		found, more = found[:min(len(found), room)], more || len(found) > room
	}
	horizon, before := in.horizon, in.passedOver
	in.horizon, in.passedOver, in.revisit = nil, map[version]reason{}, 0
	scanErr := in.dir.Scan(func(name string) bool {
		if !strings.HasSuffix(name, ipc.RequestSuffix) || in.names[name] {
			return true
		}
		var info heldfs.Info
		if info, err = in.dir.Lstat(name); err != nil {
			err = unlessGone(err)
			return err == nil
		}
		if v := versionOf(name, info); stillHolds(before[v], info) {
			in.passOver(v, before[v])
			return true
		}
		if in.horizon == nil || info.Modified.After(*in.horizon) {
			in.horizon = new(info.Modified)
		}
		if horizon == nil || info.Modified.After(*horizon) {
			more = true
		} else if found = append(found, dated{name, info.Modified}); len(found) == 2*room {
			keepOldest()
		}
		return true
	})
	keepOldest()
	for _, file := range found {
		names = append(names, file.name)
	}
	return names, more, cmp.Or(err, scanErr)
}

func stillHolds(why reason, info heldfs.Info) bool {
	return why != 0 && (why != unfinished || isYoung(info))
}

func isYoung(info heldfs.Info) bool { return time.Since(info.Changed).Abs() < writingGrace }

func (in *inbox) passOver(v version, why reason) {
	if len(in.passedOver) < maxPassedOver {
		in.passedOver[v] = why
	}
	if why != notOurs {
		in.revisit = max(in.revisit, why)
	}
}

func (in *inbox) lookAtAll(names []string) error {
	for _, name := range names {
		if err := unlessGone(in.look(name)); err != nil {
			in.behind = true
			return err
		}
	}
	return nil
}

// look reads a file where it lies, and queues it or passes it over.
func (in *inbox) look(name string) error {
	if in.names[name] {
		return nil
	}
	info, err := in.dir.Lstat(name)
	v := versionOf(name, info)
	if err != nil || stillHolds(in.passedOver[v], info) {
		return err
	}
	if !info.Mode.IsRegular() {
		stays, err := in.irregular(name, info)
		if stays {
			in.passOver(v, notOurs)
		}
		return err
	}
	file, err := readTaskFile(in.dir, name)
	switch {
	case err != nil:
		return err
	case errors.Is(file.fault, fs.ErrPermission):
		in.passOver(v, unreadable)
	case file.info != info || errors.Is(file.fault, heldfs.ErrChanged):
		in.passOver(v, unfinished)
	case file.kind != "" && !file.kind.IsCarried(), file.kind.IsTaskOperation() && !in.tasksEnabled:
		in.passOver(v, notOurs)
	case (errors.Is(file.fault, ipc.ErrIncomplete) || info.Links > 1) && isYoung(info):
		// A writer may also publish by making a link and removing the first name.
		in.passOver(v, unfinished)
	default:
		in.push(&waiting{dated: dated{name, info.Modified}, version: v, class: file.class(), writtenAt: file.writtenAt(), digest: file.digest(name)})
	}
	return nil
}

// unchanged reports whether w is still the file that was read.
func (in *inbox) unchanged(w *waiting) (bool, error) {
	info, err := in.dir.Lstat(w.name)
	return err == nil && versionOf(w.name, info) == w.version, unlessGone(err)
}

// problem is what the owner should know of files that were passed over.
func (in *inbox) problem() error {
	switch {
	case in.revisit == unreadable:
		return fmt.Errorf("%s holds files that the bridge may not read; run containers under the bridge's uid", in.dir.Path())
	case len(in.passedOver) == maxPassedOver:
		return fmt.Errorf("%s holds over %d files that are not for the bridge; remove them", in.dir.Path(), maxPassedOver)
	}
	return nil
}

func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
