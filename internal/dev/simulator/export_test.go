package simulator

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
)

// HTTPClient reaches https://api.tessie.com through the gateway with plain net/http.
func (s *Simulator) HTTPClient() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read(s, &s.certificates).caPEM)
	return &http.Client{Transport: &http.Transport{
		Proxy:           http.ProxyURL(s.proxyURL(s.proxyAddr)),
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
}
