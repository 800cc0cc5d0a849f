package bridge

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/host-authority/host-authority/internal/base/printable"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	maxProblemsReported = 32
	maxTextBytes        = 512

	warningBurst    = 32
	warningInterval = 10 * time.Second
)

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
