// Package core opens, under one lock, what every power stands on.
package core

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Purpose is why the data directory is opened.
type Purpose int

// The purposes. Only Serving waits for the lock.
const (
	Changing      Purpose = iota
	Reading               // nothing is stored in the database, not even a migration
	Serving               // until the service stops
	AcceptingLoss         // a lost store is made anew, and the others count as restored
	Pausing               // Changing, for a pause that must hold even if the database cannot be opened
	Restored              // the owner says that the stores are older than what has happened
)

// Whoever uses the stores holds dataLock. A service holds serviceLock too, which
// tells it from a command that will soon be done.
const (
	dataLock    = "lock"
	serviceLock = "service-lock"
)

// How long a starting service waits for one that is ending, and for commands.
const (
	serviceLockTimeout = time.Second
	dataLockTimeout    = time.Minute
)

// Core is the open data directory.
type Core struct {
	Settings *settings.Settings
	Purpose  Purpose
	Logger   *slog.Logger
	Stores   *state.Stores
	DB       *state.DB
	Log      *audit.Log
	Groups   *group.Registry
	Pause    *Pause
	Rules    *approval.Rules
	Desk     *approval.Desk
	Notices  *notice.Outbox
	Secrets  secret.Store

	held []io.Closer // in the order of opening
}

// Open provisions the data directory if need be, locks it and opens it. If
// another process has it, the error is heldfs.ErrLocked.
func Open(config *settings.Settings, purpose Purpose) (*Core, error) {
	stores, err := state.OpenStores(config, purpose == AcceptingLoss)
	if err != nil {
		return nil, err
	}
	c := &Core{Settings: config, Purpose: purpose, Logger: config.Logger(), Stores: stores}
	if err := c.open(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Core) open() (err error) {
	var timeout time.Duration
	if c.Purpose == Serving {
		if err := c.lock(serviceLock, serviceLockTimeout); err != nil {
			return err
		}
		timeout = dataLockTimeout
	}
	if err := c.lock(dataLock, timeout); err != nil {
		return err
	}
	if err := c.openLog(); err != nil {
		return err
	}
	if c.DB, err = state.OpenDB(c.Stores, c.Log, c.Purpose == Reading); err != nil {
		return c.deferPause(err)
	}
	c.held = append(c.held, c.DB)
	if err := c.declareRestore(); err != nil { // check: declared-restore-stored
		return err
	}
	if c.Groups, err = group.Open(c.Settings, c.Stores, c.DB); err != nil {
		return err
	}
	c.Secrets, c.Rules = secret.In(c.Stores.Authority), approval.NewRules(c.DB)
	c.Desk = approval.NewDesk(c.Log, c.Rules, c.Settings.ApprovalTTL)
	c.Notices = notice.NewOutbox(c.DB, c.Desk, c.Logger)
	c.Groups.Observe(c.withdrawQuestions)
	if c.Pause, err = openPause(c.DB, c.Desk); err != nil {
		return err
	}
	return c.takeDeferredPause() // check: deferred-pause-taken
}

func (c *Core) declareRestore() error {
	if c.Purpose == Restored {
		return c.DB.DeclareRestore("the stores were rolled back")
	}
	if c.Purpose != AcceptingLoss {
		return nil
	}
	if err := c.DB.DeclareRestore("a store was lost"); err != nil {
		return err
	}
	return c.Stores.FinishAcceptingLoss()
}

// openLog lets a command go on without a log that is damaged, so that the owner
// can still read the stores, and revoke into the reserve.
func (c *Core) openLog() (err error) {
	c.Log, err = audit.Open(c.Stores.Authority, audit.DefaultRetention)
	switch {
	case err == nil:
		c.held = append(c.held, c.Log)
	case errors.Is(err, audit.ErrDamaged) && slices.Contains([]Purpose{Reading, Changing, Pausing}, c.Purpose):
		c.Log, err = audit.Unwritable(err), nil
	}
	return err
}

// withdrawQuestions ends the questions of groups that may no longer ask.
func (c *Core) withdrawQuestions(changes []group.Change) error {
	for _, change := range changes {
		if change.After == nil {
			// check: removal-withdraws-questions
			c.Desk.Withdraw(change.Before.ID,
				refusal.UnknownGroup.Errorf("the group was removed while the request waited"))
		} else if change.After.Tier == group.Untrusted {
			// check: demotion-withdraws-questions
			c.Desk.Withdraw(change.After.ID,
				refusal.Denied.Errorf("the group became untrusted while the request waited"))
		}
	}
	return nil
}

func (c *Core) lock(name string, timeout time.Duration) error {
	lock, err := c.Stores.Authority.LockWithin(name, timeout)
	if errors.Is(err, heldfs.ErrLocked) {
		return fmt.Errorf("another authority is using %s: %w", c.Settings.DataDir, err)
	}
	if err == nil {
		c.held = append(c.held, lock)
	}
	return err
}

// Unlock closes the database and the event log, and gives up the lock. The
// directories and the groups, as they last stood, can still be read.
func (c *Core) Unlock() (err error) {
	if c.Purpose == Serving && c.DB != nil {
		c.DB.RenewMark() // check: mark-renewed-at-stop
	}
	for _, held := range slices.Backward(c.held) {
		err = errors.Join(err, held.Close())
	}
	c.held = nil
	return err
}

// Close is Unlock, and then lets go of the directories.
func (c *Core) Close() error {
	defer c.Stores.Close()
	return c.Unlock()
}

// NoteDigest records the digest of a file that the owner edits, unless it is
// the one that was last recorded under that name.
func (c *Core) NoteDigest(kind audit.Kind, name, digest string) error {
	if c.Purpose == Reading {
		return nil
	}
	return c.DB.Change(func(tx *state.Tx) ([]audit.Event, error) {
		known, err := tx.Setting(name + "_digest")
		if err != nil || known == digest {
			return nil, err
		}
		event := audit.Event{
			Kind: kind, Action: name, Verdict: audit.Done, Effect: true, By: audit.ByOwner, Digest: digest,
		}
		return []audit.Event{event}, tx.SetSetting(name+"_digest", digest)
	})
}
