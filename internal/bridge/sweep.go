package bridge

import (
	"errors"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// A sweep removes a session's unread replies, except the newest that fit these limits.
const (
	maxUnread      = 10_000
	maxUnreadBytes = 64 << 20
	maxUnreadAge   = time.Hour
)

// A group is swept this often, and whenever it has been sent this much.
const (
	sweepPeriod  = 10 * time.Minute
	sweepReplies = 2_000
	sweepBytes   = 16_000_000
)

var sessions = []ipc.Session{ipc.DefaultSession, ipc.MaintenanceSession}

// countUnswept counts a reply towards the next sweep. A small reply counts as
// its share of sweepBytes, so that one sum serves both limits.
func (f *folder) countUnswept(size int) {
	if f.unswept.Add(int64(max(size, sweepBytes/sweepReplies))) >= sweepBytes {
		f.sweepDue.raise()
	}
}

func (f *folder) sweep() {
	f.unswept.Store(0)
	for _, session := range sessions {
		input, err := f.dir.OpenDir(session.InputDir())
		if err == nil {
			err = sweepInput(input)
			input.Close()
		}
		if heldfs.IgnoreMissing(err) != nil {
			f.log.warn("old replies could not be removed", "error", shorten(err.Error()))
		}
	}
}

// sweepInput touches only regular files that are named as replies. Its memory
// is bounded however many an agent has made.
func sweepInput(input *heldfs.Dir) error {
	type unread struct {
		dated
		size int64
	}
	var kept []unread
	var removeErr error
	trim := func() {
		slices.SortFunc(kept, func(a, b unread) int { return b.compare(a.dated) })
		fit, total := 0, int64(0)
		for _, reply := range kept {
			total += min(reply.size, maxUnreadBytes)
			if fit < maxUnread && total <= maxUnreadBytes && time.Since(reply.modified) < maxUnreadAge {
				fit++
			} else if err := heldfs.IgnoreMissing(input.Remove(reply.name)); err != nil {
				removeErr = err
			}
		}
		kept = kept[:fit]
	}
	err := input.Scan(func(name string) bool {
		if _, isReply := ipc.ReplyID(name); !isReply {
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
	return errors.Join(err, removeErr)
}
