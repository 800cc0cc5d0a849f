package bridge

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/settings"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	// maxProblemsReported is how many problems status shows. The rest are left out.
	maxProblemsReported = 32
	// maxTextBytes is where an agent's text is cut in a warning.
	maxTextBytes = 512
	// reportInterval is the least time between two reports of health.
	reportInterval = 50 * time.Millisecond

	// A group gets a burst of warnings, and then one in each interval. The next line counts those left out.
	warningBurst    = 32
	warningInterval = 10 * time.Second
)

// link is the connection to the authority.
type link struct {
	conn     *grpc.ClientConn
	greeting atomic.Pointer[pb.AttachBridgeResponse] // nil while the authority is down
	attached signal
}

func (l *link) isUp() bool { return l.greeting.Load() != nil }

// stayAttached attaches to the authority, and again whenever it is lost, until ctx ends.
func (b *Bridge) stayAttached(ctx context.Context) {
	for attempt := 0; ; attempt++ {
		err := b.attach(ctx, attempt > 0)
		if b.link.isUp() {
			b.link.greeting.Store(nil)
			attempt = 0
		}
		if backOff(ctx, attempt) != nil {
			return
		}
		if attempt == 0 {
			b.logger.Warn("waiting for the authority; task files stay where they are",
				"socket", b.sockets.Join(settings.SocketName), "error", err)
		}
	}
}

// attach reports the bridge's health to the authority until the connection is lost.
func (b *Bridge) attach(ctx context.Context, waitForReady bool) error {
	ctx, detach := context.WithCancel(ctx)
	defer detach()
	stream, err := pb.NewAuthorityServiceClient(b.link.conn).AttachBridge(ctx, grpc.WaitForReady(waitForReady))
	if err != nil {
		return err
	}
	greeting, err := stream.Recv()
	if err != nil {
		return err
	}
	b.link.greeting.Store(greeting)
	b.link.attached.raise()
	b.logger.Info("attached to the authority", "tasks", greeting.GetTasksEnabled())
	go func() {
		for stream.Send(b.health.report()) == nil {
			time.Sleep(reportInterval)
			select {
			case <-b.health.changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	_, err = stream.Recv()
	return err
}

// health is the ways in which the bridge is degraded right now.
type health struct {
	ipcDir      string
	confinement string // set before Serve
	log         *warnings
	changed     signal

	mu       sync.Mutex
	problems map[string]string
}

func newHealth(ipcDir string, logger *slog.Logger) *health {
	return &health{
		ipcDir: ipcDir, confinement: "none", log: newWarnings(logger),
		changed: newSignal(), problems: map[string]string{},
	}
}

// set records the problem known by key, or with nil that it is over. A problem
// is logged when it begins, not each time it is met.
func (h *health) set(key string, problem error) {
	text := ""
	if problem != nil {
		text = shorten(problem.Error())
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.problems[key] == text {
		return
	}
	if problem == nil {
		delete(h.problems, key)
	} else {
		h.problems[key] = text
		h.log.warn("degraded", "problem", text)
	}
	h.changed.raise()
}

func (h *health) report() *pb.AttachBridgeRequest {
	h.mu.Lock()
	defer h.mu.Unlock()
	problems := slices.Sorted(maps.Values(h.problems))
	return &pb.AttachBridgeRequest{
		IpcDir: printable.Line(h.ipcDir), Confinement: h.confinement,
		Problems: problems[:min(len(problems), maxProblemsReported)],
	}
}

// warnings is a log that a flood cannot fill. The next line that gets through
// says how many were left out.
type warnings struct {
	logger  *slog.Logger
	limiter *rate.Limiter
	omitted atomic.Int64
}

func newWarnings(logger *slog.Logger) *warnings {
	return &warnings{logger: logger, limiter: rate.NewLimiter(rate.Every(warningInterval), warningBurst)}
}

func (w *warnings) warn(message string, fields ...any) {
	if !w.limiter.Allow() {
		w.omitted.Add(1)
		return
	}
	if omitted := w.omitted.Swap(0); omitted > 0 {
		fields = append(fields, "lines_omitted", omitted)
	}
	w.logger.Warn(message, fields...)
}

// shorten makes text that may hold an agent's words fit for a log or a status.
func shorten(text string) string { return printable.Line(printable.Cut(text, maxTextBytes)) }
