// Package simulator is a stateful Tessie, and any other provider that is added
// with Serve, behind two proxies on loopback: a OneCLI-shaped gateway, and a
// plain one that stands for the internet on the direct route. It is for the
// demo, tests and benchmarks. It shares no logic with the product, and it is as
// trusting as the real thing: it runs any command on any car, even on GET, and
// leaves every refusal to its caller.
package simulator

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
)

const (
	// Agent is the gateway's agent that holds every credential but Gmail's.
	Agent = "host-authority"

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
	// Provider is Tessie.
	*Provider

	servers                       []*http.Server
	apiAddr, proxyAddr, plainAddr string
	apiKey                        string
	// publicCA signs what the plain proxy serves. It stands for the system's roots.
	publicCA *issuer
	rootsDir string

	mu sync.Mutex

	tessieKeys       []string // the last is current
	tokens           []string // the last is current
	gatewayCA        *issuer
	keyless, noGrant bool
	before143        bool
	otherAgents      []OtherAgent
	gmail            *Gmail
	providers        map[string]*Provider  // by host:port
	open             map[net.Conn]struct{} // nil once closed

	onLookup, onConnect Interceptor

	account account

	lookups, tunnels int
}

// Start serves an account with the four cars named by the VIN constants.
func Start() (*Simulator, error) {
	s := &Simulator{
		apiKey: newSecret("oc_"), tessieKeys: []string{newSecret("tessie_")}, tokens: []string{newSecret("aoc_")},
		providers: map[string]*Provider{}, open: map[net.Conn]struct{}{}, account: newAccount(),
	}
	s.Provider = s.add(tessieHost, bearer(s.tessieKeys[0]), s.serveTessie)
	if err := s.start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Simulator) start() (err error) {
	if s.gatewayCA, err = newIssuer(); err != nil {
		return err
	}
	if s.publicCA, err = newIssuer(); err != nil {
		return err
	}
	if s.rootsDir, err = os.MkdirTemp("", "simulator"); err != nil {
		return err
	}
	if err := os.WriteFile(s.rootsFile(), s.publicCA.pem, 0o600); err != nil {
		return err
	}
	handlers := map[*string]http.HandlerFunc{
		&s.apiAddr: s.serveAPI, &s.proxyAddr: s.serveGateway, &s.plainAddr: s.servePlainProxy,
	}
	for addr, handler := range handlers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		*addr = listener.Addr().String()
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		s.servers = append(s.servers, server)
		// Deferred, since a handler reads the other listeners' addresses.
		defer func() { go server.Serve(listener) }() //nolint:errcheck // it returns only when Close ends it
	}
	return nil
}

func (s *Simulator) rootsFile() string { return filepath.Join(s.rootsDir, "roots.pem") }

func bearer(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }

func (s *Simulator) serveTessie(r *http.Request, request Request) (answer reply) {
	key := s.TessieToken()
	if sent := r.Header.Get("Authorization"); sent != "Bearer "+key {
		// This body repeats what was sent, which the product must not pass on.
		return text(http.StatusUnauthorized, fmt.Sprintf(`{"error":"Unauthorized","sent":%q}`, sent))
	}
	s.locked(func() { answer = s.account.serve(request, key) })
	return answer
}

func newSecret(prefix string) string {
	var random [32]byte
	rand.Read(random[:])
	return prefix + hex.EncodeToString(random[:])
}

// Close stops listening and ends every connection. It does not wait for an
// interceptor that blocks.
func (s *Simulator) Close() {
	for _, server := range s.servers {
		_ = server.Close()
	}
	_ = os.RemoveAll(s.rootsDir)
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

// Direct is the settings that lead the direct route to the plain proxy.
func (s *Simulator) Direct() settings.Direct {
	return settings.Direct{Proxy: settings.Secret("http://" + s.plainAddr), CertFile: s.rootsFile()}
}

// TessieToken is the token that Tessie accepts.
func (s *Simulator) TessieToken() string {
	keys := read(s, &s.tessieKeys)
	return keys[len(keys)-1]
}

// RotateTessieToken makes Tessie accept only a new token, which the gateway does not have.
func (s *Simulator) RotateTessieToken() {
	s.locked(func() { s.tessieKeys = append(s.tessieKeys, newSecret("tessie_")) })
}

// Lookups counts the requests to the gateway's API.
func (s *Simulator) Lookups() int { return read(s, &s.lookups) }

// Tunnels counts the CONNECTs that were accepted.
func (s *Simulator) Tunnels() int { return read(s, &s.tunnels) }

// OpenTunnels counts the tunnels that neither end has closed.
func (s *Simulator) OpenTunnels() (open int) {
	s.locked(func() { open = len(s.open) })
	return open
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
	ca, err := newIssuer()
	if err != nil {
		return err
	}
	s.locked(func() {
		s.gatewayCA = ca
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
	fixed := []string{s.apiKey, carToken, carSecondToken, backseatToken, workspaceID}
	return slices.Concat(fixed, read(s, &s.tessieKeys), read(s, &s.tokens))
}
