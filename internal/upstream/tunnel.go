package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// openTimeout covers the dial, the CONNECT and the handshake together.
	openTimeout    = 10 * time.Second
	maxHeaderBytes = 64 << 10
	// ticketWait is long enough to read bytes that have already arrived.
	ticketWait = time.Millisecond
)

// tunnel is a TLS connection to Tessie through the proxy. One request uses it
// at a time, on the caller's goroutine.
type tunnel struct {
	route *route
	tcp   *net.TCPConn
	tls   *tls.Conn
	// budget lies between the connection and reader, to bound a header.
	budget io.LimitedReader
	reader *bufio.Reader
	// provenAt is when the gateway was last heard from on this tunnel.
	provenAt time.Time
}

func openTunnel(ctx context.Context, r *route) (*tunnel, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.proxyAddr)
	if err != nil {
		return nil, fail(HopProxy, fixProxy, "cannot reach OneCLI's proxy at %s", r.proxyAddr).because(ctx, err)
	}
	t := &tunnel{route: r, tcp: conn.(*net.TCPConn), tls: tls.Client(conn, r.tls)}
	if err := t.connect(ctx); err != nil {
		t.close()
		return nil, err
	}
	if err := t.tls.HandshakeContext(ctx); err != nil {
		t.close()
		const fix = "Check that this host's clock is right, and that the proxy belongs to the OneCLI at ONECLI_URL and shares its CA."
		return nil, fail(HopTLS, fix, "the TLS handshake for %s failed", tessieHost).because(ctx, err)
	}
	t.budget.R = t.tls
	t.reader.Reset(&t.budget)
	t.provenAt = time.Now()
	return t, nil
}

func (t *tunnel) connect(ctx context.Context) error {
	defer context.AfterFunc(ctx, t.close)()
	const authority = tessieHost + ":443"
	t.budget = io.LimitedReader{R: t.tcp, N: maxHeaderBytes}
	t.reader = bufio.NewReader(&t.budget)
	_, err := io.WriteString(t.tcp, "CONNECT "+authority+" HTTP/1.1\r\nHost: "+authority+"\r\nProxy-Authorization: "+string(t.route.authorization)+"\r\n\r\n")
	var response *http.Response
	if err == nil {
		response, err = http.ReadResponse(t.reader, nil) //nolint:bodyclose // what follows is the tunnel, and closing would drain it
	}
	switch {
	case err != nil:
		return fail(HopConnect, fixProxy, "the proxy at %s did not answer CONNECT", t.route.proxyAddr).because(ctx, err)
	case response.StatusCode == http.StatusOK:
		return nil
	case response.StatusCode == http.StatusProxyAuthRequired:
		return fail(HopConnect, "Check that the proxy belongs to the OneCLI at ONECLI_URL; ONECLI_PROXY_ADDR says where it is.", "the proxy at %s refused the agent's token", t.route.proxyAddr)
	case response.StatusCode == http.StatusBadGateway:
		return fail(HopConnect, fixRestart, "the proxy at %s could not look up the agent (status 502)", t.route.proxyAddr)
	}
	return fail(HopConnect, fixProxy, "%s answered CONNECT with status %d", t.route.proxyAddr, response.StatusCode)
}

// close sends no TLS alert, so that it never blocks.
func (t *tunnel) close() { _ = t.tcp.Close() }

// alive reports whether the peer has neither closed the idle tunnel nor sent
// anything that would be mistaken for the next answer.
func (t *tunnel) alive() bool {
	raw, err := t.tcp.SyscallConn()
	if err != nil {
		return false
	}
	var peeked error
	if raw.Control(func(fd uintptr) {
		_, _, peeked = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	}) != nil {
		return false
	}
	// Bytes in the socket may be only session tickets, which TLS consumes in a
	// read. With none there, a read past its deadline still shows what TLS and
	// the reader have buffered, and makes no system call.
	deadline := time.Unix(1, 0)
	if !errors.Is(peeked, unix.EAGAIN) {
		deadline = time.Now().Add(ticketWait)
	}
	t.budget.N = maxHeaderBytes
	_ = t.tcp.SetReadDeadline(deadline)
	_, err = t.reader.Peek(1)
	return errors.Is(err, os.ErrDeadlineExceeded) && t.tcp.SetReadDeadline(time.Time{}) == nil
}

// exchange writes request and reads its answer. After an error, any part of the
// request may have been delivered.
func (t *tunnel) exchange(ctx context.Context, request []byte) (answer, error) {
	stop := context.AfterFunc(ctx, t.close)
	sentAt := time.Now()
	_, err := t.tls.Write(request)
	var got answer
	if err == nil {
		got, err = t.readAnswer()
	}
	interrupted := !stop()
	if err != nil {
		return answer{}, fail(HopUpstream, fixUpstream, "no whole answer came from Tessie").because(ctx, err)
	}
	t.provenAt = time.Now()
	got.SentAt, got.reusable = sentAt, got.reusable && !interrupted
	return got, nil
}

func (t *tunnel) readAnswer() (answer, error) {
	t.budget.N = maxHeaderBytes
	for {
		// Closing a body drains it. It is read to its end, or the tunnel is closed.
		response, err := http.ReadResponse(t.reader, nil) //nolint:bodyclose // see above
		switch {
		case err != nil:
			return answer{}, err
		case response.StatusCode < 100, response.StatusCode > 599, response.StatusCode == http.StatusSwitchingProtocols:
			return answer{}, errGarbled
		case response.StatusCode < http.StatusOK:
			continue
		}
		t.budget.N = math.MaxInt64
		body, err := readBody(response, MaxBodyBytes)
		if err == nil && hasTooManyKeys(body) {
			err = errTooLarge
		}
		return answer{Response: Response{Status: response.StatusCode, Body: body}, header: response.Header, reusable: !response.Close}, err
	}
}

func readBody(response *http.Response, limit int64) ([]byte, error) {
	if response.ContentLength > limit {
		return nil, errTooLarge
	}
	if response.ContentLength >= 0 {
		body := make([]byte, response.ContentLength)
		_, err := io.ReadFull(response.Body, body)
		return body, err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, errTooLarge
	}
	return body, err
}
