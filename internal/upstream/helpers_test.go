package upstream_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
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
	sim *simulator.Simulator
	t   testing.TB
}

func newRig(t testing.TB) *rig {
	t.Helper()
	sim, err := simulator.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sim.Close)
	return (&rig{sim: sim, t: t}).with(func(*settings.OneCLI) {})
}

// with returns a new client of the same simulator, with changed settings.
func (r *rig) with(change func(*settings.OneCLI)) *rig {
	config := r.sim.OneCLI()
	change(&config)
	client := upstream.New(upstream.Tessie, config)
	r.t.Cleanup(client.Close)
	return &rig{Client: client, sim: r.sim, t: r.t}
}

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

func (r *rig) count(what string, got, want int) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("%d %s, want %d", got, what, want)
	}
}

func always(fault *simulator.Fault) simulator.Interceptor {
	return func(simulator.Request) *simulator.Fault { return fault }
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
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}
