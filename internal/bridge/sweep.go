package bridge

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// What a sweep leaves of a session's unread replies: the newest that fit.
const (
	maxUnread      = 10_000
	maxUnreadBytes = 64 << 20
	maxUnreadAge   = time.Hour
)

// A group is swept this often, and whenever it has been sent this much.
const (
	sweepPeriod  = 10 * time.Minute
	sweepReplies = 2_000
	sweepBytes   = 16 << 20
)

// tally counts the replies since a sweep.
type tally struct{ replies, bytes atomic.Int64 }

// add counts one, and reports whether a sweep is due.
func (t *tally) add(size int) bool {
	replies, bytes := t.replies.Add(1), t.bytes.Add(int64(size))
	return replies >= sweepReplies || bytes >= sweepBytes
}

func (f *folder) sweep() {
	f.unswept.replies.Store(0)
	f.unswept.bytes.Store(0)
	for _, session := range []ipc.Session{ipc.DefaultSession, ipc.MaintenanceSession} {
		input, err := f.dir.OpenDir(session.InputDir())
		if err == nil {
			err = sweepInput(input)
			input.Close()
		}
		if unlessGone(err) != nil {
			f.log.warn("old replies could not be removed", "error", shorten(err.Error()))
		}
	}
}

// sweepInput touches only regular files that are named as replies. Its memory
// is bounded however many an agent has made.
func sweepInput(input *heldfs.Dir) (err error) {
	type unread struct {
		dated
		size int64
	}
	var kept []unread
	trim := func() {
		slices.SortFunc(kept, func(a, b unread) int { return b.compare(a.dated) })
		fit, total := 0, int64(0)
		for _, reply := range kept {
			if total += min(reply.size, maxUnreadBytes); fit < maxUnread && total <= maxUnreadBytes && time.Since(reply.modified) < maxUnreadAge {
				fit++
			} else {
				err = cmp.Or(err, unlessGone(input.Remove(reply.name)))
			}
		}
		kept = kept[:fit]
	}
	scanErr := input.Scan(func(name string) bool {
		if !ipc.IsReplyName(name) {
			return true
		}
		if info, err := input.Lstat(name); err == nil && info.Mode.IsRegular() {
			kept = append(kept, unread{dated{name, info.Modified}, info.Size})
		}
		if len(kept) == 2*maxUnread {
			trim()
		}
		return true
	})
	trim()
	return errors.Join(err, scanErr)
}
