package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
)

// wording is what a socket's callers are told of a refusal.
type wording func(err error) string

func forAgent(err error) string { return refusal.CodeOf(err).Message() } // check: fixed-messages-for-agents
func forOwner(err error) string { return strings.ToValidUTF8(err.Error(), "\uFFFD") }

// middleware is the chain around every call, outermost first.
func (a *Authority) middleware(calls *calls, observe observer, word wording) []grpc.ServerOption {
	logger := a.core.Logger
	answer := answerer{logger: logger, observe: observe, word: word}
	panics := recovery.WithRecoveryHandler(func(cause any) error {
		return fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	})
	unary := []grpc.UnaryServerInterceptor{
		calls.unary, answer.unary, recovery.UnaryServerInterceptor(panics), a.refuseBadEnvelope,
	}
	stream := []grpc.StreamServerInterceptor{calls.stream, answer.stream, recovery.StreamServerInterceptor(panics)}

	// The event log has every decision, so a line for each call is for debugging.
	if logger.Enabled(context.Background(), slog.LevelDebug) {
		lines := logging.LoggerFunc(func(ctx context.Context, _ logging.Level, message string, fields ...any) {
			logger.DebugContext(ctx, message, fields...)
		})
		finished := logging.WithLogOnEvents(logging.FinishCall)
		unary = append([]grpc.UnaryServerInterceptor{logging.UnaryServerInterceptor(lines, finished)}, unary...)
		stream = append([]grpc.StreamServerInterceptor{logging.StreamServerInterceptor(lines, finished)}, stream...)
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary...), grpc.ChainStreamInterceptor(stream...)}
}

func (a *Authority) refuseBadEnvelope(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (any, error) {
	if _, fromAgent := info.Server.(agentService); fromAgent {
		if err := checkEnvelope(request); err != nil {
			event := audit.Event{Kind: audit.KindRequest, Action: path.Base(info.FullMethod)}
			return nil, a.core.Log.Refuse(event, refusal.InvalidRequest.Wrap(err))
		}
	}
	return next(ctx, request)
}

// checkEnvelope checks the fields that an agent's calls share. What a call asks
// for is checked by the power that it asks.
func checkEnvelope(request any) error {
	if named, ok := request.(interface{ GetGroup() string }); ok && named.GetGroup() == "" {
		return errors.New("the call names no group")
	}
	if dated, ok := request.(envelope); ok && dated.GetWrittenAt() != nil {
		return dated.GetWrittenAt().CheckValid()
	}
	return nil
}

var errStopping = status.Error(codes.Unavailable, "the authority is stopping")

// calls ends the context of every call at a shutdown, so that what only waits
// gives up, and lets the shutdown wait for what must finish.
type calls struct {
	stopping context.Context
	underWay sync.RWMutex
}

func (c *calls) untilStopping(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(c.stopping, cancel)
	return ctx, func() {
		forget()
		cancel()
	}
}

func (c *calls) unary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if c.stopping.Err() != nil || !c.underWay.TryRLock() {
		return nil, errStopping
	}
	defer c.underWay.RUnlock()
	ctx, done := c.untilStopping(ctx)
	defer done()
	return next(ctx, request)
}

func (c *calls) stream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
	ctx, done := c.untilStopping(stream.Context())
	defer done()
	return next(service, &middleware.WrappedServerStream{ServerStream: stream, WrappedContext: ctx})
}

func (c *calls) wait() {
	c.underWay.Lock()
	defer c.underWay.Unlock()
}

// answerer is the one place where an error becomes a status.
type answerer struct {
	logger  *slog.Logger
	observe observer
	word    wording
}

func (a answerer) unary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler,
) (any, error) {
	start := time.Now()
	response, err := next(ctx, request)
	verdict, err := a.status(info.FullMethod, err)
	if a.observe != nil {
		a.observe(path.Base(info.FullMethod), verdict, time.Since(start))
	}
	return response, err
}

func (a answerer) stream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler,
) error {
	_, err := a.status(info.FullMethod, next(service, stream))
	return err
}

func (a answerer) status(method string, err error) (verdict string, _ error) {
	if err == nil {
		return "ok", nil
	}
	if _, refused := errors.AsType[*refusal.Error](err); !refused {
		_, isStatus := status.FromError(err)
		switch {
		case isStatus:
			return "undecided", err
		case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
			// Either the caller has left, or it should ask the next authority.
			return "undecided", errStopping
		}
	}
	code := refusal.CodeOf(err)
	if code == refusal.Internal || code == refusal.Storage {
		// The event log may be the very thing that failed.
		a.logger.Error("a call failed", "method", method, "error", err)
	}
	return string(code), rpc.Refusal(err, a.word(err))
}
