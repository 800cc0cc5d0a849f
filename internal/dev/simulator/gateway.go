package simulator

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
)

func (s *Simulator) token() string {
	tokens := read(s, &s.tokens)
	return tokens[len(tokens)-1]
}

func (s *Simulator) proxyURL(addr string) *url.URL {
	return &url.URL{Scheme: "http", User: url.UserPassword("x", s.token()), Host: addr}
}

func (s *Simulator) serveAPI(w http.ResponseWriter, r *http.Request) {
	request := capture(r)
	s.locked(func() { s.lookups++ })
	fault := read(s, &s.onLookup).call(request)
	s.lookUp(request).finish(w, fault)
}

// apiError is the body of an error that OneCLI's API gives no code.
func apiError(message, kind string) string {
	return fmt.Sprintf(`{"error":{"message":%q,"type":%q}}`, message, kind)
}

var unknownURL = text(http.StatusNotFound, apiError("Unrecognized request URL.", "invalid_request_error"))

func (s *Simulator) lookUp(request Request) reply {
	switch {
	case !strings.HasPrefix(request.Path, "/api/") && request.Path != "/v1/container-config":
		return unknownURL
	case request.Header.Get("Authorization") != "Bearer "+s.apiKey && !read(s, &s.keyless):
		return text(http.StatusUnauthorized, apiError("Invalid API key or token.", "authentication_error"))
	case request.Path != "/v1/container-config" && request.Path != "/api/container-config":
		return s.serveAdmin(request.Path)
	case !request.Query.Has("agent"):
		return text(http.StatusNotFound, `{"error":"No agent specified.","code":"AGENT_REQUIRED"}`)
	case request.Query.Get("agent") != Agent:
		return text(http.StatusNotFound, `{"error":"No such agent in `+workspaceID+`.","code":"AGENT_NOT_FOUND"}`)
	}
	_, port, _ := net.SplitHostPort(s.proxyAddr)
	return text(http.StatusOK, fmt.Sprintf(
		`{"env":{"HTTPS_PROXY":%[1]q,"HTTP_PROXY":%[1]q,"https_proxy":%[1]q,"http_proxy":%[1]q,`+
			`"NODE_EXTRA_CA_CERTS":%[2]q},"caCertificate":%[3]q,"caCertificateContainerPath":%[2]q,"warnings":[%[4]q]}`,
		s.proxyURL("host.docker.internal:"+port), "/tmp/onecli-gateway-ca.pem", read(s, &s.gatewayCA).pem, Marker))
}

func (s *Simulator) serveGateway(w http.ResponseWriter, r *http.Request) {
	provider := s.connect(w, r)
	if provider == nil {
		return
	}
	token := s.token()
	if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("x:"+token)) {
		challenge := http.Header{"Proxy-Authenticate": {`Basic realm="OneCLI Gateway"`}}
		reply{status: http.StatusProxyAuthRequired, header: challenge}.finish(w, nil)
		return
	}
	s.serveTunnel(w, r, provider, read(s, &s.gatewayCA), func() (http.Header, *Fault) {
		switch {
		case token != s.token():
			return nil, ResolutionFailed(false)
		case read(s, &s.noGrant):
			return nil, GatewayAnswer(http.StatusUnauthorized, "access_restricted")
		}
		return provider.gatewayAdds, nil
	})
}
