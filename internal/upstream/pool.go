package upstream

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/host-authority/host-authority/internal/core/settings"
)

// maxIdleTunnels matches the most requests that the broker admits at once.
const maxIdleTunnels = 32

// pool holds the current route and its idle tunnels. A route is kept until it
// fails, since OneCLI gives it no lifetime.
type pool struct {
	config  settings.OneCLI
	lookups singleflight.Group

	mu     sync.Mutex
	route  *route
	idle   []*tunnel // the most recently used is last
	closed bool
}

// take returns a tunnel that is ready to be written to: one that has rested for
// less than idleLimit, or else a new one.
func (p *pool) take(ctx context.Context, idleLimit time.Duration) (*tunnel, error) {
	for t := p.pop(); t != nil; t = p.pop() {
		if time.Since(t.provenAt) < idleLimit && t.alive() {
			return t, nil
		}
		t.close()
	}
	p.mu.Lock()
	known := p.route
	p.mu.Unlock()
	if known != nil {
		t, err := openTunnel(ctx, known)
		if err == nil || ctx.Err() != nil {
			return t, err
		}
		// The token, the CA or the port may have changed since the lookup.
		p.forget(known)
	}
	fresh, err := p.lookUp(ctx)
	if err != nil {
		return nil, err
	}
	t, err := openTunnel(ctx, fresh)
	if err != nil && ctx.Err() == nil {
		p.forget(fresh)
	}
	return t, err
}

// lookUp shares one lookup among its callers, so that none of them waits in
// line behind a silent gateway, and one who leaves does not fail the rest.
func (p *pool) lookUp(ctx context.Context) (*route, error) {
	done := p.lookups.DoChan("", func() (any, error) {
		fresh, err := findRoute(context.WithoutCancel(ctx), p.config)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.setRoute(fresh)
		return fresh, err
	})
	select {
	case result := <-done:
		return result.Val.(*route), result.Err
	case <-ctx.Done():
		return nil, fail(HopAPI, fixURL, "no answer from OneCLI's API").because(ctx, nil)
	}
}

func (p *pool) pop() *tunnel {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	t := p.idle[last]
	p.idle[last], p.idle = nil, p.idle[:last]
	return t
}

// put keeps t for another request, unless its route was given up meanwhile.
func (p *pool) put(t *tunnel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || t.route != p.route || len(p.idle) == maxIdleTunnels {
		t.close()
		return
	}
	p.idle = append(p.idle, t)
}

// forget gives up a route that failed, unless another has replaced it already.
func (p *pool) forget(failed *route) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.route == failed {
		p.setRoute(nil)
	}
}

func (p *pool) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.setRoute(nil)
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.setRoute(nil)
}

// setRoute needs p.mu held.
func (p *pool) setRoute(next *route) {
	for _, t := range p.idle {
		t.close()
	}
	p.route, p.idle = next, nil
}
