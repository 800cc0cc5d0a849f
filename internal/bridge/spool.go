package bridge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// SpoolDir is the entry of the IPC root that holds the requests under way. Its
// name cannot be a folder's, so no container has it mounted.
const SpoolDir = ".bridge"

// Each group directory has a spool of its own, so that groups do not queue for
// one directory's lock. A spool's whole state is in the names of its files, so
// each step is one atomic change:
//
//	<folder>.<identity>/<serial>.<written at>.<digest>.claim
//	<folder>.<identity>/<serial>.<session>.<request id>.reply
//
// A claim is submitted until it is removed. A reply is published only once the
// claim with its serial has been removed.
const (
	claimSuffix = "claim"
	replySuffix = "reply"
)

type spool struct {
	name string
	dir  *heldfs.Dir
	// serial is the last claim's. Only the folder's own goroutine claims.
	serial uint64
}

// claim is a task file that has left its directory.
type claim struct {
	name      string
	serial    uint64
	writtenAt time.Time
	digest    string
	// origin is the task file's name, or after a restart its name in the spool.
	origin string
	file   taskFile
	// mayHaveArrived is whether the authority may have got this request in a
	// call whose answer was lost.
	mayHaveArrived bool
	// withdrawn is whether its caller was seen to have left.
	withdrawn bool
}

// stagedReply is a reply that is written but not yet visible.
type stagedReply struct {
	name    string
	session ipc.Session
	id      string
	size    int
}

// entryName makes names that sort by serial.
func entryName(serial uint64, first, second, suffix string) string {
	return fmt.Sprintf("%016x.%s.%s.%s", serial, first, second, suffix)
}

// openSpool opens the spool of a group directory. When a folder is removed and
// added again, its new directory gets another spool.
func openSpool(spools *heldfs.Dir, folder string, dir *heldfs.Dir, id heldfs.ID) (*spool, error) {
	var born int64
	err := dir.Control("stat", func(fd int) (err error) {
		born, err = birth(fd)
		return err
	})
	if err != nil {
		return nil, err
	}
	// Inode numbers are used again, and device numbers change at a reboot.
	identity := sha256.Sum256(fmt.Append(nil, id.Inode, born)) // check: spool-bound-to-directory
	s := &spool{name: fmt.Sprintf("%s.%x", folder, identity[:8])}
	s.dir, err = spools.EnsureDir(s.name, 0o700)
	return s, err
}

// recover returns what an earlier bridge left, oldest first, with the claims
// read. It drops each reply whose claim was never removed, as it may be half written.
func (s *spool) recover() (claims []*claim, replies []stagedReply, err error) {
	names, err := s.dir.Names()
	if err != nil {
		return nil, nil, err
	}
	slices.Sort(names) // a claim before its reply, since a digit sorts before a letter
	for _, name := range names {
		parts := strings.Split(name, ".")
		serial, parseErr := strconv.ParseUint(parts[0], 16, 64)
		if len(parts) != 4 || parseErr != nil {
			continue
		}
		s.serial = serial
		switch {
		case parts[3] == claimSuffix:
			nanoseconds, _ := strconv.ParseInt(parts[1], 10, 64) // failing that, it is long expired
			c := &claim{
				name: name, serial: serial, writtenAt: time.Unix(0, nanoseconds), digest: parts[2],
				origin: name, mayHaveArrived: true, // check: recovered-claim-may-have-arrived
			}
			c.file, err = readTaskFile(s.dir, name)
			claims = append(claims, c)
		case len(claims) > 0 && claims[len(claims)-1].serial == serial: // check: reply-beside-claim-dropped
			err = s.dir.Remove(name)
		default:
			replies = append(replies, stagedReply{name: name, session: ipc.Session(parts[1]), id: parts[2]})
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return claims, replies, nil
}

// claim moves a waiting file out of tasks. Whatever has its name by then is
// what moves, so the caller must read the claim and compare.
func (s *spool) claim(tasks *heldfs.Dir, w *waiting) (*claim, error) {
	s.serial++
	name := entryName(s.serial, strconv.FormatInt(w.writtenAt.UnixNano(), 10), w.digest, claimSuffix)
	if err := tasks.Rename(w.name, s.dir, name); err != nil { // check: claim-before-submit
		return nil, err
	}
	return &claim{name: name, serial: s.serial, writtenAt: w.writtenAt, digest: w.digest, origin: w.name}, nil
}

// write puts reply at name, in place of whatever a failed attempt left.
func (s *spool) write(name string, reply []byte, owner heldfs.Info) error {
	options := heldfs.WriteOptions{OwnedLike: owner}
	if s.dir.Write(name, options, reply) == nil {
		return nil
	}
	return errors.Join(s.dir.RemoveAll(name), s.dir.Write(name, options, reply))
}
