package bridge

import (
	"errors"
	"slices"
	"sync"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// A batch ends with the file that reaches either limit, which keeps its call
// under the authority's 4 MiB.
const (
	maxBatchFiles = 256
	maxBatchBytes = 2 << 20
)

// queue describes one of the queues that each group has. A queue's requests
// start in the order written, and never wait for those of another queue.
type queue struct {
	// limit is how many of a group's jobs may be under way.
	limit int
	// batched puts the requests that wait together into one job.
	batched bool
	// readOnly means that answering a request twice does no harm.
	readOnly bool
}

// queueKey names a queue. Controls have one for each vehicle, under a common limit.
type queueKey struct {
	*queue
	vin string
}

// job is the claims that go to the authority in one call.
type job struct {
	key    queueKey
	claims []*claim
	tasks  *heldfs.Dir // where the claims came from; nil if that is gone
	// placed is whether the authority has given this control its place in its
	// vehicle's queue. The mutex of jobs guards it.
	placed bool
}

// jobs is a group's jobs under way, oldest first.
//
// It keeps each vehicle's controls in order. The authority can only order the
// controls that have reached it, so a control is sent only when every earlier
// one for its vehicle has its place there or is finished.
type jobs struct {
	progressed signal // for the folder, which may now be able to start another job

	mu      sync.Mutex
	changed sync.Cond
	list    []*job
}

func newJobs() *jobs {
	js := &jobs{progressed: newSignal()}
	js.changed.L = &js.mu
	return js
}

// hasRoom reports whether a queue's next job may start.
func (js *jobs) hasRoom(key queueKey) bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	count := 0
	for _, j := range js.list {
		if j.key.queue == key.queue {
			count++
		}
	}
	return count < key.limit && allPlaced(js.list, key)
}

// allPlaced reports whether none of the earlier jobs is a control for key's
// vehicle that has no place yet.
func allPlaced(earlier []*job, key queueKey) bool {
	return key.vin == "" || !slices.ContainsFunc(earlier, func(j *job) bool { return j.key == key && !j.placed })
}

// awaitTurn returns once j cannot overtake an earlier control. It needs no
// context, because those controls finish when the folder ends.
func (js *jobs) awaitTurn(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	for !allPlaced(js.list[:slices.Index(js.list, j)], j.key) {
		js.changed.Wait()
	}
}

func (js *jobs) add(j *job) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.list = append(js.list, j)
}

func (js *jobs) remove(j *job) {
	js.update(func() { js.list = slices.DeleteFunc(js.list, func(other *job) bool { return other == j }) })
}

func (js *jobs) setPlaced(j *job, placed bool) { js.update(func() { j.placed = placed }) }

// forgetPlaces is for a lost connection, which takes every place with it. The
// first job to notice must not trust the places of those that have not yet.
func (js *jobs) forgetPlaces() {
	js.update(func() {
		for _, j := range js.list {
			j.placed = false
		}
	})
}

func (js *jobs) update(change func()) {
	js.mu.Lock()
	defer js.mu.Unlock()
	change()
	js.changed.Broadcast()
	js.progressed.raise()
}

// startJobs starts as many of the waiting requests as their queues have room for.
func (f *folder) startJobs() (failure error) {
	for key := range f.inbox.queues {
		var err error
		for err == nil && len(f.inbox.queues[key]) > 0 && f.jobs.hasRoom(key) {
			j := &job{key: key, tasks: f.inbox.dir}
			err = f.fill(j)
			if len(j.claims) > 0 {
				f.jobs.add(j)
				f.workers.Go(func() {
					defer f.jobs.remove(j)
					_ = f.carry(j) // it fails only once the folder has ended, and the claims stay
				})
			}
		}
		if errors.Is(err, errFileChanged) {
			// The file is examined anew before a later one in its queue is taken.
			f.inbox.pop(key)
			f.inbox.stale = true
			f.changed.raise()
		} else if err != nil {
			failure = err
		}
	}
	return failure
}

// fill claims the first request of j's queue, or the first batch.
func (f *folder) fill(j *job) error {
	var size int
	for len(f.inbox.queues[j.key]) > 0 && len(j.claims) < maxBatchFiles && size < maxBatchBytes {
		c, err := f.claim(f.inbox.queues[j.key][0])
		if err != nil {
			return err
		}
		f.inbox.pop(j.key)
		j.claims = append(j.claims, c)
		if !j.key.batched {
			c.file.data = nil // only a batched request can be set aside, and this one may wait for long
			break
		}
		size += len(c.file.data)
	}
	return nil
}

var errFileChanged = errors.New("the file changed after it was examined")

// claim moves a waiting file to the spool, and reads it there.
func (f *folder) claim(w *waiting) (*claim, error) {
	if w.claim != nil {
		return w.claim, nil
	}
	if err := f.inbox.checkUnchanged(w); err != nil {
		return nil, err
	}
	c, err := f.spool.claim(f.inbox.dir, w)
	if err != nil {
		return nil, errors.Join(err, f.inbox.checkUnchanged(w))
	}
	return c, f.readClaim(c, w)
}

// readClaim reads c, and checks that it is the file w. A file can be swapped or
// rewritten as it is claimed, perhaps for one that belongs to the host program.
// That one goes back under a fresh name, since its own may be taken.
func (f *folder) readClaim(c *claim, w *waiting) error {
	err := f.persist(func() (err error) {
		c.file, err = readTaskFile(f.spool.dir, c.name)
		return heldfs.IgnoreMissing(err)
	})
	if err != nil || c.file.digest(w.name) == w.digest && c.file.key == w.key { // check: claim-is-examined-file
		return err
	}
	err = f.persist(func() error {
		err := f.spool.dir.Rename(c.name, f.inbox.dir, ipc.NewID()+ipc.RequestSuffix)
		if err == nil || isHostFault(err) {
			return err
		}
		f.setAside(w.name, c.file.data, errFileChanged)
		return f.spool.dir.RemoveAll(c.name)
	})
	return errors.Join(err, errFileChanged)
}
