package upstream

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// maxIdleConns matches the most vehicle requests that run at once.
	maxIdleConns = 32
	// dialTimeout covers the TCP connection, the CONNECT and the handshake together.
	dialTimeout = 10 * time.Second
)

// conn serves one request at a time.
type conn struct {
	*http.ClientConn
	route     *route
	lastHeard time.Time
}

// pool holds the current route and its idle connections. A route has no
// lifetime: it is kept until it fails.
type pool struct {
	router  router
	lookups singleflight.Group

	mu     sync.Mutex
	route  *route
	idle   []*conn // the most recently used is last
	closed bool
}

// take returns a connection that has been idle for less than maxIdle, or else a new one.
func (p *pool) take(ctx context.Context, maxIdle time.Duration) (*conn, error) {
	idle, known := p.takeIdle(maxIdle)
	if idle != nil {
		return idle, nil
	}
	if known != nil {
		c, err := p.dial(ctx, known)
		if err == nil || ctx.Err() != nil {
			return c, err
		}
		// The token, the CA or the port may have changed since the lookup.
	}
	return p.dialFreshRoute(ctx)
}

// takeIdle returns the current route if it has no usable connection.
func (p *pool) takeIdle(maxIdle time.Duration) (*conn, *route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if time.Since(c.lastHeard) < maxIdle && c.Available() > 0 {
			return c, nil
		}
		_ = c.Close()
	}
	return nil, p.route
}

// dialFreshRoute shares one lookup among its callers, so that they do not queue
// behind a silent gateway. A caller who leaves does not cancel it for the rest.
func (p *pool) dialFreshRoute(ctx context.Context) (*conn, error) {
	done := p.lookups.DoChan("", func() (any, error) {
		fresh, err := p.router.findRoute(context.WithoutCancel(ctx))
		p.mu.Lock()
		defer p.mu.Unlock()
		p.setRoute(fresh)
		return fresh, err
	})
	select {
	case result := <-done:
		if result.Err != nil {
			return nil, result.Err
		}
		return p.dial(ctx, result.Val.(*route))
	case <-ctx.Done():
		return nil, p.router.abandoned().because(ctx, nil)
	}
}

func (p *pool) dial(ctx context.Context, r *route) (*conn, error) {
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	c, err := r.dial(bounded)
	if err == nil {
		return &conn{ClientConn: c, route: r, lastHeard: time.Now()}, nil
	}
	if ctx.Err() == nil {
		p.forget(r)
	}
	return nil, err
}

// put keeps c for another request, unless it is spent or its route was given up.
func (p *pool) put(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || c.Available() == 0 || c.route != p.route || len(p.idle) == maxIdleConns {
		_ = c.Close()
		return
	}
	p.idle = append(p.idle, c)
}

// forget gives up a route that failed, unless another has replaced it already.
func (p *pool) forget(failed *route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.route == failed {
		p.setRoute(nil)
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.setRoute(nil)
}

// setRoute needs p.mu held.
func (p *pool) setRoute(next *route) {
	for _, c := range p.idle {
		_ = c.Close()
	}
	p.idle = nil
	p.route = next
}
