package upstream

import (
	"context"
	"crypto/tls"
	"net/http"

	"github.com/host-authority/host-authority/internal/core/settings"
)

// DirectTransport reaches host by the direct route, for a library that takes an
// http.Client. It speaks HTTP/1, over which net/http repeats a POST only if none
// of it was written. An error is a *Failure.
func DirectTransport(host string, config settings.Direct) (*http.Transport, error) {
	way := direct{host: host, config: config}
	proxy, err := way.proxy()
	if err != nil {
		return nil, err
	}
	roots, err := way.roots()
	if err != nil {
		return nil, err
	}
	transport := newTransport()
	transport.Proxy, transport.TLSHandshakeTimeout = http.ProxyURL(proxy), dialTimeout
	transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return transport, nil
}

// Cause is the kind of such a library's error, in words that quote no URL and nothing that a peer sent.
func Cause(ctx context.Context, err error) error { return new(Failure).because(ctx, err).cause }
