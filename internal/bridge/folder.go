package bridge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

var errDetached = errors.New("the group's directory was removed or replaced")

// folder serves one group directory for as long as the directory keeps its name.
type folder struct {
	*Bridge
	name  string
	dir   *heldfs.Dir
	id    heldfs.ID
	spool *spool
	log   *warnings

	// calls ends when the directory is detached, or stopTimeout after a stop.
	calls  context.Context
	detach context.CancelCauseFunc
	done   chan struct{}

	changed  signal // the tasks directory may have changed
	sweepDue signal
	retry    atomic.Bool // the next tick must list the directory, changed or not
	unswept  atomic.Int64
	jobs     *jobs
	workers  sync.WaitGroup
	// syncing lets one job at a time sync the disk, so that a flood of requests
	// that are refused at once does not slow the other groups.
	syncing sync.Mutex

	// Only run's goroutine uses these.
	inbox     inbox
	unwatch   func()
	watching  bool
	recovered bool

	tasksChanges changeTracker // used only by tick
}

func (b *Bridge) openFolder(calls context.Context, name string) (*folder, error) {
	dir, err := b.root.OpenDir(name)
	if err != nil {
		return nil, err
	}
	f := &folder{
		Bridge: b, name: name, dir: dir, log: newWarnings(b.logger.With("group", name)),
		done: make(chan struct{}), changed: newSignal(), sweepDue: newSignal(), jobs: newJobs(), unwatch: func() {},
	}
	info, err := dir.Stat()
	if err == nil {
		f.spool, err = openSpool(b.spools, name, dir, info.ID)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	f.id = info.ID
	f.calls, f.detach = context.WithCancelCause(calls)
	f.inbox.reset(nil)
	return f, nil
}

// checkAttached fails with errDetached, and ends the folder, once its name no
// longer leads to its directory. A container may still have the old one mounted.
func (f *folder) checkAttached() error {
	info, err := f.root.Lstat(f.name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.ID != f.id {
		f.detach(errDetached)
	}
	if f.calls.Err() != nil {
		return context.Cause(f.calls)
	}
	return err
}

// tick finds changes whose event was lost. For a quiet group it is one system call.
func (f *folder) tick(now time.Time) {
	info, _ := f.dir.Lstat(ipc.TasksDir) // a failure counts as a change
	if f.tasksChanges.recent(info, now) || f.retry.Load() {
		f.changed.raise()
	}
}

// run takes files until ctx ends or the directory is detached, and then waits
// for the requests under way.
func (f *folder) run(ctx context.Context) {
	sweeps := time.NewTicker(sweepPeriod)
	defer sweeps.Stop()
	f.sweep()
	for ctx.Err() == nil && f.calls.Err() == nil {
		f.step()
		select {
		case <-f.changed:
			f.inbox.stale = true
		case <-f.jobs.progressed:
		case <-f.sweepDue:
			f.sweep()
		case <-sweeps.C:
			f.sweep()
		case <-ctx.Done():
		case <-f.calls.Done():
		}
	}
	f.workers.Wait()
	f.unwatch()
	f.inbox.reset(nil)
	f.dir.Close()
	f.spool.dir.Close()
	for _, topic := range []string{topicTasks, topicEvents, topicStorage} {
		f.report(topic, nil)
	}
	close(f.done)
}

// A folder has at most one problem on each of these topics.
const (
	topicTasks   = "/tasks"
	topicEvents  = "/events"
	topicStorage = "/storage"
)

func (f *folder) report(topic string, problem error) { f.health.set(f.name+topic, problem) }

// step starts all that can be started now. While the authority is down, files
// stay where they are.
func (f *folder) step() {
	greeting := f.link.greeting.Load()
	if greeting == nil {
		return
	}
	f.inbox.enableTasks(greeting.GetTasksEnabled())
	err := f.findRequests()
	if err == nil {
		err = f.startJobs()
	}
	f.retry.Store(err != nil || f.inbox.revisit != 0)
	if err != nil {
		info, _ := f.dir.Lstat(ipc.TasksDir)
		f.report(topicTasks, fmt.Errorf("cannot take files from %s (owner uid %d, mode %04o) as uid %d: %w",
			f.dir.Join(ipc.TasksDir), info.UID, info.Mode.Perm(), os.Geteuid(), rootCause(err)))
		return
	}
	f.report(topicTasks, f.inbox.problem())
	if f.inbox.needsListing() {
		f.changed.raise()
	}
}

// findRequests queues what an earlier bridge left, and then the new task files.
func (f *folder) findRequests() error {
	if !f.recovered {
		claims, replies, err := f.spool.recover()
		if err != nil {
			return err
		}
		f.recovered = true
		for _, c := range claims {
			// With no date, it goes ahead of every task file.
			f.inbox.push(&waiting{dated: dated{name: c.name}, key: c.file.key, claim: c})
		}
		replies = append(replies, f.findTornReplies()...) // check: torn-reply-replaced
		if len(replies) > 0 {
			f.workers.Go(func() { _ = f.publishRecovered(replies) }) // it fails only once the folder has ended
		}
	}
	if !f.inbox.stale {
		return nil
	}
	if err := f.holdTasks(); err != nil {
		return err
	}
	if !f.inbox.needsListing() {
		return nil
	}
	return f.inbox.list(f.setAsideIrregular)
}

// holdTasks holds and watches whichever directory is called tasks now.
func (f *folder) holdTasks() error {
	if f.inbox.dir != nil {
		held, heldErr := f.inbox.dir.Stat()
		named, err := f.dir.Lstat(ipc.TasksDir)
		if err == nil && heldErr == nil && named.ID == held.ID {
			if !f.watching {
				f.watch(f.inbox.dir, fileEvents, ipc.RequestSuffix)
			}
			return nil
		}
		f.inbox.reset(nil)
	}
	// A group's directory is made a moment before the ones in it.
	f.watch(f.dir, entryEvents, ipc.TasksDir)
	tasks, err := f.dir.OpenDir(ipc.TasksDir) // check: no-follow-on-tasks-directory
	if err != nil {
		return heldfs.IgnoreMissing(err)
	}
	f.inbox.reset(tasks)
	f.watch(tasks, fileEvents, ipc.RequestSuffix)
	return nil
}

// watch moves the folder's one watch to the entries of dir that end in suffix.
func (f *folder) watch(dir *heldfs.Dir, events uint32, suffix string) {
	if f.watcher == nil {
		return
	}
	f.unwatch()
	var err error
	f.unwatch, err = f.watcher.watch(dir, events, func(name string) {
		if name == "" || strings.HasSuffix(name, suffix) {
			f.changed.raise()
		}
	})
	f.watching = err == nil
	f.report(topicEvents, watchProblem(f.dir, err))
}

func watchProblem(dir *heldfs.Dir, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("no file events come from %s, so replies are late: %w; check fs.inotify.max_user_watches",
		dir.Path(), rootCause(err))
}

// persist repeats a step until it succeeds or the folder has ended. A full or
// failing disk holds requests up, and loses none.
func (f *folder) persist(step func() error) error {
	for attempt := 0; ; attempt++ {
		err := step()
		if err == nil {
			if attempt > 0 {
				f.report(topicStorage, nil)
			}
			return nil
		}
		if f.calls.Err() == nil {
			f.report(topicStorage, fmt.Errorf("replies to %s are held up: %w", f.name, rootCause(err)))
		}
		if err := backOff(f.calls, attempt); err != nil {
			return err
		}
	}
}

// rootCause leaves out the name of the file, so that a failure reads the same
// whichever file it was met on, and is logged once.
func rootCause(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
