package testbed

import (
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
)

// WithWorkflows adds to WithTessie or WithDirectTessie a calendar, routes and a
// garage, the main group workflowtest.Main, and the policy workflowtest.Policy.
// The home zone is one in which it is now that hour of the day, and is returned.
func (h *Host) WithWorkflows(hour int) (*simulator.Google, *simulator.Garage, *time.Location) {
	h.t.Helper()
	google, garage := h.simulator.ServeGoogle(), h.simulator.OpenGarage()
	home := simulator.ZoneWhereItIs(hour)
	h.InstallPolicy(strings.Replace(workflowtest.Policy, workflowtest.Zone, home.String(), 1))
	h.SetSecret("calendar", google.AuthorizedUser())
	h.SetSecret("maps", google.MapsKey())
	h.Run("group", "add", workflowtest.Main, "--jid", coretest.JID(workflowtest.Main), "--tier", "main")
	h.Run("timezone", "--home", home.String())
	return google, garage, home
}
