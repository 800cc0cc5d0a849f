// Package bridge is the host end of the file protocol. It turns task files into
// calls to the authority and the answers into reply files. It decides nothing,
// and treats everything in a group's directory as hostile.
//
// A request passes through these files, in this order:
//
//	inbox.go   finds the task file and queues it, leaving it in its directory
//	queue.go   claims it, by moving it to the spool, when its queue has room
//	submit.go  calls the authority until it has decided
//	reply.go   removes the claim and publishes the reply
//
// powers.go has all that is particular to a type of request, and withdraw.go
// notices a caller that has left.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

const (
	// scanPeriod is the longest that a file waits if its event is lost. The scans are most of an idle bridge's work.
	scanPeriod = 3 * time.Second
	// pollPeriod replaces scanPeriod where there are no file events at all.
	pollPeriod = 100 * time.Millisecond
	// stopTimeout is how long calls under way get at a stop. Those that need
	// longer stay claimed, and the next bridge submits them again.
	stopTimeout = 5 * time.Second
)

// ErrReplaced ends Serve when the IPC directory or the agent socket's directory
// was replaced. A confined process cannot open the new one, so another must.
var ErrReplaced = errors.New("a directory of the bridge was removed or replaced")

// Bridge is an IPC directory, held and locked.
type Bridge struct {
	logger  *slog.Logger
	root    *heldfs.Dir
	sockets *heldfs.Dir // the agent socket's directory
	spools  *heldfs.Dir
	lock    io.Closer
	health  *health
	link    link
	watcher *watcher // nil if there are no file events
	shared  map[*queue]*semaphore.Weighted
	folders map[string]*folder // used only by Serve's goroutine
}

// Open holds the IPC directory and takes the lock that keeps a second bridge out.
func Open(config *settings.Settings) (*Bridge, error) {
	b := &Bridge{logger: config.Logger(), shared: sharedLimits(), folders: map[string]*folder{}}
	if err := b.open(config); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bridge) open(config *settings.Settings) (err error) {
	if b.root, err = heldfs.Ensure(config.IPCDir); err != nil {
		return err
	}
	b.health = newHealth(b.root.Path(), b.logger)
	b.link.attached = newSignal()
	if b.link.conn, err = rpc.Dial(config.AgentSocket()); err != nil {
		return err
	}
	// Landlock can only allow a directory that exists.
	if b.sockets, err = heldfs.Ensure(filepath.Dir(config.AgentSocket())); err != nil {
		return err
	}
	if b.spools, err = b.root.EnsureDir(SpoolDir, 0o700); err != nil {
		return err
	}
	b.lock, err = b.spools.Lock("lock")
	if errors.Is(err, heldfs.ErrLocked) {
		return fmt.Errorf("another bridge serves %s; stop it first: %w", b.root.Path(), err)
	}
	if err != nil {
		return err
	}
	// On a system with no file events at all, such as macOS, polling is no fault.
	b.watcher, err = newWatcher()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		b.health.set("events", fmt.Errorf("there are no file events, so directories are polled: %w", err))
	}
	rejects, err := b.root.EnsureDir(ipc.ErrorsDir, 0o700)
	if err != nil {
		return err
	}
	rejects.Close()
	// An earlier bridge may have made a spool and died before it synced it.
	return errors.Join(b.root.Sync(), b.spools.Sync()) // check: sync-ipc-root, sync-spool-names
}

// Close lets go of the directories and the lock, once Serve has returned.
func (b *Bridge) Close() {
	if b.watcher != nil {
		b.watcher.close()
	}
	if b.link.conn != nil {
		_ = b.link.conn.Close()
	}
	if b.lock != nil {
		_ = b.lock.Close()
	}
	for _, dir := range []*heldfs.Dir{b.root, b.sockets, b.spools} {
		if dir != nil {
			dir.Close()
		}
	}
}

// Serve carries requests until ctx ends, or one of its own directories is lost.
func (b *Bridge) Serve(ctx context.Context) error {
	calls, cancelCalls := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	var linking sync.WaitGroup
	linking.Go(func() { b.stayAttached(calls) })
	b.logger.Info("serving", "ipc", b.root.Path(), "confinement", b.health.confinement)

	err := b.supervise(ctx, calls)
	if errors.Is(err, ErrReplaced) {
		b.logger.Warn("handing over to a new bridge", "reason", err)
	}

	stop()
	timeout := time.AfterFunc(stopTimeout, cancelCalls)
	defer timeout.Stop()
	for _, f := range b.folders {
		<-f.done
	}
	cancelCalls()
	linking.Wait()
	b.logger.Info("stopped")
	return err
}

// supervise keeps one folder running for each group directory, and wakes them
// for what no file event reports. Folders take new files until ctx ends, and
// make calls until calls ends.
func (b *Bridge) supervise(ctx, calls context.Context) error {
	rootChanged := newSignal()
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	if b.watcher != nil {
		ticker.Reset(scanPeriod)
		go b.watcher.run(b.health.log)
		_, err := b.watcher.watch(b.root, entryEvents, func(string) { rootChanged.raise() })
		b.health.set("events", watchProblem(b.root, err))
	}
	var rootChanges changeTracker
	var discoverErr error
	rootChanged.raise()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-rootChanged:
			discoverErr = b.discover(ctx, calls)
			b.health.set("groups", discoverErr)
		case <-b.link.attached:
			for _, f := range b.folders {
				f.changed.raise()
			}
		case now := <-ticker.C:
			if err := b.checkOwnDirectories(); err != nil {
				return err
			}
			root, _ := b.root.Stat() // a failure counts as a change
			if rootChanges.recent(root, now) || discoverErr != nil {
				rootChanged.raise()
			}
			for _, f := range b.folders {
				f.tick(now)
			}
		}
	}
}

func (b *Bridge) checkOwnDirectories() error {
	held := []*heldfs.Dir{b.root, b.spools}
	// A new socket directory matters only once it exists and the old connection is lost.
	if _, err := os.Stat(b.sockets.Path()); err == nil && !b.link.isUp() {
		held = append(held, b.sockets)
	}
	for _, dir := range held {
		info, err := dir.Attached()
		if errors.Is(err, heldfs.ErrSwapped) {
			return fmt.Errorf("%w: %s", ErrReplaced, dir.Path())
		}
		// A bind mount keeps a deleted directory at its path, for a successor too.
		if err == nil && dir == b.sockets && info.Links == 0 {
			return fmt.Errorf("the directory mounted at %s was deleted; start the bridge again", dir.Path())
		}
		b.health.set(dir.Path(), err)
	}
	return nil
}

// discover ends the folders whose directory is gone and starts those that are
// new. Whether a folder is registered is for the authority to say.
func (b *Bridge) discover(ctx, calls context.Context) error {
	for name, f := range b.folders {
		if errors.Is(f.checkAttached(), errDetached) {
			<-f.done
			delete(b.folders, name)
		}
	}
	names, err := b.root.Names()
	if err != nil {
		return err
	}
	unopened := map[string]bool{}
	for _, name := range names {
		if b.folders[name] != nil || ipc.CheckFolder(name) != nil {
			continue
		}
		f, openErr := b.openFolder(calls, name)
		if openErr == nil {
			b.folders[name] = f
			go f.run(ctx)
		} else if !errors.Is(openErr, fs.ErrNotExist) && !errors.Is(openErr, heldfs.ErrUnsafe) {
			unopened[name] = true
			err = openErr
		}
	}
	return errors.Join(err, b.discardOrphans(unopened))
}

// discardOrphans removes each spool whose group directory is gone, so that the
// next chat to get the folder's name inherits nothing.
func (b *Bridge) discardOrphans(unopened map[string]bool) error {
	names, err := b.spools.Names()
	for _, name := range names {
		folder, _, isSpool := strings.Cut(name, ".")
		f := b.folders[folder]
		if !isSpool || unopened[folder] || f != nil && f.spool.name == name {
			continue
		}
		if keepErr := b.setAsideSpool(folder, name); keepErr != nil {
			b.health.log.warn("no copy of a removed group's requests was kept", "group", folder, "error", keepErr)
		}
		err = errors.Join(err, b.spools.RemoveAll(name))
	}
	return err
}

// signal wakes one goroutine, once however often it is raised meanwhile.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// changeTracker follows a directory's metadata from tick to tick.
type changeTracker struct {
	last heldfs.Info
	at   time.Time
}

// recent reports whether the directory needs listing. It stays true through
// the next scan, because a coarse clock gives a later change the same timestamp.
func (c *changeTracker) recent(info heldfs.Info, now time.Time) bool {
	if info != c.last {
		c.last, c.at = info, now
	}
	return now.Sub(c.at) < scanPeriod*3/2
}

// backOff waits before the next of several attempts.
func backOff(ctx context.Context, attempt int) error {
	select {
	case <-time.After(min(10*time.Millisecond<<min(attempt, 8), 500*time.Millisecond)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
