// Package simulator is a stateful Tessie behind a OneCLI-shaped gateway, on
// loopback, for the demo, tests and benchmarks. It shares no logic with the
// product, and it is as trusting as the real thing: it runs any command on any
// car, even on GET, and leaves every refusal to its caller.
package simulator

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
)

const (
	// Agent is the only agent that the gateway knows.
	Agent = "host-authority"
	// KeptRequests is how many of the latest requests Requests remembers.
	KeptRequests = 1024

	tessieHost = "api.tessie.com"
)

// Request is what a client sent. Treat it as read-only.
type Request struct {
	Method, Path string
	Query        url.Values
	Header       http.Header
	Body         string
}

// Simulator is safe for concurrent use.
type Simulator struct {
	api, proxy         *http.Server
	apiAddr, proxyAddr string
	apiKey, tessieKey  string

	mu sync.Mutex

	tokens           []string // the last is current
	certificates     certificates
	keyless, noGrant bool
	open             map[net.Conn]struct{} // nil once closed

	onLookup, onConnect, onRequest Interceptor

	account account

	requests                []Request
	posts, lookups, tunnels int
}

// Start serves an account with the four cars named by the VIN constants.
func Start() (*Simulator, error) {
	certs, err := newCertificates()
	if err != nil {
		return nil, err
	}
	api, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, api.Close())
	}
	s := &Simulator{
		apiAddr: api.Addr().String(), proxyAddr: proxy.Addr().String(),
		apiKey: newSecret("oc_"), tessieKey: newSecret("tessie_"), tokens: []string{newSecret("aoc_")},
		certificates: certs, open: map[net.Conn]struct{}{}, account: newAccount(),
	}
	s.api = &http.Server{Handler: http.HandlerFunc(s.serveAPI), ReadHeaderTimeout: time.Minute}
	s.proxy = &http.Server{Handler: http.HandlerFunc(s.serveProxy), ReadHeaderTimeout: time.Minute}
	// Serve returns only when Close ends it.
	go func() { _ = s.api.Serve(api) }()
	go func() { _ = s.proxy.Serve(proxy) }()
	return s, nil
}

func newSecret(prefix string) string {
	var random [32]byte
	rand.Read(random[:])
	return prefix + hex.EncodeToString(random[:])
}

// Close stops listening and ends every connection. It does not wait for an
// interceptor that blocks.
func (s *Simulator) Close() {
	_ = s.api.Close()
	_ = s.proxy.Close()
	s.locked(func() {
		s.closeTunnels()
		s.open = nil
	})
}

func (s *Simulator) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// read returns a field under the lock.
func read[T any](s *Simulator, field *T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *field
}

// OneCLI is the settings that lead to this gateway. Its routes name
// host.docker.internal, as the real one's do.
func (s *Simulator) OneCLI() settings.OneCLI {
	return settings.OneCLI{URL: "http://" + s.apiAddr, APIKey: settings.Secret(s.apiKey), Agent: Agent}
}

// ProxyAddr is the host:port of the gateway's proxy.
func (s *Simulator) ProxyAddr() string { return s.proxyAddr }

// Posts counts the POSTs that came through a tunnel, whatever became of them.
func (s *Simulator) Posts() int { return read(s, &s.posts) }

// Lookups counts the requests to the gateway's API.
func (s *Simulator) Lookups() int { return read(s, &s.lookups) }

// Tunnels counts the CONNECTs that were accepted.
func (s *Simulator) Tunnels() int { return read(s, &s.tunnels) }

// OpenTunnels counts the tunnels that neither end has closed.
func (s *Simulator) OpenTunnels() (open int) {
	s.locked(func() { open = len(s.open) })
	return open
}

// Requests returns the latest requests that came through a tunnel, oldest first.
func (s *Simulator) Requests() (latest []Request) {
	s.locked(func() { latest = slices.Clone(s.requests) })
	return latest
}

// record needs s.mu held.
func (s *Simulator) record(request Request) {
	s.requests = append(s.requests, request)
	if len(s.requests) > KeptRequests {
		s.requests = s.requests[1:]
	}
	if request.Method == http.MethodPost {
		s.posts++
	}
}

// CloseTunnels ends every open tunnel, as a gateway does when it restarts.
func (s *Simulator) CloseTunnels() { s.locked(s.closeTunnels) }

func (s *Simulator) closeTunnels() {
	for conn := range s.open {
		_ = conn.Close()
	}
	clear(s.open)
}

// RotateToken replaces the agent's token. A CONNECT with the old one gets 407,
// and a request on a tunnel that it opened gets resolution_failed.
func (s *Simulator) RotateToken() {
	s.locked(func() { s.tokens = append(s.tokens, newSecret("aoc_")) })
}

// RotateCA restarts the gateway with a new CA.
func (s *Simulator) RotateCA() error {
	certs, err := newCertificates()
	if err != nil {
		return err
	}
	s.locked(func() {
		s.certificates = certs
		s.closeTunnels()
	})
	return nil
}

// SetKeyless makes the API serve callers who have no key, as OneCLI 1 can.
func (s *Simulator) SetKeyless(keyless bool) { s.locked(func() { s.keyless = keyless }) }

// SetNoGrant takes the Tessie secret away from the agent, whose requests then
// get access_restricted.
func (s *Simulator) SetNoGrant(noGrant bool) { s.locked(func() { s.noGrant = noGrant }) }

// Secrets lists what nobody may be shown: the API key, the Tessie key, the cars'
// tokens, the gateway's workspace id and every proxy token so far.
func (s *Simulator) Secrets() []string {
	fixed := []string{s.apiKey, s.tessieKey, carToken, carSecondToken, backseatToken, workspaceID}
	return append(fixed, read(s, &s.tokens)...)
}
