package bridge

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// answer is the decision on one request.
type answer struct {
	reply   any // an ipc.Reply or an ipc.Receipt
	refused refusal.Code
	// lookedUp is whether the authority had looked up the request's id when it refused.
	lookedUp bool
}

func refused(code refusal.Code) answer { return answer{reply: ipc.Refused(code), refused: code} }

func (a answer) encode() []byte {
	// Tessie's JSON passes as it is, and a search for repeated names in it would
	// cost more than all the rest of the encoding.
	file, err := json.Marshal(a.reply, jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))
	switch {
	case err != nil:
		return refused(refusal.Internal).encode()
	case len(file) > ipc.MaxReplyBytes:
		return refused(refusal.ReplyTooLarge).encode()
	}
	return file
}

// carry takes a job from its claims to its replies. It fails only when the
// folder has ended, and then leaves the spool fit for the next bridge.
//
// A request is submitted only when no power cut can make it look new again, or
// its effect could be reported as a refusal. Its reply is published only when no
// power cut can bring its claim back, or that refusal could turn into an effect.
func (f *folder) carry(j *job) error {
	if err := f.sync(j, j.syncTasks); err != nil { // check: sync-tasks-before-call
		return err
	}
	answers, err := f.submit(j)
	if err != nil {
		return err
	}
	if err := f.reportLost(j, answers); err != nil { // check: lost-request-reported
		return err
	}
	var replies []stagedReply
	for i, c := range j.claims {
		hasID := c.file.request.ID != ""
		if c.file.fault != nil {
			f.setAside(c.origin, c.file.data, c.file.fault)
		} else if !hasID && answers[i].refused != "" {
			why := fmt.Errorf("it was refused as %s and has no id to answer", answers[i].refused)
			f.setAside(c.origin, c.file.data, why)
		}
		// The reply is staged first, so that the spool always holds the claim or the reply.
		if hasID {
			reply, err := f.stage(c, answers[i])
			if err != nil {
				return err
			}
			replies = append(replies, reply)
		}
		// check: claim-removed-before-reply
		if err := f.persist(func() error { return f.spool.dir.RemoveAll(c.name) }); err != nil {
			return err
		}
		f.removeWaitFile(c)
	}
	if err := f.sync(j, f.spool.dir.Sync); err != nil { // check: sync-spool-before-reply
		return err
	}
	return f.publish(replies)
}

// sync makes a step of j durable, unless j does no harm by being repeated.
func (f *folder) sync(j *job, syncDir func() error) error {
	if j.key.readOnly {
		return nil
	}
	f.syncing.Lock()
	defer f.syncing.Unlock()
	return f.persist(syncDir)
}

// syncTasks returns once no power cut can put j's files back in their directory.
func (j *job) syncTasks() error {
	if j.tasks == nil {
		return nil
	}
	// A closed directory has been replaced, so no bridge reads it again.
	if err := j.tasks.Sync(); err != nil && !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// stage writes the reply to c in the spool.
func (f *folder) stage(c *claim, a answer) (stagedReply, error) {
	request := c.file.request
	file := a.encode()
	name := entryName(c.serial, string(request.Session), request.ID, replySuffix)
	err := f.persist(func() error { return f.spool.write(name, file, f.ownerOf(request.Session)) })
	return stagedReply{name: name, session: request.Session, id: request.ID, size: len(file)}, err
}

// ownerOf describes the directory whose owner a session's replies get.
func (f *folder) ownerOf(session ipc.Session) heldfs.Info {
	info, err := f.dir.Lstat(session.InputDir())
	if err != nil {
		info, _ = f.dir.Stat() // the session's directory will be made with this owner
	}
	return info
}

// publish moves staged replies into their sessions' directories.
func (f *folder) publish(replies []stagedReply) error {
	for _, r := range replies {
		err := f.persist(func() error {
			if err := f.checkAttached(); err != nil { // check: attached-before-reply
				return err
			}
			err := f.deliver(r)
			if err == nil || isHostFault(err) {
				return err
			}
			f.log.warn("a reply could not be delivered", "request", r.id, "error", shorten(err.Error()))
			return f.spool.dir.RemoveAll(r.name)
		})
		if err != nil {
			return err
		}
		f.countUnswept(r.size)
	}
	return nil
}

func (f *folder) deliver(r stagedReply) error {
	name := r.session.InputDir()
	input, err := f.dir.OpenDir(name) // check: no-follow-on-reply-directory
	// The removal fails if another reply has just made the directory.
	if errors.Is(err, heldfs.ErrUnsafe) && f.dir.Remove(name) == nil {
		f.log.warn("a link or a file in place of a reply directory was removed", "directory", name)
	}
	if errors.Is(err, heldfs.ErrUnsafe) || errors.Is(err, fs.ErrNotExist) {
		input, err = f.dir.EnsureDir(name, 0o700)
	}
	if err != nil {
		return err
	}
	defer input.Close()
	return f.spool.dir.Rename(r.name, input, ipc.ReplyName(r.id))
}

// isHostFault tells the host's own troubles, which are worth waiting out, from
// what an agent did to its directory.
func isHostFault(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	faults := []unix.Errno{unix.EIO, unix.ENOSPC, unix.EDQUOT, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EINTR}
	return slices.Contains(faults, errno)
}

// findTornReplies returns a staged reply, with no file yet, for each published
// one whose contents a power cut took.
func (f *folder) findTornReplies() (torn []stagedReply) {
	for _, session := range sessions {
		input, err := f.dir.OpenDir(session.InputDir())
		if err != nil {
			continue
		}
		_ = input.Scan(func(name string) bool { // a torn reply that is missed is swept within the hour
			id, isReply := ipc.ReplyID(name)
			if isReply && ipc.ValidID(id) && isTorn(input, name) {
				f.spool.serial++
				staged := entryName(f.spool.serial, string(session), id, replySuffix)
				torn = append(torn, stagedReply{name: staged, session: session, id: id})
			}
			return len(torn) < maxUnread
		})
		input.Close()
	}
	return torn
}

func isTorn(input *heldfs.Dir, name string) bool {
	reply, _, err := input.Read(name, heldfs.Rule{MaxBytes: ipc.MaxReplyBytes})
	return err == nil && !jsontext.Value(reply).IsValid(jsontext.AllowDuplicateNames(true))
}

// publishRecovered publishes the replies that an earlier bridge staged. A reply's
// contents are never synced, since its reader does not outlast a power cut. One
// that lost them becomes uncertain.
func (f *folder) publishRecovered(replies []stagedReply) error {
	for _, r := range replies {
		err := f.persist(func() error {
			reply, _, err := f.spool.dir.Read(r.name, heldfs.Rule{MaxBytes: ipc.MaxReplyBytes})
			if isHostFault(err) {
				return err
			}
			if _, err := ipc.ParseReply(reply); err == nil {
				return nil
			}
			return f.spool.write(r.name, refused(refusal.Uncertain).encode(), f.ownerOf(r.session))
		})
		if err != nil {
			return err
		}
	}
	if err := f.persist(f.spool.dir.Sync); err != nil { // check: sync-spool-before-recovered-reply
		return err
	}
	return f.publish(replies)
}
