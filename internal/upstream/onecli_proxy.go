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

const (
	fixProxy = "Start OneCLI's gateway. If its proxy is not on the API's host, or is published on another port, " +
		"set ONECLI_PROXY_ADDR to its host:port."
	fixToken = "Check that the proxy belongs to the OneCLI at ONECLI_URL; ONECLI_PROXY_ADDR says where it is."
	fixTLS   = "Check that this host's clock is right, " +
		"and that the proxy belongs to the OneCLI at ONECLI_URL and shares its CA."
	fixRestart = "Check that OneCLI's gateway is running, and read its log."
)

// oneCLIRoute tunnels to host through proxy, whose URL holds the agent's token.
// It trusts the gateway's CA and no other, so a tunnel that the gateway does not
// inspect is never used.
func oneCLIRoute(host string, proxy *url.URL, ca *x509.CertPool) *route {
	transport := newTransport()
	transport.Proxy = http.ProxyURL(proxy)
	transport.ProxyConnectHeader = http.Header{"User-Agent": nil} // omits Go's default
	transport.OnProxyConnectResponse = checkConnect
	// check: only-gateway-ca
	transport.TLSClientConfig = &tls.Config{RootCAs: ca, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12}

	dial := func(ctx context.Context) (*http.ClientConn, error) {
		var reachedTLS bool
		trace := &httptrace.ClientTrace{TLSHandshakeDone: func(tls.ConnectionState, error) { reachedTLS = true }}
		conn, err := transport.NewClientConn(httptrace.WithClientTrace(ctx, trace), "https", host+":443")
		network, _ := errors.AsType[*net.OpError](err)
		switch {
		case err == nil, hopOf(err) == HopConnect:
			return conn, err
		case reachedTLS:
			return nil, fail(HopTLS, fixTLS, "the TLS handshake for %s failed", host).because(ctx, err)
		case network != nil && network.Op == "proxyconnect":
			return nil, fail(HopProxy, fixProxy, "cannot reach OneCLI's proxy at %s", proxy.Host).because(ctx, err)
		}
		return nil, fail(HopConnect, fixProxy, "the proxy at %s did not answer CONNECT", proxy.Host).because(ctx, err)
	}
	return &route{proxyAddr: proxy.Host, dial: dial}
}

func checkConnect(_ context.Context, proxy *url.URL, _ *http.Request, answer *http.Response) error {
	switch answer.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusProxyAuthRequired:
		return fail(HopConnect, fixToken, "the proxy at %s refused the agent's token", proxy.Host)
	case http.StatusBadGateway:
		return fail(HopConnect, fixRestart, "the proxy at %s could not look up the agent (status 502)", proxy.Host)
	}
	return fail(HopConnect, fixProxy, "%s answered CONNECT with status %d", proxy.Host, answer.StatusCode)
}
