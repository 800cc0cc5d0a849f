package bridge

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/metadata"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// waitFilePeriod is how often the wait file of a call under way is looked at.
// No file event marks the end of a lock.
const waitFilePeriod = 50 * time.Millisecond

var errWithdrawn = errors.New("the caller withdrew the request")

// callWhileWanted makes j's call, and breaks it off with errWithdrawn once its
// caller has left. A call that was broken off may still have had its effect. So
// the request is then delivered again, marked as withdrawn, and the authority
// says how it ended.
func (f *folder) callWhileWanted(authority client, j *job) ([]answer, error) {
	c := j.claims[0]
	if c.file.request.WaitFile == nil {
		return c.file.call(f.calls, authority, j.claims)
	}
	if c.withdrawn = c.withdrawn || f.callerLeft(c); c.withdrawn { // check: caller-there-before-call
		return c.file.call(metadata.AppendToOutgoingContext(f.calls, rpc.WithdrawnHeader, "true"), authority, j.claims)
	}
	ctx, cancel := context.WithCancelCause(f.calls)
	defer cancel(nil)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(waitFilePeriod):
			}
			if f.callerLeft(c) { // check: caller-there-during-call
				cancel(errWithdrawn)
			}
		}
	}()
	answers, err := c.file.call(ctx, authority, j.claims)
	if err != nil && rpc.RefusalCode(err) == "" && errors.Is(context.Cause(ctx), errWithdrawn) {
		c.withdrawn = true
		return nil, errWithdrawn
	}
	return answers, err
}

// callerLeft reports whether c's wait file is gone, or has lost its lock.
func (f *folder) callerLeft(c *claim) bool {
	file, info, err := f.openWaitFile(c, os.O_RDONLY)
	if err != nil {
		// A container under another uid may have a file that the bridge cannot open.
		return !isHostFault(err) && !errors.Is(err, fs.ErrPermission)
	}
	defer file.Close()
	// check: lock-only-where-shared
	return c.file.request.WaitFile.Lock == ipc.LockID(info.ID) &&
		unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) == nil
}

// tellWait writes what c waits for in its wait file. Nothing depends on that.
func (f *folder) tellWait(c *claim, waitingFor string) {
	if c.file.request.WaitFile == nil {
		return
	}
	if file, _, err := f.openWaitFile(c, os.O_WRONLY); err == nil {
		_, _ = file.WriteString(waitingFor + "\n")
		_ = file.Close()
	}
}

// removeWaitFile clears away what a caller that was killed leaves behind.
func (f *folder) removeWaitFile(c *claim) {
	request := c.file.request
	if request.WaitFile == nil {
		return
	}
	if input, err := f.dir.OpenDir(request.Session.InputDir()); err == nil {
		_ = input.Remove(ipc.WaitFileName(request.ID))
		input.Close()
	}
}

func (f *folder) openWaitFile(c *claim, flags int) (*os.File, heldfs.Info, error) {
	input, err := f.dir.OpenDir(c.file.request.Session.InputDir())
	if err != nil {
		return nil, heldfs.Info{}, err
	}
	defer input.Close()
	return input.OpenFile(ipc.WaitFileName(c.file.request.ID), flags, heldfs.Rule{})
}
