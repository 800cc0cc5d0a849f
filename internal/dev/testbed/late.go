package testbed

import (
	"time"

	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// WithLateMeeting is WithWorkflows with Gmail, and with Red on its way to
// simulator.MeetingID, 18 minutes late. Its navigation is fresh for five minutes.
func (h *Host) WithLateMeeting() (*simulator.Google, *simulator.Gmail, *simulator.Garage) {
	h.t.Helper()
	google, garage, _ := h.WithWorkflows(9)
	h.SetSecret("gmail", google.AuthorizedUser())
	garage.LateForMeeting(google, simulator.OwnedVIN, 18*time.Minute)
	return google, h.simulator.ServeGmail(google), garage
}
