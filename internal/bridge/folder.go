package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

var errDetached = errors.New("the group's directory was removed or replaced")

// asks is what a folder is woken for, besides named files and finished calls.
type asks uint32

const (
	askScan asks = 1 << iota
	askRetry
	askSweep
)

// folder serves one group directory for as long as it keeps its name.
type folder struct {
	*Bridge
	name  string
	spool *spool
	dir   *heldfs.Dir
	id    heldfs.ID
	log   *warnings

	// calls ends when the directory is detached, or a stop runs out of patience.
	calls  context.Context
	detach context.CancelCauseFunc
	done   chan struct{}

	wake      signal
	asked     atomic.Uint32
	wantsTick atomic.Bool
	namedMu   sync.Mutex
	named     []string

	carriers sync.WaitGroup
	running  [laneCount]atomic.Int32
	unswept  tally

	// These belong to run's goroutine.
	inbox     inbox
	tasksID   heldfs.ID
	unwatch   func()
	recovered bool
	stuck     bool

	// tasksChanges belongs to the goroutine that calls tick.
	tasksChanges changes
}

func (b *Bridge) openFolder(calls context.Context, name string) (*folder, error) {
	dir, err := b.root.OpenDir(name)
	if err != nil {
		return nil, err
	}
	f := &folder{Bridge: b, name: name, dir: dir, log: newWarnings(b.logger.With("group", name)), done: make(chan struct{}), wake: newSignal()}
	info, err := dir.Stat()
	var spool string
	if err == nil {
		f.id = info.ID
		spool, err = spoolName(name, dir, info)
	}
	if err == nil {
		f.spool, err = openSpool(b.spools, spool)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	f.calls, f.detach = context.WithCancelCause(calls)
	f.inbox.irregular = f.setAsideIrregular
	f.inbox.reset(nil)
	return f, nil
}

// checkAttached fails with errDetached, and ends the folder, once its name no
// longer leads to its directory. A container may still have that mounted.
func (f *folder) checkAttached() error {
	info, err := f.root.Lstat(f.name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.ID != f.id {
		f.detach(errDetached)
	}
	return cmp.Or(context.Cause(f.calls), err)
}

func (f *folder) ask(asked asks) {
	f.asked.Or(uint32(asked))
	f.wake.raise()
}

// announce tells the folder of a name that it should look at.
func (f *folder) announce(name string) {
	if !strings.HasSuffix(name, ipc.RequestSuffix) {
		return
	}
	f.namedMu.Lock()
	defer f.namedMu.Unlock()
	// One past the limit is enough to send the inbox to the directory itself.
	if len(f.named) <= maxWaiting {
		f.named = append(f.named, name)
	}
	f.wake.raise()
}

// tick is the safety scan. For a quiet group it is one system call.
func (f *folder) tick(now time.Time) {
	info, _ := f.dir.Lstat(ipc.TasksDir) // a failure counts as a change
	if f.tasksChanges.recent(info, now) || f.wantsTick.Load() {
		f.ask(askScan | askRetry)
	}
}

// run takes files until ctx ends or the directory is detached, and then waits
// for what is under way.
func (f *folder) run(ctx context.Context) {
	for f.ask(askScan | askSweep); ctx.Err() == nil && f.calls.Err() == nil; {
		select {
		case <-f.wake:
			f.step()
		case <-ctx.Done():
		case <-f.calls.Done():
		}
	}
	f.carriers.Wait()
	f.holdTasks(nil)
	f.dir.Close()
	f.spool.dir.Close()
	for _, about := range []string{aboutTasks, aboutEvents, aboutStorage} {
		f.report(about, nil)
	}
	close(f.done)
}

// What a folder's problems are about.
const (
	aboutTasks   = "/tasks"
	aboutEvents  = "/events"
	aboutStorage = "/storage"
)

func (f *folder) report(about string, problem error) { f.health.set(f.name+about, problem) }

// step does all that can be done now. After a failure it does nothing until the
// next tick, so that a directory we cannot change costs next to nothing.
func (f *folder) step() {
	f.namedMu.Lock()
	named := f.named
	f.named = nil
	f.namedMu.Unlock()
	asked := asks(f.asked.Swap(0))
	if asked&askSweep != 0 {
		f.sweep()
	}
	link := f.link.now()
	if !link.up || f.stuck && asked&askRetry == 0 {
		f.inbox.behind = true
		return
	}
	if f.inbox.tasksEnabled != link.tasksEnabled {
		f.inbox.tasksEnabled = link.tasksEnabled
		f.inbox.reset(f.inbox.dir)
	}
	err := f.work(asked, named)
	f.stuck = err != nil
	f.wantsTick.Store(f.stuck || f.inbox.revisit != 0)
	f.report(aboutTasks, cmp.Or(f.explain(err), f.inbox.problem()))
	if !f.stuck && f.inbox.hungry() {
		f.wake.raise()
	}
}

func (f *folder) work(asked asks, named []string) (err error) {
	if asked&askScan != 0 {
		if err := f.findTasks(); err != nil {
			return err
		}
		f.inbox.behind = true
	}
	if !f.recovered {
		if err := f.recover(); err != nil {
			return err
		}
		f.recovered = true
	}
	if f.inbox.dir != nil {
		if err := f.inbox.update(named); err != nil {
			return err
		}
	}
	for l := range laneCount {
		err = errors.Join(err, f.pump(l))
	}
	return err
}

func (f *folder) explain(err error) error {
	if err == nil {
		return nil
	}
	info, _ := f.dir.Lstat(ipc.TasksDir)
	return fmt.Errorf("cannot take files from %s (owner uid %d, mode %04o) as uid %d: %w",
		f.dir.Join(ipc.TasksDir), info.UID, info.Mode.Perm(), os.Geteuid(), rootCause(err))
}

// findTasks holds and watches whichever directory is called tasks now.
func (f *folder) findTasks() error {
	if info, err := f.dir.Lstat(ipc.TasksDir); err == nil && f.inbox.dir != nil && info.ID == f.tasksID {
		if f.unwatch == nil {
			f.watch(f.inbox.dir, filesFinish, f.announce)
		}
		return nil
	}
	f.holdTasks(nil)
	// A group's directory is made a moment before the ones in it.
	f.watch(f.dir, entriesChange, func(name string) {
		if name == ipc.TasksDir {
			f.ask(askScan | askRetry)
		}
	})
	tasks, err := f.dir.OpenDir(ipc.TasksDir)
	if err != nil {
		return unlessGone(err)
	}
	info, err := tasks.Stat()
	if err != nil {
		tasks.Close()
		return err
	}
	f.tasksID = info.ID
	f.holdTasks(tasks)
	f.watch(tasks, filesFinish, f.announce)
	return nil
}

func (f *folder) holdTasks(tasks *heldfs.Dir) {
	if f.unwatch != nil {
		f.unwatch()
		f.unwatch = nil
	}
	if f.inbox.dir != nil {
		f.inbox.dir.Close()
	}
	f.inbox.reset(tasks)
}

func (f *folder) watch(dir *heldfs.Dir, events uint32, listener func(name string)) {
	if f.watcher == nil {
		return
	}
	var err error
	if f.unwatch, err = f.watcher.watch(dir, events, listener); err != nil {
		err = cannotWatch(f.dir, err)
	}
	f.report(aboutEvents, err)
}

func cannotWatch(dir *heldfs.Dir, err error) error {
	return fmt.Errorf("no file events come from %s, so replies are late: %w; check fs.inotify.max_user_watches", dir.Path(), rootCause(err))
}

// recover takes up what an earlier bridge left under way, ahead of all else.
func (f *folder) recover() error {
	claims, replies, err := f.spool.recover()
	if err != nil {
		return err
	}
	for _, c := range claims {
		f.inbox.push(&waiting{dated: dated{name: c.name}, class: c.file.class(), claim: c})
	}
	if len(replies) > 0 {
		f.carriers.Go(func() { _ = f.publishRecovered(replies) }) // it fails only once the folder has ended
	}
	return nil
}
