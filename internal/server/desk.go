package server

import (
	"context"
	"fmt"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/gate"
)

// desk is the open questions in the shape of a power, for status, doctor and the metrics.
type desk struct{ *approval.Desk }

func (desk) Start(context.Context) error         { return nil }
func (desk) Probe(context.Context) gate.Findings { return nil }
func (desk) Close()                              {}

func (d desk) Health() gate.Health {
	pending := len(d.Pending())
	health := gate.Health{Name: "Approvals", On: true, Gauges: []gate.Gauge{
		{
			Name: "pending_approvals", Label: "WAITING FOR APPROVAL",
			Help: "Questions that wait for the owner.", Value: pending,
		},
	}}
	if pending > 0 {
		health.Findings.Add("approvals", gate.Warn, fmt.Sprintf("questions that wait for you: %d", pending),
			"Run authority approvals.")
	}
	return health
}
