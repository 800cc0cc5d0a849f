// Package task stores agents' scheduled tasks and hands them to runners when due.
package task

import (
	"context"

	"github.com/host-authority/host-authority/internal/core"
)

// Scheduler holds the tasks.
type Scheduler struct{ core *core.Core }

// New returns the scheduler for an open data directory.
func New(c *core.Core) (*Scheduler, error) { return &Scheduler{core: c}, nil }

// Start does what must be done before the authority serves, and begins any
// work that goes on until ctx ends.
func (s *Scheduler) Start(context.Context) error { return nil }

// Close releases what the scheduler holds, once no call is under way.
func (s *Scheduler) Close() {}
