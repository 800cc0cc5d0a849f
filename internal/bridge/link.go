package bridge

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// reportInterval is the least time between two reports of health.
const reportInterval = 50 * time.Millisecond

// link is the connection to the authority, and what is known of its other end.
type link struct {
	pb.AuthorityServiceClient
	conn   *grpc.ClientConn
	health *health
	logger *slog.Logger
	state  atomic.Pointer[linkState]
}

type linkState struct {
	up, tasksEnabled bool
	// over is closed when another state has taken this one's place.
	over chan struct{}
}

func newLink(socket string, h *health, logger *slog.Logger) (*link, error) {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return nil, err
	}
	l := &link{AuthorityServiceClient: pb.NewAuthorityServiceClient(conn), conn: conn, health: h, logger: logger.With("socket", socket)}
	l.state.Store(&linkState{over: make(chan struct{})})
	return l, nil
}

func (l *link) close() { _ = l.conn.Close() }

func (l *link) now() *linkState { return l.state.Load() }

func (l *link) become(state linkState) {
	state.over = make(chan struct{})
	close(l.state.Swap(&state).over)
}

// await returns once the authority is up.
func (l *link) await(ctx context.Context) error {
	for state := l.now(); !state.up; state = l.now() {
		select {
		case <-state.over:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// keep stays attached until ctx ends, and calls attached each time it has
// become so.
func (l *link) keep(ctx context.Context, attached func()) {
	complained := false
	for attempt := 0; ; attempt++ {
		err := l.attach(ctx, complained, attached)
		if l.now().up {
			l.become(linkState{})
			attempt, complained = 0, false
		}
		if pause(ctx, attempt) != nil {
			return
		}
		if !complained {
			l.logger.Warn("waiting for the authority; task files stay where they are", "error", err)
			complained = true
		}
	}
}

func (l *link) attach(ctx context.Context, patiently bool, attached func()) error {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	stream, err := l.AttachBridge(ctx, grpc.WaitForReady(patiently))
	if err != nil {
		return err
	}
	greeting, err := stream.Recv()
	if err != nil {
		return err
	}
	l.become(linkState{up: true, tasksEnabled: greeting.GetTasksEnabled()})
	l.logger.Info("attached to the authority", "tasks", greeting.GetTasksEnabled())
	attached()
	go func() {
		for stream.Send(l.health.report()) == nil {
			time.Sleep(reportInterval)
			select {
			case <-l.health.changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	_, err = stream.Recv()
	return err
}
