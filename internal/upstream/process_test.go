package upstream_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestBytesThatNobodyAskedForStayOutOfTheAuthoritysOutput(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	authority := serve(h)
	chunked := http.Header{"Transfer-Encoding": {"chunked"}}
	sim.Intercept(simulator.Always(&simulator.Fault{Header: chunked, Body: "0\r\n\r\n" + simulator.Marker}))
	h.Ask("owner", listVehicles)
	expect.Eventually(t, "the tunnel is dropped", func() bool { return sim.Tunnels() == 1 && sim.OpenTunnels() == 0 })
	authority.Stop()
	if output := authority.Output() + h.Run("log"); strings.Contains(output, simulator.Marker) {
		t.Errorf("the peer's bytes are in:\n%s", output)
	}
}

var listVehicles = ipc.Vehicle{Method: "GET", Path: "/vehicles"}

// serve starts both programs, with a group that owns the car.
func serve(h *testbed.Host) *testbed.Process {
	authority := h.Serve()
	h.AddGroup("owner", "main")
	h.Bridge()
	return authority
}

func TestAStoredTokenIsNeverUsedOnTheDefaultRoute(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithDirectTessie()
	h.Route = settings.RouteOneCLI
	defaults := h.Command("authority", "serve")
	defaults.Env = slices.DeleteFunc(defaults.Env, func(pair string) bool { return strings.HasPrefix(pair, "AUTHORITY_ROUTE=") })
	authority := h.Start(defaults)
	expect.Eventually(t, "the authority serves", h.Serving)
	h.AddGroup("owner", "main")
	h.Bridge()
	expect.Equal(t, h.Ask("owner", listVehicles).Error.Code, "gateway")
	expect.Says(t, h.Try("doctor").Stdout, "FAIL  gateway settings", "A Tessie token is stored", "AUTHORITY_ROUTE=direct")
	expect.Equal(t, sim.Tunnels(), 0)

	// The route was all that stood in the way.
	authority.Stop()
	h.Route = settings.RouteDirect
	h.Serve()
	expect.Says(t, h.Ask("owner", listVehicles).Data, simulator.OwnedVIN)
}

func TestDoctorWalksTheDirectRoute(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithDirectTessie()
	serve(h)
	expect.Says(t, h.Try("doctor").Stdout, "direct: proxy at 127.0.0.1:", "TLS, token and vehicle list")
	sim.RotateTessieToken()
	expect.Says(t, h.Try("doctor").Stdout, "FAIL  route ", "status 401", "authority secret set tessie")
	h.Run("secret", "remove", "tessie")
	expect.Says(t, h.Try("doctor").Stdout, "FAIL  route credential", "is not set")
	h.SetSecret("tessie", sim.TessieToken())
	expect.Says(t, h.Ask("owner", listVehicles).Data, simulator.OwnedVIN)
	expect.Equal(t, sim.Lookups(), 0)
}
