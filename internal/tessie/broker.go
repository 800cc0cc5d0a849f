// Package tessie decides what each chat may read from and do to a vehicle.
package tessie

import "github.com/host-authority/host-authority/internal/core"

// Broker stands between the agents and Tessie.
type Broker struct{ core *core.Core }

// New returns the broker for an open data directory.
func New(c *core.Core) *Broker { return &Broker{core: c} }

// Close drops the connections to the gateway.
func (b *Broker) Close() {}
