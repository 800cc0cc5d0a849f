// Package core opens, under one lock, what every power stands on.
package core

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

// lockPatience outlasts a command that opened the data directory for a moment.
const lockPatience = time.Second

// Core is the open data directory.
type Core struct {
	Settings *settings.Settings
	Logger   *slog.Logger
	Stores   *state.Stores
	DB       *state.DB
	Log      *audit.Log
	Groups   *group.Registry
	Pause    *Pause

	lock io.Closer
}

// Open provisions the data directory if need be, locks it and opens it.
func Open(config *settings.Settings) (*Core, error) {
	stores, err := state.OpenStores(config)
	if err != nil {
		return nil, err
	}
	c := &Core{Settings: config, Logger: config.Logger(), Stores: stores}
	if err := c.open(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Core) open() (err error) {
	private := c.Stores.Authority
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(10 * time.Millisecond) {
		if c.lock, err = private.Lock("lock"); !errors.Is(err, heldfs.ErrLocked) {
			break
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another authority is using %s: %w", c.Settings.DataDir, err)
		}
	}
	if err != nil {
		return err
	}
	if c.Log, err = audit.Open(private, audit.DefaultRetention); err != nil {
		return err
	}
	if c.DB, err = state.OpenDB(private); err != nil {
		return err
	}
	if c.Groups, err = group.Open(c.Stores, c.DB, c.Log); err != nil {
		return err
	}
	c.Pause, err = openPause(c.DB, c.Log)
	return err
}

// Close closes everything and gives up the lock.
func (c *Core) Close() (err error) {
	if c.DB != nil {
		err = c.DB.Close()
	}
	if c.Log != nil {
		err = errors.Join(err, c.Log.Close())
	}
	if c.lock != nil {
		err = errors.Join(err, c.lock.Close())
	}
	c.Stores.Close()
	return err
}
