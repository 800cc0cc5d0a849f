package upstream

import (
	"context"
	"crypto/x509"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/host-authority/host-authority/internal/core/settings"
)

const (
	fixHTTPSProxy = "Start the proxy that HTTPS_PROXY names, or correct or unset that setting."
	fixNetwork    = "Check that this host can reach {host}. If it needs a proxy, set HTTPS_PROXY."
	fixRoots      = "Check that this host's clock is right and that it has the system's CA certificates. " +
		"If a proxy inspects traffic, set SSL_CERT_FILE to a PEM file with its CA."
)

// direct is the way to a host with no gateway: the authority adds the credential itself.
type direct struct {
	host   string
	config settings.Direct
}

// findRoute reads SSL_CERT_FILE afresh, so that a replaced file needs no restart.
func (d direct) findRoute(context.Context) (*route, error) {
	proxy, err := d.proxy()
	if err != nil {
		return nil, err
	}
	roots, err := d.roots()
	if err != nil {
		return nil, err
	}
	fix := fixes{reach: fixHTTPSProxy, connect: fixHTTPSProxy, tls: fixRoots}
	if proxy == nil {
		fix.reach = forHost(fixNetwork, d.host)
	}
	return newRoute(d.host, proxy, roots, fix), nil
}

// proxy is nil if there is none for the host. net/http would go round a proxy
// whose URL it cannot parse, and the owner may count on that proxy.
func (d direct) proxy() (*url.URL, error) {
	target := &url.URL{Scheme: "https", Host: d.host}
	config := httpproxy.Config{HTTPSProxy: string(d.config.Proxy)}
	named, _ := config.ProxyFunc()(target)
	// check: password-is-not-proxy-address
	usable := named != nil && slices.Contains([]string{"http", "https", "socks5", "socks5h"}, named.Scheme) &&
		named.Hostname() != "" && !strings.HasSuffix(named.Host, ":") && strings.Trim(named.Path, "/") == "" &&
		!strings.ContainsAny(config.HTTPSProxy, "?#") // in a password, either would make its start the address
	if config.HTTPSProxy != "" && !usable { // check: bad-proxy-is-not-bypassed
		const fix = "Set HTTPS_PROXY to a URL such as http://proxy.example:3128, " +
			"with any password percent-encoded, or unset it."
		return nil, fail(HopSettings, fix, "HTTPS_PROXY is not an http, https or socks5 URL")
	}
	config.NoProxy = d.config.NoProxy
	return config.ProxyFunc()(target)
}

// roots is the system's, with those in SSL_CERT_FILE. Go would find that file by
// itself only in the environment, and would pass over one that is missing.
func (d direct) roots() (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if d.config.CertFile == "" {
		return roots, nil
	}
	const fix = "Set SSL_CERT_FILE to a file of PEM certificates, or unset it."
	saved, err := os.ReadFile(d.config.CertFile)
	if err != nil {
		return nil, fail(HopSettings, fix, "cannot read SSL_CERT_FILE: %v", err)
	}
	if !roots.AppendCertsFromPEM(saved) {
		return nil, fail(HopSettings, fix, "the file named by SSL_CERT_FILE holds no certificate")
	}
	return roots, nil
}

func (d direct) abandoned() *Failure {
	return fail(HopConnect, d.fixLost(), "no connection to %s was made", d.host)
}

func (d direct) fixLost() string { return forHost(fixNetwork, d.host) }

// refusal is always nil: TLS ends at the provider, so every answer is its own.
func (direct) refusal(Response, http.Header) error { return nil }
