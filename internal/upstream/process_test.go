package upstream_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestBytesThatNobodyAskedForStayOutOfTheAuthoritysOutput(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	authority := h.Serve()
	h.AddGroup("owner", "main")
	h.Bridge()
	chunked := http.Header{"Transfer-Encoding": {"chunked"}}
	sim.Intercept(always(&simulator.Fault{Header: chunked, Body: "0\r\n\r\n" + simulator.Marker}))
	h.Ask("owner", ipc.Vehicle{Method: "GET", Path: "/vehicles"})
	testbed.Eventually(t, "the tunnel is dropped", func() bool { return sim.Tunnels() == 1 && sim.OpenTunnels() == 0 })
	authority.Stop()
	if output := authority.Output() + h.Run("log"); strings.Contains(output, simulator.Marker) {
		t.Errorf("the peer's bytes are in:\n%s", output)
	}
}
