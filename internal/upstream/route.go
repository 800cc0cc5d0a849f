package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
)

// router is what differs between the OneCLI route and the direct one.
type router interface {
	// findRoute returns a route or a *Failure.
	findRoute(context.Context) (*route, error)
	// abandoned is the failure of a caller who left during findRoute.
	abandoned() *Failure
	// fixLost is the fix for an answer that did not come.
	fixLost() string
	// refusal is nil if the response is the provider's own.
	refusal(Response, http.Header) error
}

// route is one way to the client's host, as last found.
type route struct {
	// proxyAddr is empty if there is no proxy.
	proxyAddr string
	// dial returns a connection that is ready for a request, or a *Failure.
	dial func(context.Context) (*http.ClientConn, error)
}

// fixes is what to tell the owner when each step of a dial fails.
type fixes struct{ reach, connect, tls string }

// newRoute connects to host, through proxy unless that is nil, and trusts only roots.
func newRoute(host string, proxy *url.URL, roots *x509.CertPool, fix fixes) *route {
	r := &route{}
	if proxy != nil {
		r.proxyAddr = proxy.Host
	}
	transport := newTransport()
	transport.Proxy = http.ProxyURL(proxy)
	transport.ProxyConnectHeader = http.Header{"User-Agent": nil} // omits Go's default
	transport.OnProxyConnectResponse = fix.checkConnect
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12} // check: only-gateway-ca
	transport.TLSClientConfig.NextProtos = []string{"http/1.1"}

	r.dial = func(ctx context.Context) (*http.ClientConn, error) {
		var failedTLS bool
		trace := &httptrace.ClientTrace{
			TLSHandshakeDone: func(_ tls.ConnectionState, err error) { failedTLS = err != nil },
		}
		conn, err := transport.NewClientConn(httptrace.WithClientTrace(ctx, trace), "https", host+":443")
		network, _ := errors.AsType[*net.OpError](err)
		switch {
		case err == nil, hopOf(err) != "":
			return conn, err
		case failedTLS:
			return nil, fail(HopTLS, fix.tls, "the TLS handshake for %s failed", host).because(ctx, err)
		case proxy == nil:
			return nil, fail(HopConnect, fix.reach, "cannot reach %s", host).because(ctx, err)
		case network != nil && network.Op == "proxyconnect":
			return nil, fail(HopProxy, fix.reach, "cannot reach the proxy at %s", proxy.Host).because(ctx, err)
		}
		return nil, fail(HopConnect, fix.reach, "the proxy at %s did not answer CONNECT", proxy.Host).because(ctx, err)
	}
	return r
}

func (fix fixes) checkConnect(_ context.Context, proxy *url.URL, _ *http.Request, answer *http.Response) error {
	switch answer.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return fail(HopConnect, fix.connect, "the proxy at %s refused our token or password", proxy.Host)
	case http.StatusBadGateway:
		return fail(HopConnect, fix.connect, "the proxy at %s could not open a tunnel (status 502)", proxy.Host)
	}
	return fail(HopConnect, fix.reach, "%s answered CONNECT with status %d", proxy.Host, answer.StatusCode)
}
