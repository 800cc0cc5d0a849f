package google_test

import (
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

type rig struct {
	*simulator.Google
	t        *testing.T
	calendar *google.Calendar
	routes   *google.Routes
	gmail    *google.Gmail
	secrets  secret.Store
	mailbox  *simulator.Gmail
}

func newRig(t *testing.T, route settings.Route) *rig {
	t.Parallel()
	config := coretest.Settings(t)
	config.Route = route
	sim := coretest.Simulator(t, config)
	c, _ := coretest.Open(t, config)
	served := sim.ServeGoogle()
	r := &rig{
		served,
		t,
		google.NewCalendar(config, c.Secrets),
		google.NewRoutes(config, c.Secrets),
		google.NewGmail(config, c.Secrets),
		c.Secrets,
		sim.ServeGmail(served),
	}
	r.set(secret.Calendar, r.AuthorizedUser())
	r.set(secret.Maps, r.MapsKey())
	return r
}

func (r *rig) set(name secret.Name, given string) {
	value, err := secret.Parse(name, []byte(given))
	expect.OK(r.t, err, r.secrets.Set(name, value))
}

func (r *rig) list() ([]google.Event, error) {
	return r.calendar.List(r.t.Context(), noon, noon.Add(12*time.Hour))
}

// refuses wants the code, and nothing of what the provider or a stranger wrote.
func (r *rig) refuses(err error, code refusal.Code) {
	r.t.Helper()
	expect.Refused(r.t, err, code)
	for _, hidden := range append(r.Secrets(), simulator.Marker, simulator.HomeAddress) {
		if strings.Contains(err.Error(), hidden) {
			r.t.Fatalf("%q is in: %v", hidden, err)
		}
	}
}
