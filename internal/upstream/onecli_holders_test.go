package upstream_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/upstream"
)

func TestOtherHoldersAreFoundInOldAndNewGateways(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, before143 := range []bool{false, true} {
		r.sim.SetAgents(before143, []simulator.OtherAgent{
			{Identifier: "new", AllSecrets: true}, {Identifier: "bare"}, {Identifier: "granted", HostPattern: "API.tessie.com"},
			{Identifier: "wild", HostPattern: "*.tessie.com"}, {Identifier: "apex", HostPattern: "tessie.com"},
			{Identifier: "short", HostPattern: "api.tessie.co"}, {Identifier: "overlap", HostPattern: "api.tessie*tessie.com"},
			{Identifier: "Not One", AllSecrets: true},
		}...)
		holders, err := upstream.OtherHolders(t.Context(), r.config.OneCLI, upstream.TessieHost)
		expect.OK(t, err)
		expect.Equal(t, holders, []string{"new", "granted", "wild", "one with no identifier"})
	}
}

func TestDoctorFailsWhileAnotherAgentCanGetTheSecret(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	h.Run("init")
	expect.Says(t, h.Try("doctor").Stdout, "ok    gateway agents")
	sim.SetAgents(true, simulator.OtherAgent{Identifier: "family", AllSecrets: true})
	expect.Says(t, h.Try("doctor").Stdout, "FAIL  gateway agents", "family", "selective")

	for _, fault := range []*simulator.Fault{{Status: 403}, {Body: `{}`}, {Body: simulator.Marker}} {
		sim.InterceptLookup(func(request simulator.Request) *simulator.Fault {
			return map[bool]*simulator.Fault{true: fault}[strings.HasPrefix(request.Path, "/api/agents/")]
		})
		expect.Says(t, h.Try("doctor").Stdout, "WARN  gateway agents", "could not tell")
	}
}

func TestTheProxyIsWhereTheRouteSaysUnlessOnlyContainersCanFindThat(t *testing.T) {
	t.Parallel()
	for _, test := range [][3]string{
		{"api.onecli.sh", "gateway.onecli.sh", "gateway.onecli.sh"},
		{"localhost", "172.17.0.1", "172.17.0.1"},
		{"172.17.0.1", "host.docker.internal", "172.17.0.1"},
		{"172.17.0.1", "HOST.containers.INTERNAL", "172.17.0.1"},
		{"172.17.0.1", "gateway", "172.17.0.1"},
		{"172.17.0.1", "127.0.0.1", "172.17.0.1"},
		{"172.17.0.1", "0.0.0.0", "172.17.0.1"},
		{"::1", "fd00::1", "fd00::1"},
	} {
		expect.Equal(t, upstream.ProxyHost(test[0], test[1]), test[2])
	}
	r := newRig(t)
	proxy, ca := routeOf(t, r.sim)
	r.sim.InterceptLookup(simulator.Always(routeAnswer(strings.Replace(proxy, "host.docker.internal", "127.0.0.1", 1), ca)))
	addr, err := r.with(func(c *settings.OneCLI) { c.URL = strings.Replace(c.URL, "127.0.0.1", "localhost", 1) }).Walk(t.Context())
	expect.OK(t, err)
	expect.Equal(t, addr, r.sim.ProxyAddr())
}
