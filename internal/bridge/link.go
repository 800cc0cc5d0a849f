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
	conn     *grpc.ClientConn
	health   *health
	logger   *slog.Logger
	state    atomic.Pointer[linkState]
	attached signal
}

type linkState struct {
	up, tasksEnabled bool
	replaced         chan struct{}
}

func newLink(socket string, h *health, logger *slog.Logger) (*link, error) {
	conn, err := rpc.Dial(socket)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, health: h, logger: logger.With("socket", socket), attached: newSignal()}
	l.state.Store(&linkState{replaced: make(chan struct{})})
	return l, nil
}

func (l *link) now() *linkState { return l.state.Load() }

func (l *link) setState(state linkState) {
	state.replaced = make(chan struct{})
	old := l.state.Swap(&state)
	close(old.replaced)
}

// await returns once the authority is up.
func (l *link) await(ctx context.Context) error {
	for state := l.now(); !state.up; state = l.now() {
		select {
		case <-state.replaced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// run attaches to the authority, and again whenever it is lost, until ctx ends.
func (l *link) run(ctx context.Context) {
	warned := false
	for attempt := 0; ; attempt++ {
		err := l.attach(ctx, warned)
		if l.now().up {
			l.setState(linkState{})
			attempt, warned = 0, false
		}
		if backOff(ctx, attempt) != nil {
			return
		}
		if !warned {
			l.logger.Warn("waiting for the authority; task files stay where they are", "error", err)
			warned = true
		}
	}
}

// attach reports the bridge's health to the authority until the connection is lost.
func (l *link) attach(ctx context.Context, waitForReady bool) error {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	stream, err := pb.NewAuthorityServiceClient(l.conn).AttachBridge(ctx, grpc.WaitForReady(waitForReady))
	if err != nil {
		return err
	}
	greeting, err := stream.Recv()
	if err != nil {
		return err
	}
	l.setState(linkState{up: true, tasksEnabled: greeting.GetTasksEnabled()})
	l.logger.Info("attached to the authority", "tasks", greeting.GetTasksEnabled())
	l.attached.raise()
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
