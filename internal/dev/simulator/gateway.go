package simulator

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

const (
	maxRequestBody = 1 << 20
	// tlsRecordBytes lets a header and a usual body leave in one write.
	tlsRecordBytes = 16 << 10
)

// reply is one HTTP answer. Its body may be shared, so nothing changes it.
type reply struct {
	status int
	header http.Header
	body   []byte
}

func text(status int, body string) reply { return reply{status: status, body: []byte(body)} }

// write sends the answer, or the fault's in its place, and reports whether the
// connection stays open.
func (r reply) write(w *bufio.Writer, fault *Fault) bool {
	if fault != nil && fault.Drop {
		_, _ = w.WriteString(fault.Raw)
		_ = w.Flush()
		return false
	}
	if fault != nil {
		r = reply{status: cmp.Or(fault.Status, http.StatusOK), header: fault.Header, body: []byte(fault.Body)}
	}
	// A bufio.Writer keeps its first error for Flush.
	_, _ = fmt.Fprintf(w, "HTTP/1.1 %d %s\r\n", r.status, http.StatusText(r.status))
	_, _ = fmt.Fprintf(w, "Content-Type: application/json\r\nContent-Length: %d\r\n", len(r.body))
	_ = r.header.Write(w)
	_, _ = w.WriteString("\r\n")
	_, _ = w.Write(r.body)
	return w.Flush() == nil
}

// finish answers a request to one of the two plain listeners, and hangs up.
func (r reply) finish(w http.ResponseWriter, fault *Fault) {
	if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		r.write(buffered.Writer, fault)
		_ = conn.Close()
	}
}

func capture(r *http.Request) Request {
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxRequestBody)) // a torn body is served as it came
	return Request{Method: r.Method, Path: r.URL.Path, Query: r.URL.Query(), Header: r.Header, Body: string(body)}
}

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

func (s *Simulator) lookUp(request Request) reply {
	switch {
	case request.Path != "/v1/container-config" && request.Path != "/api/container-config":
		return text(http.StatusNotFound, apiError("Unrecognized request URL.", "invalid_request_error"))
	case request.Header.Get("Authorization") != "Bearer "+s.apiKey && !read(s, &s.keyless):
		return text(http.StatusUnauthorized, apiError("Invalid API key or token.", "authentication_error"))
	case !request.Query.Has("agent"):
		return text(http.StatusNotFound, `{"error":"No agent specified.","code":"AGENT_REQUIRED"}`)
	case request.Query.Get("agent") != Agent:
		return text(http.StatusNotFound, `{"error":"No such agent in `+workspaceID+`.","code":"AGENT_NOT_FOUND"}`)
	}
	_, port, _ := net.SplitHostPort(s.proxyAddr)
	return text(http.StatusOK, fmt.Sprintf(
		`{"env":{"HTTPS_PROXY":%[1]q,"HTTP_PROXY":%[1]q,"https_proxy":%[1]q,"http_proxy":%[1]q,`+
			`"NODE_EXTRA_CA_CERTS":%[2]q},"caCertificate":%[3]q,"caCertificateContainerPath":%[2]q,"warnings":[%[4]q]}`,
		s.proxyURL("host.docker.internal:"+port), "/tmp/onecli-gateway-ca.pem", read(s, &s.certificates).caPEM, Marker))
}

func (s *Simulator) serveProxy(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	fault := read(s, &s.onConnect).call(Request{Method: r.Method, Path: r.Host, Header: r.Header})
	token := s.token()
	switch {
	case fault != nil:
		reply{}.finish(w, fault)
	case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("x:"+token)):
		challenge := http.Header{"Proxy-Authenticate": {`Basic realm="OneCLI Gateway"`}}
		reply{status: http.StatusProxyAuthRequired, header: challenge}.finish(w, nil)
	case r.Host != tessieHost+":443":
		text(http.StatusBadGateway, gatewayBody("bad_gateway", "")).finish(w, nil)
	default:
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			s.serveTunnel(conn, token)
		}
	}
}

func (s *Simulator) serveTunnel(conn net.Conn, token string) {
	defer conn.Close()
	var accepted bool
	s.locked(func() {
		accepted = s.open != nil
		if accepted {
			s.open[conn] = struct{}{}
			s.tunnels++
		}
	})
	if !accepted {
		return
	}
	defer s.locked(func() { delete(s.open, conn) })
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err != nil {
		return
	}
	inside := tls.Server(conn, read(s, &s.certificates).server)
	reader := bufio.NewReader(inside)
	writer := bufio.NewWriterSize(inside, tlsRecordBytes)
	for {
		r, err := http.ReadRequest(reader)
		if err != nil {
			return
		}
		answer, fault := s.forward(capture(r), token)
		if !answer.write(writer, fault) {
			return
		}
	}
}

// forward is the gateway's part in one request: it checks the tunnel's token,
// adds the Tessie key if the agent is granted it, and asks Tessie.
func (s *Simulator) forward(request Request, token string) (answer reply, fault *Fault) {
	s.locked(func() { s.record(request) })
	if token != s.token() {
		return reply{}, ResolutionFailed(false)
	}
	if read(s, &s.noGrant) {
		return reply{}, GatewayAnswer(http.StatusUnauthorized, "access_restricted")
	}
	fault = read(s, &s.onRequest).call(request)
	if fault == nil || fault.Act {
		s.locked(func() { answer = s.account.serve(request, s.tessieKey) })
	}
	return answer, fault
}
