package bridge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

const (
	// How often a call that is not decided is made before the agent is told of a
	// fault: one that the authority's going away cut short, and any other.
	maxInterrupted = 16
	maxFailed      = 3
	// busyPatience is how long a request waits out callers that fill the
	// authority's queue without going through this bridge.
	busyPatience = 30 * time.Second
)

// carry takes claims of one class from the spool to their replies. It fails
// only when the folder has ended, and leaves the spool fit for the next bridge.
func (f *folder) carry(tasks *heldfs.Dir, claims []*claim) error {
	answers, err := f.submit(claims)
	if err != nil {
		return err
	}
	// A read that a power cut brings back is only answered twice.
	class := claims[0].file.class()
	durably := class != classRead &&
		(class != classMalformed || slices.ContainsFunc(claims, func(c *claim) bool { return c.file.request.ID != "" }))
	if durably {
		if err := f.syncClaiming(tasks); err != nil {
			return err
		}
	}
	var replies []stagedReply
	for i, c := range claims {
		if c.file.fault != nil {
			f.setAside(c.origin, c.file.data, c.file.fault)
		} else if c.file.request.ID == "" && answers[i].refused != "" {
			f.setAside(c.origin, c.file.data, fmt.Errorf("it was refused as %s and has no id to answer", answers[i].refused))
		}
		if replies, err = f.retire(c, answers[i], replies); err != nil {
			return err
		}
	}
	if durably {
		if err := f.persist(f.spool.dir.Sync); err != nil {
			return err
		}
	}
	return f.publish(replies)
}

// submit answers each claim, truthfully about every time that it was delivered.
func (f *folder) submit(claims []*claim) (answers []answer, err error) {
	if claims[0].file.fault != nil {
		for _, c := range claims {
			answers = append(answers, refused(refusal.CodeOf(c.file.fault)))
		}
		return answers, nil
	}
	if answers, err = f.decide(claims); err != nil {
		return nil, err
	}
	for i, c := range claims {
		if c.mayHaveArrived && c.file.class() != classRead && slices.Contains(turnedAway, answers[i].refused) {
			answers[i] = refused(refusal.Uncertain)
		}
	}
	return answers, nil
}

// turnedAway is the refusals that can come before the authority has looked up
// the request's id. They say nothing of what an earlier delivery did, and an
// agent that took one for the outcome would ask again under a new id.
var turnedAway = []refusal.Code{
	refusal.Storage, refusal.Disabled, refusal.UnknownGroup, refusal.InvalidRequest,
	refusal.Policy, refusal.PolicyVersion, refusal.Denied,
}

// decide calls the authority until it has decided.
func (f *folder) decide(claims []*claim) (answers []answer, err error) {
	all := func(code refusal.Code) []answer { return slices.Repeat([]answer{refused(code)}, len(claims)) }
	started := time.Now()
	for attempt, interrupted, failed := 0, 0, 0; ; attempt++ {
		if answers, err = f.attempt(claims); err == nil {
			return answers, nil
		}
		code := rpc.RefusalCode(err)
		for _, c := range claims {
			c.mayHaveArrived = c.mayHaveArrived || code == ""
		}
		switch {
		case code == refusal.Busy && time.Since(started) < busyPatience:
		case code != "":
			return all(code), nil
		case f.calls.Err() != nil:
			return nil, err
		case status.Code(err) == codes.Unavailable:
			interrupted++
		default:
			failed++
		}
		if interrupted == maxInterrupted || failed == maxFailed {
			f.log.warn("a request was given up", "file", shorten(claims[0].origin), "error", shorten(err.Error()))
			return all(refusal.Internal), nil
		}
		if err := pause(f.calls, attempt); err != nil {
			return nil, err
		}
	}
}

// attempt makes one call, once the authority is up and has room for it.
func (f *folder) attempt(claims []*claim) ([]answer, error) {
	if share := f.shareOf(claims[0]); share != nil {
		if err := share.Acquire(f.calls, 1); err != nil {
			return nil, err
		}
		defer share.Release(1)
	}
	if err := f.link.await(f.calls); err != nil {
		return nil, err
	}
	// After every wait: the folder's name may be another chat's by now.
	if err := f.persist(f.checkAttached); err != nil {
		return nil, err
	}
	return call(f.calls, f.link, f.name, claims)
}

func (b *Bridge) shareOf(c *claim) *semaphore.Weighted {
	switch {
	case c.file.kind != ipc.TypeTessie:
		return nil
	case c.file.class() == classControl:
		return b.controls
	}
	return b.reads
}

// retire removes c from the spool, with its reply, if it is to have one, staged
// first and added to replies. So at every instant the spool holds one or both.
func (f *folder) retire(c *claim, a answer, replies []stagedReply) ([]stagedReply, error) {
	if request := c.file.request; request.ID != "" {
		reply := a.encode()
		err := f.persist(func() error {
			staged, err := f.spool.stage(c, reply, f.ownerOf(request.Session))
			if err == nil {
				replies = append(replies, staged)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return replies, f.persist(func() error { return f.spool.dir.RemoveAll(c.name) })
}

// ownerOf describes the directory that a session's replies are owned like.
func (f *folder) ownerOf(session ipc.Session) heldfs.Info {
	info, err := f.dir.Lstat(session.InputDir())
	if err != nil {
		info, _ = f.dir.Stat() // it will be made, and owned like this
	}
	return info
}

// syncClaiming returns once no power cut can put a claim back in tasks. It comes
// before the claim is retired, or a cut could leave neither it nor its reply.
func (f *folder) syncClaiming(tasks *heldfs.Dir) error {
	return f.persist(func() error {
		// One that is no longer held is no longer read either.
		if tasks != nil {
			if err := tasks.Sync(); err != nil && !errors.Is(err, os.ErrClosed) {
				return err
			}
		}
		return nil
	})
}

// publish moves staged replies into their sessions' directories.
func (f *folder) publish(replies []stagedReply) error {
	for _, r := range replies {
		err := f.persist(func() error {
			if err := f.checkAttached(); err != nil {
				return err
			}
			err := f.deliver(r)
			if err == nil || mayPass(err) {
				return err
			}
			f.log.warn("a reply could not be delivered", "request", r.id, "error", shorten(err.Error()))
			return f.spool.dir.RemoveAll(r.name)
		})
		if err != nil {
			return err
		}
		if f.unswept.add(r.size) {
			f.ask(askSweep)
		}
	}
	return nil
}

func (f *folder) deliver(r stagedReply) error {
	input, err := f.dir.OpenDir(r.session.InputDir())
	if errors.Is(err, fs.ErrNotExist) {
		input, err = f.dir.EnsureDir(r.session.InputDir(), 0o700)
	}
	if err != nil {
		return err
	}
	defer input.Close()
	return f.spool.dir.Rename(r.name, input, ipc.ReplyName(r.id))
}

// mayPass tells the host's own troubles from what an agent did to its directory.
func mayPass(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.EIO, unix.ENOSPC, unix.EDQUOT, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EINTR}, errno)
}

// publishRecovered publishes the replies that an earlier bridge staged. Their
// contents were never synced, so a power cut may have left only a name; all
// that is known then is that the request was decided.
func (f *folder) publishRecovered(replies []stagedReply) error {
	for _, r := range replies {
		err := f.persist(func() error {
			reply, _, err := f.spool.dir.Read(r.name, heldfs.Rule{MaxBytes: ipc.MaxReplyBytes})
			if mayPass(err) {
				return err
			}
			if _, torn := ipc.ParseReply(reply); torn == nil {
				return nil
			}
			return f.spool.write(r.name, refused(refusal.Uncertain).encode(), f.ownerOf(r.session))
		})
		if err != nil {
			return err
		}
	}
	if err := f.persist(f.spool.dir.Sync); err != nil {
		return err
	}
	return f.publish(replies)
}

// persist repeats a step until it succeeds or the folder has ended. A full or
// failing disk holds requests up, and loses none.
func (f *folder) persist(step func() error) error {
	for attempt := 0; ; attempt++ {
		err := step()
		if err == nil {
			if attempt > 0 {
				f.report(aboutStorage, nil)
			}
			return nil
		}
		if f.calls.Err() == nil {
			f.report(aboutStorage, fmt.Errorf("replies to %s are held up: %w", f.name, rootCause(err)))
		}
		if pause(f.calls, attempt) != nil {
			return context.Cause(f.calls)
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
