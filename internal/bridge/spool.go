package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/heldfs"
	"github.com/host-authority/host-authority/internal/ipc"
)

// SpoolDir is the entry of the IPC root that holds the requests under way. Its
// name cannot be a folder's, so no container has it mounted.
const SpoolDir = ".bridge"

// The spool's whole state is in the names of its files, so that each step is
// one atomic change to a directory:
//
//	<folder>.<identity>.<serial>.<written at>.<digest>.claim
//	<folder>.<identity>.<serial>.<session>.<request id>.reply
//
// A claim is submitted until it is removed. A reply is published only once the
// claim with its serial has been removed.
const (
	claimSuffix = "claim"
	replySuffix = "reply"
)

type spool struct {
	dir    *heldfs.Dir
	lock   io.Closer
	serial atomic.Uint64
}

// home names one directory that a folder has had. When the folder is removed
// and added again, it has another.
type home struct{ folder, identity string }

func homeOf(folder string, dir *heldfs.Dir, info heldfs.Info) (home, error) {
	var born int64
	err := dir.Control("stat", func(fd int) error {
		born = birth(fd)
		return nil
	})
	// Inode numbers are used again, and device numbers change at a reboot.
	sum := sha256.Sum256(fmt.Append(nil, info.ID.Inode, born))
	return home{folder: folder, identity: fmt.Sprintf("%x", sum[:8])}, err
}

// spooled is what claims and replies have in common.
type spooled struct {
	name   string
	home   home
	serial string
}

func (s spooled) with(first, second, suffix string) spooled {
	s.name = strings.Join([]string{s.home.folder, s.home.identity, s.serial, first, second, suffix}, ".")
	return s
}

// claim is a task file that has left its directory.
type claim struct {
	spooled
	writtenAt time.Time
	digest    string
	// origin is the name that it had, or after a restart its name in the spool.
	origin string
	file   taskFile
}

// stagedReply is a reply that is written but not yet visible.
type stagedReply struct {
	spooled
	session ipc.Session
	id      string
	size    int
}

func openSpool(root *heldfs.Dir) (*spool, error) {
	dir, err := root.EnsureDir(SpoolDir, 0o700)
	if err != nil {
		return nil, err
	}
	s := &spool{dir: dir}
	if s.lock, err = dir.Lock("lock"); errors.Is(err, heldfs.ErrLocked) {
		err = fmt.Errorf("another bridge serves %s; stop it first: %w", root.Path(), err)
	}
	if err == nil {
		// An earlier bridge may have made the spool and died before it synced it.
		err = errors.Join(root.Sync(), s.recover())
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// recover drops each reply whose claim was never retired, which may be torn,
// and has serials go on from the last even if the clock was set back.
func (s *spool) recover() error {
	claims, replies, err := s.list(func(home) bool { return true })
	s.serial.Store(uint64(time.Now().UnixNano()))
	unretired := map[string]bool{}
	for _, c := range claims {
		unretired[c.serial] = true
		serial, _ := strconv.ParseUint(c.serial, 16, 64)
		s.serial.Store(max(s.serial.Load(), serial))
	}
	for _, r := range replies {
		if unretired[r.serial] {
			err = errors.Join(err, s.dir.Remove(r.name))
		}
	}
	return err
}

func (s *spool) close() {
	if s.lock != nil {
		_ = s.lock.Close()
	}
	s.dir.Close()
}

const serialDigits = 16

// nextSerial sorts after every earlier one.
func (s *spool) nextSerial() string { return fmt.Sprintf("%0*x", serialDigits, s.serial.Add(1)) }

// list returns, unread and oldest first, what came from the wanted homes.
func (s *spool) list(wanted func(home) bool) (claims []*claim, replies []stagedReply, err error) {
	names, err := s.dir.Names()
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names)
	for _, name := range names {
		parts := strings.Split(name, ".")
		if len(parts) != 6 || !wanted(home{parts[0], parts[1]}) {
			continue
		}
		entry := spooled{name: name, home: home{parts[0], parts[1]}, serial: parts[2]}
		if nanoseconds, err := strconv.ParseInt(parts[3], 10, 64); err == nil && parts[5] == claimSuffix {
			claims = append(claims, &claim{spooled: entry, writtenAt: time.Unix(0, nanoseconds), digest: parts[4], origin: name})
		} else if parts[5] == replySuffix {
			replies = append(replies, stagedReply{spooled: entry, session: ipc.Session(parts[3]), id: parts[4]})
		}
	}
	return claims, replies, nil
}

// claim moves a waiting file out of tasks. Whatever has its name by then is
// what moves, so the caller must read the claim and compare.
func (s *spool) claim(tasks *heldfs.Dir, h home, w *waiting) (*claim, error) {
	entry := spooled{home: h, serial: s.nextSerial()}.with(strconv.FormatInt(w.writtenAt.UnixNano(), 10), w.digest, claimSuffix)
	if err := tasks.Rename(w.name, s.dir, entry.name); err != nil {
		return nil, err
	}
	return &claim{spooled: entry, writtenAt: w.writtenAt, digest: w.digest, origin: w.name}, nil
}

// stage writes the reply to c.
func (s *spool) stage(c *claim, reply []byte, owner heldfs.Info) (stagedReply, error) {
	request := c.file.request
	staged := stagedReply{spooled: c.with(string(request.Session), request.ID, replySuffix), session: request.Session, id: request.ID, size: len(reply)}
	return staged, s.write(staged.name, reply, owner)
}

// write puts reply at name, in place of whatever a failed attempt left.
func (s *spool) write(name string, reply []byte, owner heldfs.Info) error {
	options := heldfs.WriteOptions{OwnedLike: owner}
	if s.dir.Write(name, options, reply) == nil {
		return nil
	}
	return errors.Join(s.dir.RemoveAll(name), s.dir.Write(name, options, reply))
}
