// Package upstream reaches https://api.tessie.com, and nothing else, through a
// OneCLI gateway, which adds the Tessie key on the way. There is no direct
// route, no redirect is followed, and a POST is written at most once.
//
// The package keeps its own tunnels because http.Transport offers no moment
// between having a connection and writing to it, and may resend by itself.
//
// Every error is a refusal whose text holds no secret, query or body.
package upstream

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// MaxBodyBytes bounds an answer from Tessie.
const MaxBodyBytes = 16 << 20

const (
	tessieHost = "api.tessie.com"

	// OneCLI sets no upstream timeout, so these apply even under a longer context.
	// A read's two GETs end before its client's 75 s do, and a POST outlasts the
	// 90 s after which Tessie stops waking a car.
	getTimeout  = 35 * time.Second
	postTimeout = 120 * time.Second

	// A tunnel can die unseen: its peer vanishes, or its token is replaced. A
	// GET finds that out and tries again. A POST cannot, so it takes only a
	// tunnel that has just answered, as one has for the inventory read before it.
	getIdleLimit  = 90 * time.Second
	postIdleLimit = time.Second
)

// Response is Tessie's own answer, whatever its status.
type Response struct {
	Status int
	Body   []byte
	// SentAt is taken just before the request's first byte is written.
	SentAt time.Time
}

// Client is safe for concurrent use. It starts no work between calls.
type Client struct {
	pool pool
}

// New does no I/O. Settings that are missing or wrong make each call refuse.
func New(config settings.OneCLI) *Client {
	return &Client{pool: pool{config: config}}
}

// Close drops the idle tunnels. A request under way runs to its end.
func (c *Client) Close() { c.pool.close() }

// Get reads target, which is "/path?query". If the request is lost on the way,
// it is sent once more over a fresh route. Tessie also runs commands on GET, so
// target must be a read.
//
// An error is refusal.Gateway, or refusal.ReplyTooLarge past MaxBodyBytes
// or maxOpenKeys.
func (c *Client) Get(ctx context.Context, target string) (Response, error) {
	request, err := encodeRequest(http.MethodGet, target, nil)
	if err != nil {
		return Response{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	for retried := false; ; retried = true {
		t, err := c.pool.take(ctx, getIdleLimit)
		if err != nil {
			return Response{}, refusal.Gateway.Wrap(err)
		}
		response, err := c.send(ctx, t, request)
		if errors.Is(err, errTooLarge) {
			return Response{}, refusal.ReplyTooLarge.Wrap(err)
		}
		if !outcomeUnknown(err) || retried || ctx.Err() != nil {
			return response, refusal.Gateway.Wrap(err)
		}
	}
}

// Post sends body, which is JSON or empty, to target at most once. It readies a
// tunnel, then calls lastCheck once, just before writing the first byte. If
// lastCheck fails, nothing is written and its error is returned as it is.
//
// Any other error is refusal.Gateway if Tessie certainly did nothing, and
// refusal.Uncertain if it may have. Ending ctx abandons even a POST that has
// started, which makes it uncertain.
func (c *Client) Post(ctx context.Context, target string, body []byte, lastCheck func() error) (Response, error) {
	request, err := encodeRequest(http.MethodPost, target, body)
	if err != nil {
		return Response{}, err
	}
	t, err := c.pool.take(ctx, postIdleLimit)
	if err != nil {
		return Response{}, refusal.Gateway.Wrap(err)
	}
	if err := lastCheck(); err != nil {
		c.pool.put(t)
		return Response{}, err
	}
	// lastCheck takes time, and what is known to be hopeless need not be uncertain.
	if ctx.Err() != nil || !t.alive() {
		t.close()
		return Response{}, refusal.Gateway.Wrap(fail(HopConnect, fixRestart, "the tunnel ended before the request was written").because(ctx, nil))
	}
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	response, err := c.send(ctx, t, request)
	if outcomeUnknown(err) {
		return Response{}, refusal.Uncertain.Wrap(err)
	}
	return response, refusal.Gateway.Wrap(err)
}

// Walk forgets the route and the idle tunnels, and makes both anew. It sends
// Tessie nothing: a Get after it tries the remaining hops. It returns the
// address at which the proxy answered.
func (c *Client) Walk(ctx context.Context) (proxyAddr string, err error) {
	c.pool.reset()
	t, err := c.pool.take(ctx, 0)
	if err != nil {
		return "", refusal.Gateway.Wrap(err)
	}
	defer c.pool.put(t)
	return t.route.proxyAddr, nil
}

// Keyless reports whether the gateway hands our agent's route to a caller who
// has no key. If it does, any container that reaches it can go round us.
func (c *Client) Keyless(ctx context.Context) (bool, error) {
	api, err := parseSettings(c.pool.config)
	if err == nil {
		_, err = api.lookUp(ctx, "")
	}
	if hopOf(err) == HopKey {
		return false, nil
	}
	return err == nil, refusal.Gateway.Wrap(err)
}

// send writes request to t once, and then gives t back or closes it.
func (c *Client) send(ctx context.Context, t *tunnel, request []byte) (Response, error) {
	answer, err := t.exchange(ctx, request)
	if err == nil {
		err = answer.gatewayFailure()
	}
	if answer.reusable {
		c.pool.put(t)
	} else {
		t.close()
	}
	if err == nil {
		return answer.Response, nil
	}
	// A replaced token or a restarted gateway spoils every tunnel of the route.
	if outcomeUnknown(err) && ctx.Err() == nil && !errors.Is(err, errTooLarge) {
		c.pool.forget(t.route)
	}
	return Response{}, err
}

// outcomeUnknown reports whether Tessie may have acted on the request that failed.
func outcomeUnknown(err error) bool { return hopOf(err) == HopUpstream }

// encodeRequest returns the whole request, so that it leaves in one write.
func encodeRequest(method, target string, body []byte) ([]byte, error) {
	unescaped := func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }
	if !strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.ContainsFunc(target, unescaped) {
		return nil, refusal.InvalidRequest.Errorf("the target is not an escaped path and query")
	}
	head := method + " " + target + " HTTP/1.1\r\nHost: " + tessieHost + "\r\nUser-Agent: host-authority\r\nAccept: application/json\r\n"
	if len(body) > 0 {
		head += "Content-Type: application/json\r\n"
	}
	if method == http.MethodPost {
		head += "Content-Length: " + strconv.Itoa(len(body)) + "\r\n"
	}
	return append([]byte(head+"\r\n"), body...), nil
}
