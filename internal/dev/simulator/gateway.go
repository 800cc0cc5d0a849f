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

func proxyURL(token, addr string) *url.URL {
	return &url.URL{Scheme: "http", User: url.UserPassword("x", token), Host: addr}
}

// tokenOf is empty for an agent that has no route.
func (s *Simulator) tokenOf(agent string) string {
	if gmail := read(s, &s.gmail); agent == MailAgent && gmail != nil {
		return gmail.token
	}
	if agent == Agent {
		return s.token()
	}
	return ""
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
	token := s.tokenOf(request.Query.Get("agent"))
	switch {
	case !strings.HasPrefix(request.Path, "/api/") && request.Path != "/v1/container-config":
		return unknownURL
	case request.Header.Get("Authorization") != "Bearer "+s.apiKey && !read(s, &s.keyless):
		return text(http.StatusUnauthorized, apiError("Invalid API key or token.", "authentication_error"))
	case request.Path != "/v1/container-config" && request.Path != "/api/container-config":
		return s.serveAdmin(request.Path)
	case !request.Query.Has("agent"):
		return text(http.StatusNotFound, `{"error":"No agent specified.","code":"AGENT_REQUIRED"}`)
	case token == "":
		return text(http.StatusNotFound, `{"error":"No such agent in `+workspaceID+`.","code":"AGENT_NOT_FOUND"}`)
	}
	_, port, _ := net.SplitHostPort(s.proxyAddr)
	return text(http.StatusOK, fmt.Sprintf(
		`{"env":{"HTTPS_PROXY":%[1]q,"HTTP_PROXY":%[1]q,"https_proxy":%[1]q,"http_proxy":%[1]q,`+
			`"NODE_EXTRA_CA_CERTS":%[2]q},"caCertificate":%[3]q,"caCertificateContainerPath":%[2]q,"warnings":[%[4]q]}`,
		proxyURL(token, "host.docker.internal:"+port), "/tmp/onecli-gateway-ca.pem", read(s, &s.gatewayCA).pem, Marker))
}

func (s *Simulator) serveGateway(w http.ResponseWriter, r *http.Request) {
	provider := s.connect(w, r)
	if provider == nil {
		return
	}
	isFrom := func(agent string) bool {
		token := s.tokenOf(agent)
		basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("x:"+token))
		return token != "" && r.Header.Get("Proxy-Authorization") == basic
	}
	if !isFrom(Agent) && !isFrom(MailAgent) {
		challenge := http.Header{"Proxy-Authenticate": {`Basic realm="OneCLI Gateway"`}}
		reply{status: http.StatusProxyAuthRequired, header: challenge}.finish(w, nil)
		return
	}
	s.serveTunnel(w, r, provider, read(s, &s.gatewayCA), func() (http.Header, *Fault) {
		switch {
		case !isFrom(Agent) && !isFrom(MailAgent):
			return nil, ResolutionFailed(false)
		case read(s, &s.noGrant), isFrom(MailAgent) != (r.URL.Hostname() == gmailHost):
			return nil, GatewayAnswer(http.StatusUnauthorized, "access_restricted")
		}
		return provider.gatewayAdds, nil
	})
}
