// Package bridge is the host end of the file protocol. It turns task files into
// calls to the authority and the answers into reply files. It decides nothing,
// and treats all that lies in a group's directory as hostile.
//
// A request passes through these files, in this order:
//
//	inbox.go      finds it and has it wait its turn, still in its directory
//	take.go       claims it when its lane has room
//	spool.go      holds it from then until its reply is in place
//	carry.go      submits it, retires it and publishes the reply
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const (
	// safetyPeriod is the longest that a file waits if its event is lost.
	safetyPeriod = 1800 * time.Millisecond
	// pollPeriod takes its place where there are no file events at all.
	pollPeriod = 100 * time.Millisecond
	// stopPatience is how long calls under way get at a stop. Those that need
	// longer stay claimed, and the next bridge submits them again.
	stopPatience = 5 * time.Second
)

// The authority admits 32 Tessie requests. Controls queue there for minutes,
// so they get a share of their own and cannot crowd out the reads.
const (
	allControls = 8
	allReads    = 24
)

// Bridge is an IPC directory, held and locked.
type Bridge struct {
	logger  *slog.Logger
	root    *heldfs.Dir
	sockets *heldfs.Dir // the agent socket's directory
	spools  *heldfs.Dir
	lock    io.Closer
	rejects *rejects
	health  *health
	link    *link
	watcher *watcher // nil if there are no file events

	// Waiters are served in order, and a group brings only a few.
	controls, reads *semaphore.Weighted
	// tiedToSockets is whether confinement keeps us from a new socket directory.
	tiedToSockets bool

	// The rest belongs to Serve's goroutine.
	folders     map[string]*folder
	rootChanges changes
}

// Open holds the IPC directory and takes the lock that keeps a second bridge out.
func Open(config *settings.Settings) (*Bridge, error) {
	b := &Bridge{
		logger: config.Logger(), folders: map[string]*folder{},
		controls: semaphore.NewWeighted(allControls), reads: semaphore.NewWeighted(allReads),
	}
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
	if b.link, err = newLink(config.AgentSocket(), b.health, b.logger); err != nil {
		return err
	}
	// Confinement can only admit a directory that exists.
	if b.sockets, err = heldfs.Ensure(filepath.Dir(config.AgentSocket())); err != nil {
		return err
	}
	if b.spools, b.lock, err = lockSpools(b.root); err != nil {
		return err
	}
	// An earlier bridge may have made a spool and died before it synced it.
	if err := errors.Join(b.root.Sync(), b.spools.Sync()); err != nil {
		return err
	}
	if b.rejects, err = openRejects(b.root); err != nil {
		return err
	}
	if b.watcher, err = newWatcher(); err != nil {
		b.health.set("events", fmt.Errorf("there are no file events, so directories are polled: %w", err))
	}
	return nil
}

// Close lets go of the directories and the lock, once Serve has returned.
func (b *Bridge) Close() {
	if b.watcher != nil {
		b.watcher.close()
	}
	if b.link != nil {
		b.link.close()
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

// Serve carries requests until ctx ends, or its own directories are replaced.
func (b *Bridge) Serve(ctx context.Context) error {
	calls, abandon := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	linked := newSignal()
	var linking sync.WaitGroup
	linking.Go(func() { b.link.keep(calls, linked.raise) })
	b.logger.Info("serving", "ipc", b.root.Path(), "confinement", b.health.report().GetConfinement())

	err := b.supervise(ctx, calls, linked)

	stop()
	defer time.AfterFunc(stopPatience, abandon).Stop()
	for _, f := range b.folders {
		<-f.done
	}
	abandon()
	linking.Wait()
	b.logger.Info("stopped")
	return err
}

// supervise keeps one folder running for each group directory, and wakes them
// for whatever no file event tells them. Folders take new files until ctx
// ends, and make calls until calls does.
func (b *Bridge) supervise(ctx, calls context.Context, linked signal) error {
	rootChanged, overflowed, period := newSignal(), newSignal(), pollPeriod
	if b.watcher != nil {
		period = safetyPeriod
		go b.watcher.run(overflowed.raise)
		if _, err := b.watcher.watch(b.root, entriesChange, func(string) { rootChanged.raise() }); err != nil {
			b.health.set("events", cannotWatch(b.root, err))
		}
	}
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var overflowedAt time.Time
	sweptAt := time.Now()
	for rootChanged.raise(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-rootChanged:
			b.health.set("groups", b.discover(ctx, calls))
		case <-linked:
			b.tell(askScan)
		case <-overflowed:
			overflowedAt = time.Now()
			b.health.set("overflow", errors.New("file events were lost in the last minute, so some replies were late"))
			rootChanged.raise()
			b.tell(askScan)
		case now := <-ticker.C:
			root, err := b.checkOwnDirectories()
			if err != nil {
				return err
			}
			if b.rootChanges.recent(root, now) || b.health.has("groups") {
				rootChanged.raise()
			}
			for _, f := range b.folders {
				f.tick(now)
			}
			if now.Sub(overflowedAt) > time.Minute {
				b.health.set("overflow", nil)
			}
			if now.Sub(sweptAt) > sweepPeriod {
				sweptAt = now
				b.tell(askSweep)
			}
		}
	}
}

func (b *Bridge) tell(asked asks) {
	for _, f := range b.folders {
		f.ask(asked)
	}
}

// checkOwnDirectories fails if one was replaced, since a confined process
// cannot open its successor. It describes the root.
func (b *Bridge) checkOwnDirectories() (heldfs.Info, error) {
	root, rootErr := b.root.Attached()
	_, err := b.spools.Attached()
	if err = errors.Join(rootErr, err); err == nil && b.tiedToSockets && !b.link.now().up {
		_, err = b.sockets.Attached()
	}
	if errors.Is(err, heldfs.ErrSwapped) {
		return root, fmt.Errorf("%w; start the bridge again", err)
	}
	b.health.set("root", err)
	return root, nil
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
			unopened[name], err = true, openErr
		}
	}
	return errors.Join(err, b.discardOrphans(unopened))
}

// discardOrphans removes each spool whose directory is no longer its folder's,
// so that the folder's next chat inherits nothing.
func (b *Bridge) discardOrphans(unopened map[string]bool) error {
	names, err := b.spools.Names()
	for _, name := range names {
		folder, _, isSpool := strings.Cut(name, ".")
		if f := b.folders[folder]; isSpool && !unopened[folder] && (f == nil || f.spool.name != name) {
			b.keepClaims(folder, name)
			err = errors.Join(err, b.spools.RemoveAll(name))
		}
	}
	return err
}

// keepClaims gives the owner copies of what an orphaned spool held, if it can.
func (b *Bridge) keepClaims(folder, name string) {
	s, err := openSpool(b.spools, name)
	var claims []*claim
	if err == nil {
		defer s.dir.Close()
		claims, _, err = s.recover()
	}
	for _, c := range claims {
		err = cmp.Or(err, b.rejects.keep(folder, c.name, c.file.data))
	}
	if len(claims) > 0 || err != nil {
		b.health.log.warn("requests were set aside", "group", folder, "count", len(claims), "reason", errors.Join(errDetached, err))
	}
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

// changes follows a directory's metadata from tick to tick.
type changes struct {
	last heldfs.Info
	at   time.Time
}

// recent reports whether the directory needs listing. It stays true for a
// while, because a coarse clock gives a later change the same timestamp.
func (c *changes) recent(info heldfs.Info, now time.Time) bool {
	if info != c.last {
		c.last, c.at = info, now
	}
	return now.Sub(c.at) < 2*time.Second
}

// pause waits out the delay before the next of several attempts.
func pause(ctx context.Context, attempt int) error {
	select {
	case <-time.After(min(10*time.Millisecond<<min(attempt, 8), 500*time.Millisecond)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
