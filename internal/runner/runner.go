// Package runner starts a command for each task or notice that the authority
// hands it, and reports how it ended.
package runner

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	killTimeout   = task.KillTimeout // from a run's SIGTERM to its SIGKILL
	reportTimeout = 2 * time.Second  // how long a stopping runner waits for the authority
	retryInterval = 100 * time.Millisecond
)

// Job carries out one run, which fails if it returns an error. Only the owner sees the detail or the error.
type Job func(context.Context, Run) (detail string, err error)

// Run is a due task in a Job's hands.
type Run struct {
	*pb.DispatchTasksResponse
	output io.Writer     // for the task's history, which its group reads
	grace  time.Duration // from SIGTERM to SIGKILL
}

// Runner is a client of DispatchTasks.
type Runner struct {
	Admin      pb.AdminServiceClient
	Logger     *slog.Logger
	Job        Job
	MaxRunning int
	Timeout    time.Duration // of one run

	runs       sync.WaitGroup
	unreported sync.Map // its keys are dispatch ids
}

// Serve waits for an authority that is down. It returns once ctx has ended or
// the authority has refused it, and every run is over.
func (r *Runner) Serve(ctx context.Context) error {
	defer r.runs.Wait()
	// The authority keeps to MaxRunning too, but a restart can make it forget a run.
	slots := make(chan struct{}, r.MaxRunning)
	return stayConnected(ctx, r.Logger, func() error { return r.receive(ctx, slots) })
}

// stayConnected repeats receive until ctx ends or the authority refuses.
func stayConnected(ctx context.Context, logger *slog.Logger, receive func() error) error {
	for logged := ""; ; time.Sleep(retryInterval) {
		err := receive()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was told to stop
		}
		if rpc.RefusalCode(err) != "" {
			return err
		}
		if cause := status.Convert(err).Message(); cause != logged {
			logger.Warn("waiting for the authority", "error", cause)
			logged = cause
		}
	}
}

func logConnected(logger *slog.Logger, stream grpc.ClientStream) {
	if header, _ := stream.Header(); header != nil { // without one, Recv returns the cause
		logger.Info("connected")
	}
}

// receive starts a run for each dispatch, until the stream ends.
func (r *Runner) receive(ctx context.Context, slots chan struct{}) error {
	request := &pb.DispatchTasksRequest{MaxRunning: int32(r.MaxRunning)}
	for id := range r.unreported.Range {
		request.Running = append(request.Running, id.(string))
	}
	stream, err := r.Admin.DispatchTasks(ctx, request)
	if err != nil {
		return err
	}
	logConnected(r.Logger, stream)
	for {
		dispatch, err := stream.Recv()
		if err != nil {
			return err
		}
		r.unreported.Store(dispatch.DispatchId, nil)
		r.runs.Go(func() {
			defer r.unreported.Delete(dispatch.DispatchId)
			slots <- struct{}{}
			report := r.run(ctx, dispatch)
			<-slots
			r.report(ctx, dispatch, report)
		})
	}
}

// run carries out the job, and returns its report.
func (r *Runner) run(ctx context.Context, dispatch *pb.DispatchTasksResponse) *pb.ReportDispatchRequest {
	ctx, cancel := withTimeout(ctx, r.Timeout)
	defer cancel()
	output := &tail{limit: task.MaxOutputBytes}
	detail, err := r.Job(ctx, Run{DispatchTasksResponse: dispatch, output: output, grace: min(killTimeout, r.Timeout)})
	if err != nil {
		detail = err.Error()
	}
	return &pb.ReportDispatchRequest{
		DispatchId: dispatch.DispatchId, Succeeded: err == nil,
		Detail: strings.ToValidUTF8(detail, "\uFFFD"), Output: strings.ToValidUTF8(output.String(), "\uFFFD"),
	}
}

func (r *Runner) report(ctx context.Context, dispatch *pb.DispatchTasksResponse, request *pb.ReportDispatchRequest) {
	logger := r.Logger.With("task", dispatch.Task.Id, "group", dispatch.Task.Group, "due", dispatch.ScheduledFor)
	if request.Succeeded {
		logger.Info("a run succeeded")
	} else {
		logger.Warn("a run failed", "error", request.Detail)
	}
	err := keepReporting(ctx, func(ctx context.Context) error {
		_, err := r.Admin.ReportDispatch(ctx, request)
		return err
	})
	if err != nil {
		logger.Warn("a run could not be reported", "error", status.Convert(err).Message())
	}
}

// keepReporting keeps trying while the authority restarts, and for reportTimeout after ctx ends.
func keepReporting(ctx context.Context, report func(context.Context) error) error {
	reportCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	unregister := context.AfterFunc(ctx, func() { time.AfterFunc(reportTimeout, cancel) })
	defer unregister()
	for ; ; time.Sleep(retryInterval) {
		err := report(reportCtx)
		refusedForGood := rpc.RefusalCode(err) != "" && status.Code(err) != codes.Unavailable
		if err == nil || refusedForGood || reportCtx.Err() != nil {
			return err
		}
	}
}
