package simulator

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// KeptRequests is how many of the latest requests Requests remembers.
const KeptRequests = 1024

// Provider is one simulated host, which both proxies reach. It is safe for
// concurrent use.
type Provider struct {
	// gatewayAdds is the credential that the gateway puts on each request.
	gatewayAdds http.Header
	serve       func(*http.Request, Request) reply

	mu           sync.Mutex
	intercept    Interceptor
	delay        time.Duration
	requests     []Request
	count, posts int
}

// Serve makes handler answer for https://host. The gateway sets the headers in
// gatewayAdds on each request, as OneCLI adds a credential; the plain proxy sets
// none. The handler may block: its request's context ends when the client leaves.
func (s *Simulator) Serve(host string, gatewayAdds http.Header, handler http.Handler) *Provider {
	return s.add(host, gatewayAdds, func(r *http.Request, _ Request) reply {
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, r)
		return reply{status: answer.Code, header: answer.Header(), body: answer.Body.Bytes()}
	})
}

func (s *Simulator) add(host string, gatewayAdds http.Header, serve func(*http.Request, Request) reply) *Provider {
	p := &Provider{gatewayAdds: gatewayAdds, serve: serve}
	s.locked(func() { s.providers[host+":443"] = p })
	return p
}

// Intercept sets the interceptor of the provider's requests; nil removes it. A
// held command still acts when it is let go, even if its client has left.
func (p *Provider) Intercept(intercept Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// SetDelay makes each request take this long to arrive, as if the provider were far away.
func (p *Provider) SetDelay(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = delay
}

// Count counts the requests that came through a tunnel, whatever became of them.
func (p *Provider) Count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count
}

// Posts counts the POSTs among them.
func (p *Provider) Posts() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.posts
}

// Requests returns the latest of them as the client sent them, oldest first.
func (p *Provider) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

func (p *Provider) record(request Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests = append(p.requests, request)
	if len(p.requests) > KeptRequests {
		p.requests = p.requests[1:]
	}
	p.count++
	if request.Method == http.MethodPost {
		p.posts++
	}
}

// answer serves a request whose body was captured, with the headers in added.
func (p *Provider) answer(ctx context.Context, r *http.Request, request Request, added http.Header) (reply, *Fault) {
	p.mu.Lock()
	intercept, delay := p.intercept, p.delay
	p.mu.Unlock()
	time.Sleep(delay)
	fault := intercept.call(request)
	if fault != nil && !fault.Act {
		return reply{}, fault
	}
	address := "https://" + r.Host + r.RequestURI
	arrived := httptest.NewRequestWithContext(ctx, r.Method, address, strings.NewReader(request.Body))
	maps.Copy(arrived.Header, r.Header)
	maps.Copy(arrived.Header, added)
	return p.serve(arrived, request), fault
}
