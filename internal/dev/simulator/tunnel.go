package simulator

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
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
	_, _ = fmt.Fprintf(w, "Content-Length: %d\r\n", len(r.body))
	if r.header.Get("Content-Type") == "" {
		_, _ = w.WriteString("Content-Type: application/json\r\n")
	}
	_ = r.header.Write(w)
	_, _ = w.WriteString("\r\n")
	_, _ = w.Write(r.body)
	return w.Flush() == nil
}

// finish answers a request to one of the plain listeners, and hangs up.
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

// servePlainProxy is an HTTPS proxy that adds nothing to a request. Like the
// gateway, it dials nobody: a host that is not simulated gets 502.
func (s *Simulator) servePlainProxy(w http.ResponseWriter, r *http.Request) {
	if provider := s.connect(w, r); provider != nil {
		s.serveTunnel(w, r, provider, s.publicCA, func() (http.Header, *Fault) { return nil, nil })
	}
}

// connect returns the provider that a CONNECT names, or answers it and returns nil.
func (s *Simulator) connect(w http.ResponseWriter, r *http.Request) (provider *Provider) {
	if r.Method != http.MethodConnect {
		w.WriteHeader(http.StatusBadRequest)
		return nil
	}
	fault := read(s, &s.onConnect).call(Request{Method: r.Method, Path: r.Host, Header: r.Header})
	s.locked(func() { provider = s.providers[r.Host] })
	if fault != nil || provider == nil {
		text(http.StatusBadGateway, gatewayBody("bad_gateway", "")).finish(w, fault)
		return nil
	}
	return provider
}

// proxyStep is a proxy's part in one request: the headers that it adds, or what
// it answers in the provider's place.
type proxyStep func() (added http.Header, refusal *Fault)

// serveTunnel accepts a CONNECT, and serves the requests inside it until either end closes.
func (s *Simulator) serveTunnel(w http.ResponseWriter, r *http.Request, to *Provider, ca *issuer, step proxyStep) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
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
	inside := tls.Server(conn, ca.serverConfig(r.URL.Hostname()))
	reader := bufio.NewReader(inside)
	writer := bufio.NewWriterSize(inside, tlsRecordBytes)
	for serveRequest(reader, writer, to, step) {
	}
}

// serveRequest reports whether the connection stays open.
func serveRequest(reader *bufio.Reader, writer *bufio.Writer, provider *Provider, step proxyStep) bool {
	r, err := http.ReadRequest(reader)
	if err != nil {
		return false
	}
	request := capture(r)
	provider.record(request)
	// No client sends again before its answer, so until then Peek returns only if the client has left.
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = reader.Peek(1)
	}()
	var answer reply
	added, fault := step()
	if fault == nil {
		answer, fault = provider.answer(ctx, r, request, added)
	}
	if !answer.write(writer, fault) {
		return false
	}
	<-ctx.Done()
	return true
}
