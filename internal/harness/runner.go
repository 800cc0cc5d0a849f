// Package harness runs curated command-line tools once the owner has approved.
package harness

import "github.com/host-authority/host-authority/internal/core"

// Runner decides on harness requests and runs them.
type Runner struct{ core *core.Core }

// New returns the runner for an open data directory.
func New(c *core.Core) (*Runner, error) { return &Runner{core: c}, nil }

// Close releases what the runner holds, once no call is under way.
func (r *Runner) Close() {}
