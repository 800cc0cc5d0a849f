package late

import (
	"context"
	"time"

	"github.com/host-authority/host-authority/internal/workflow/drive"
)

var errBeganBeforeRestore = holdf("the drive began before the stores were restored, so its messages may have been sent")

// checkRestore holds a trip whose slots the stores may have forgotten.
func (p *poll) checkRestore(ctx context.Context, t trip) error {
	leftAt := t.drive.Start
	if t.drive.Kind == drive.RoundTrip {
		route, err := p.route(ctx, t)
		if err != nil {
			return err
		}
		leftAt = t.meeting.Start.Add(-route.Duration)
	}
	// The days of a long event share its slots, so its start counts as well as this drive's.
	for _, began := range []time.Time{leftAt, t.meeting.Start} {
		if p.Core.DB.PredatesRestore(began) {
			return errBeganBeforeRestore
		}
	}
	return nil
}
