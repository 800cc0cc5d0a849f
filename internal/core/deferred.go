package core

import (
	"errors"
	"os"

	"github.com/host-authority/host-authority/internal/base/heldfs"
)

// Data from release 0.1 has no reserve, and on a full disk its database cannot be
// migrated. A pause is then kept as the length of the lock's file, which takes
// neither a block nor an inode, until the database can be opened.

// ErrPauseDeferred is what Open gives for Pausing once it has stored the pause in that way.
var ErrPauseDeferred = errors.New("the pause is stored for when the database can be opened")

// deferPause returns cause, which kept the database from opening, unless it stores a pause.
func (c *Core) deferPause(cause error) error {
	if c.Purpose != Pausing {
		return cause
	}
	if err := c.setLockLength(1); err != nil {
		return errors.Join(cause, err)
	}
	return ErrPauseDeferred
}

func (c *Core) takeDeferredPause() error {
	lock, err := c.Stores.Authority.Lstat(dataLock)
	if err != nil || lock.Size == 0 {
		return err
	}
	if c.Purpose == Reading {
		c.Pause.paused.Store(true)
		return nil
	}
	if err := c.Pause.Set(true); err != nil {
		return err
	}
	return c.setLockLength(0)
}

func (c *Core) setLockLength(length int64) error {
	file, _, err := c.Stores.Authority.OpenFile(dataLock, os.O_WRONLY, heldfs.Rule{Private: true})
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(length), file.Sync(), file.Close())
}
