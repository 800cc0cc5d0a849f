package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// Hop is one step on the way to a provider.
type Hop string

// The hops, in the order in which a request meets them. The direct route has no
// key, api, agent, route or rule, and it reads its credential first.
const (
	HopSettings   Hop = "settings"   // the route's settings
	HopKey        Hop = "key"        // reading the API key, and OneCLI accepting it
	HopAPI        Hop = "api"        // reaching OneCLI's API
	HopAgent      Hop = "agent"      // OneCLI knowing our agent
	HopRoute      Hop = "route"      // the proxy address, token and CA that it hands out
	HopProxy      Hop = "proxy"      // reaching the proxy
	HopConnect    Hop = "connect"    // the proxy opening a tunnel, or reaching the host without one
	HopTLS        Hop = "tls"        // the handshake inside the tunnel
	HopRule       Hop = "rule"       // the gateway's rules, limits and approvals
	HopCredential Hop = "credential" // adding the provider's key
	HopUpstream   Hop = "upstream"   // the provider answering; only a failure here can hide an effect
)

// Failure says where the way to a provider is broken.
type Failure struct {
	Hop Hop
	// Problem is in our own words: it quotes nothing that a peer sent.
	Problem string
	// Fix is a sentence or two for the owner.
	Fix string

	cause error
}

func (f *Failure) Error() string { return "hop " + string(f.Hop) + ": " + f.Detail() }

// Detail is the problem, with the kind of error behind it if there was one.
func (f *Failure) Detail() string {
	if f.cause == nil {
		return f.Problem
	}
	return f.Problem + ": " + f.cause.Error()
}

func (f *Failure) Unwrap() error { return f.cause }

func fail(hop Hop, fix, format string, args ...any) *Failure {
	return &Failure{Hop: hop, Problem: fmt.Sprintf(format, args...), Fix: fix}
}

func hopOf(err error) Hop {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure.Hop
	}
	return ""
}

var (
	errTooLarge    = errors.New("the answer is too large")
	errClosed      = errors.New("the connection was closed")
	errUnknownHost = errors.New("the host name does not resolve")
	errUntrusted   = errors.New("the certificate is not trusted")
	errProtocol    = errors.New("the peer does not speak the expected protocol")
)

// because adds the kind of err, but never its text: errors from net/http and
// crypto/tls quote URLs and the bytes that they could not parse.
func (f *Failure) because(ctx context.Context, err error) *Failure {
	var (
		errno   syscall.Errno
		network net.Error
	)
	switch {
	case ctx.Err() != nil:
		f.cause = ctx.Err()
	case err == nil:
	case errors.Is(err, errTooLarge):
		f.cause = errTooLarge
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		f.cause = errClosed
	case errors.As(err, new(*net.DNSError)):
		f.cause = errUnknownHost
	case errors.As(err, new(*tls.CertificateVerificationError)):
		f.cause = errUntrusted
	case errors.As(err, &errno):
		f.cause = errno
	case errors.As(err, &network) && network.Timeout():
		f.cause = context.DeadlineExceeded
	default:
		f.cause = errProtocol
	}
	return f
}
