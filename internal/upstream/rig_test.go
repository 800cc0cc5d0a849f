package upstream_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// private is in each query, as a shared address would be.
	private = "12-Private-Road"
	status  = "/" + simulator.OwnedVIN + "/status?tag=" + private
	share   = "/" + simulator.OwnedVIN + "/command/share?value=" + private
)

// rig is a client and the simulator that it talks to.
type rig struct {
	*upstream.Client
	sim     *simulator.Simulator
	secrets secret.Store
	config  settings.Settings
	t       testing.TB
}

func newRig(t testing.TB) *rig { return newRigOn(t, settings.RouteOneCLI) }

// newRigOn stores Tessie's token, whichever the route.
func newRigOn(t testing.TB, route settings.Route) *rig {
	t.Helper()
	dir, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	t.Cleanup(dir.Close)
	r := &rig{config: settings.Settings{Route: route}, secrets: secret.In(dir), t: t}
	r.sim = coretest.Simulator(t, &r.config)
	expect.OK(t, r.secrets.Set(secret.Tessie, settings.Secret(r.sim.TessieToken())))
	return r.of(upstream.Tessie(r.secrets))
}

// onBothRoutes runs test in parallel, once with a rig on each route.
func onBothRoutes(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	for _, route := range []settings.Route{settings.RouteOneCLI, settings.RouteDirect} {
		t.Run(route.String(), func(t *testing.T) {
			t.Parallel()
			test(t, newRigOn(t, route))
		})
	}
}

// of returns a new client with the same simulator and settings.
func (r rig) of(provider upstream.Provider) *rig {
	r.Client = upstream.New(provider, &r.config)
	r.t.Cleanup(r.Close)
	return &r
}

// with returns a new client of the same simulator, with changed settings.
func (r rig) with(change func(*settings.OneCLI)) *rig {
	r.config.OneCLI = r.sim.OneCLI()
	change(&r.config.OneCLI)
	return r.of(upstream.Tessie(r.secrets))
}

func (r *rig) isDirect() bool { return r.config.Route == settings.RouteDirect }

func pass() error { return nil }

func (r *rig) get() (upstream.Response, error)  { return r.Get(r.t.Context(), status) }
func (r *rig) post() (upstream.Response, error) { return r.Post(r.t.Context(), share, nil, pass) }

func (r *rig) succeeds(response upstream.Response, err error) {
	r.t.Helper()
	if err != nil || response.Status != 200 {
		r.t.Fatalf("status %d, %v", response.Status, err)
	}
}

// refused checks a failure's code and hop, and that it discloses nothing.
func (r *rig) refused(err error, code refusal.Code, hop upstream.Hop) {
	r.t.Helper()
	failure, ok := errors.AsType[*upstream.Failure](err)
	if !ok || refusal.CodeOf(err) != code || failure.Hop != hop || failure.Fix == "" {
		r.t.Fatalf("got %s (%v), want %s at hop %s with a fix", refusal.CodeOf(err), err, code, hop)
	}
	said := fmt.Sprintf("%v %#v", err, failure)
	for _, hidden := range append(r.sim.Secrets(), simulator.Marker, private) {
		if strings.Contains(said, hidden) {
			r.t.Errorf("%q discloses %q", said, hidden)
		}
	}
}

func once(fault *simulator.Fault) simulator.Interceptor {
	var used atomic.Bool
	return func(simulator.Request) *simulator.Fault {
		if used.Swap(true) {
			return nil
		}
		return fault
	}
}

// closedPort is an address that refuses connections. The port is the near end
// of a live connection, so no other test's listener can be given it meanwhile.
func (r *rig) closedPort() string {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}
	conn, err := dialer.Dial("tcp", r.sim.ProxyAddr())
	expect.OK(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}
