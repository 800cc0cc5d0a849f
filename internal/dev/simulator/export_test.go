package simulator

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
)

// HTTPClient reaches the providers through the gateway with plain net/http.
func (s *Simulator) HTTPClient() *http.Client {
	return clientOf(proxyURL(s.token(), s.proxyAddr), read(s, &s.gatewayCA))
}

// PlainClient reaches them through the plain proxy.
func (s *Simulator) PlainClient() *http.Client {
	return clientOf(&url.URL{Scheme: "http", Host: s.plainAddr}, s.publicCA)
}

func clientOf(proxy *url.URL, ca *issuer) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.pem)
	return &http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{RootCAs: roots}}}
}
