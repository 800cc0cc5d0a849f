// Package upstream sends HTTPS requests to a provider by one of two routes:
// through a OneCLI gateway, which adds the provider's key on the way, or
// directly, with a stored secret. Neither falls back to the other. It follows no
// redirect and writes a POST at most once.
//
// Requests go over an http.ClientConn, because http.Transport may resend by
// itself and offers no moment between having a connection and writing to it.
//
// Every error is a refusal whose text holds no secret, query or body.
package upstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	// MaxBodyBytes bounds the answer to a GET.
	MaxBodyBytes = 16 << 20
	// MaxPostAnswerBytes bounds the answer to a POST. It is small enough for a
	// strict JSON decoder, which can use ten times the size of its input.
	MaxPostAnswerBytes = 1 << 20
	// maxHeaderBytes bounds the headers of any answer. More fails a GET, and leaves a POST uncertain.
	maxHeaderBytes = 64 << 10

	// Nothing else on the way sets a timeout, so these apply even under a longer context.
	// A read's two GETs end before its client's 75 s do, and a POST outlasts the
	// 90 s after which Tessie stops waking a car.
	getTimeout  = 35 * time.Second
	postTimeout = 120 * time.Second

	// A connection can die unseen: its peer vanishes, or its token is replaced.
	// A GET finds that out and tries again. A POST cannot, so it reuses only a
	// connection that has just answered.
	getMaxIdle  = 90 * time.Second
	postMaxIdle = time.Second
)

// When a peer sends bytes that nobody asked for, net/http quotes them to the
// standard logger. They may hold a secret or a location, and nothing else in
// the product uses that logger.
func init() { log.SetOutput(io.Discard) }

// Response is the provider's own answer, whatever its status.
type Response struct {
	Status int
	Body   []byte
	// SentAt is taken just before the request's first byte is written.
	SentAt time.Time
}

// Client reaches one host and no other. It is safe for concurrent use.
type Client struct {
	provider Provider
	pool     pool
	// wasRefused is set from a 401 until the credential is next asked for.
	wasRefused atomic.Bool
}

// New returns a client on the route that the owner chose. It does no I/O.
// Settings that are missing or wrong make each call refuse.
func New(provider Provider, config *settings.Settings) *Client {
	if config.Route == settings.RouteDirect { // check: route-is-the-owners-choice
		return NewDirect(provider, config.Direct)
	}
	provider.Credential = nil // check: gateway-gets-no-stored-secret
	return &Client{provider: provider, pool: pool{router: oneCLI{host: provider.Host, config: config.OneCLI}}}
}

// NewDirect is New for a provider that is on the direct route whatever the owner chose.
func NewDirect(provider Provider, config settings.Direct) *Client {
	return &Client{provider: provider, pool: pool{router: direct{host: provider.Host, config: config}}}
}

// Close drops the idle connections. A request under way runs to its end.
func (c *Client) Close() { c.pool.close() }

// Get reads target, which is "/path?query". If the request is lost on the way,
// it is sent once more over a fresh route. Tessie also runs commands on GET, so
// target must be a read.
//
// An error is refusal.Gateway, or refusal.ReplyTooLarge past MaxBodyBytes.
func (c *Client) Get(ctx context.Context, target string) (Response, error) {
	return c.read(ctx, http.MethodGet, target, nil)
}

// Query is Get for a read that the provider takes as a POST with a body. It too
// may be sent twice, so it must have no effect.
func (c *Client) Query(ctx context.Context, target string, body []byte) (Response, error) {
	return c.read(ctx, http.MethodPost, target, body)
}

func (c *Client) read(ctx context.Context, method, target string, body []byte) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, getTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		request, err := c.newRequest(ctx, method, target, body)
		if err != nil {
			return Response{}, err
		}
		conn, err := c.pool.take(ctx, getMaxIdle)
		if err != nil {
			return Response{}, refusal.Gateway.Wrap(err)
		}
		response, err := c.send(ctx, conn, request, MaxBodyBytes)
		if errors.Is(err, errTooLarge) {
			return Response{}, refusal.ReplyTooLarge.Wrap(err)
		}
		if hopOf(err) != HopUpstream || attempt == 2 || ctx.Err() != nil {
			return response, refusal.Gateway.Wrap(err)
		}
	}
}

// Post sends body, which is JSON or empty, to target at most once. It readies a
// connection, then calls lastCheck once, just before writing the first byte. If
// lastCheck fails, nothing is written and its error is returned as it is.
//
// Any other error is refusal.Gateway if the provider certainly did nothing, and
// refusal.Uncertain if it may have acted. Ending ctx abandons even a POST that
// has started, which makes it uncertain.
func (c *Client) Post(ctx context.Context, target string, body []byte, lastCheck func() error) (Response, error) {
	request, err := c.newRequest(ctx, http.MethodPost, target, body)
	if err != nil {
		return Response{}, err
	}
	conn, err := c.pool.take(ctx, postMaxIdle)
	if err != nil {
		return Response{}, refusal.Gateway.Wrap(err)
	}
	if err := lastCheck(); err != nil { // check: last-check-before-post
		c.pool.put(conn)
		return Response{}, err
	}
	// Every failure inside send counts as uncertain, so look first for any that
	// came about during lastCheck.
	if ctx.Err() != nil || conn.Err() != nil { // check: no-post-on-dead-tunnel
		_ = conn.Close()
		failure := fail(HopConnect, c.pool.router.fixLost(), "the connection ended before the request was written")
		return Response{}, refusal.Gateway.Wrap(failure.because(ctx, nil))
	}
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	response, err := c.send(ctx, conn, request, MaxPostAnswerBytes) // check: post-sent-once
	if hopOf(err) == HopUpstream {                                  // check: lost-post-is-uncertain
		return Response{}, refusal.Uncertain.Wrap(err)
	}
	return response, refusal.Gateway.Wrap(err)
}

// Walk looks the route up afresh, connects, and returns the address of the proxy,
// if there is one. It sends the provider nothing: a Get after it tries the remaining hops.
func (c *Client) Walk(ctx context.Context) (proxyAddr string, err error) {
	conn, err := c.pool.dialFreshRoute(ctx)
	if err != nil {
		return "", refusal.Gateway.Wrap(err)
	}
	c.pool.put(conn)
	return conn.route.proxyAddr, nil
}

// newRequest's error is a refusal. It asks for the credential each time, so a
// new secret needs no restart.
func (c *Client) newRequest(ctx context.Context, method, target string, body []byte) (*http.Request, error) {
	isPath := strings.HasPrefix(target, "/") && !strings.HasPrefix(target, "//")
	//nolint:gosec // the host is fixed, and a target that is not a path is refused
	request, err := http.NewRequest(method, "https://"+c.provider.Host+target, bytes.NewReader(body))
	if err != nil || !isPath || !isPrintable(target) || strings.Contains(target, "#") {
		return nil, refusal.InvalidRequest.Errorf("the target is not an escaped path and query")
	}
	request.Header = http.Header{"User-Agent": {"host-authority"}, "Accept": {"application/json"}}
	if len(body) > 0 {
		request.Header.Set("Content-Type", "application/json")
	}
	maps.Copy(request.Header, c.provider.Header)
	if c.provider.Credential != nil {
		header, value, err := c.provider.Credential(ctx, c.wasRefused.Swap(false))
		if err != nil {
			return nil, refusal.Gateway.Wrap(err)
		}
		request.Header.Set(header, string(value))
	}
	return request, nil
}

// isPrintable reports whether text is all visible ASCII, with no space.
func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// send writes request once, and gives conn back to the pool. After a failure at
// HopUpstream, the provider may have acted.
func (c *Client) send(ctx context.Context, conn *conn, request *http.Request, maxBytes int64) (Response, error) {
	defer c.pool.put(conn)
	sentAt := time.Now()
	response, header, err := roundTrip(conn, request.WithContext(ctx), maxBytes)
	conn.lastHeard = time.Now()
	if err != nil {
		_ = conn.Close()
		lost := fail(HopUpstream, c.pool.router.fixLost(), "no whole answer came from %s", c.provider.Host)
		err = lost.because(ctx, err)
	} else {
		err = c.pool.router.refusal(response, header)
	}
	if err == nil {
		if response.Status == http.StatusUnauthorized {
			c.wasRefused.Store(true)
		}
		response.SentAt = sentAt
		return response, nil
	}
	// A replaced token or a restarted gateway spoils every connection of the route.
	if hopOf(err) == HopUpstream && ctx.Err() == nil && !errors.Is(err, errTooLarge) {
		c.pool.forget(conn.route)
	}
	return Response{}, err
}

// newTransport ignores the environment's proxy variables, and speaks only
// uncompressed HTTP/1.1.
func newTransport() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{Protocols: &protocols, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes}
}

// roundTrip reads a whole answer. Unlike an http.Client, it follows no redirect.
func roundTrip(via http.RoundTripper, request *http.Request, maxBytes int64) (Response, http.Header, error) {
	answer, err := via.RoundTrip(request) // check: no-redirect
	if err != nil {
		return Response{}, nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode < 200 || answer.StatusCode > 599 {
		return Response{}, nil, errProtocol
	}
	if answer.ContentLength > maxBytes {
		return Response{}, nil, errTooLarge
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, maxBytes+1))
	if int64(len(body)) > maxBytes {
		return Response{}, nil, errTooLarge
	}
	return Response{Status: answer.StatusCode, Body: body}, answer.Header, err
}
