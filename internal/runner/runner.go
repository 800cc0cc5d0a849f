// Package runner starts a command for each task or notice that the authority
// hands it, and reports how it ended.
package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	killTimeout   = 10 * time.Second // from a run's SIGTERM to its SIGKILL
	reportTimeout = 2 * time.Second  // how long a stopping runner waits for the authority
	retryInterval = 100 * time.Millisecond
)

// Runner is a client of DispatchTasks.
type Runner struct {
	Admin      pb.AdminServiceClient
	Logger     *slog.Logger
	Command    []string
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
			err := r.run(ctx, dispatch)
			<-slots
			r.report(ctx, dispatch, err)
		})
	}
}

// input is what a command reads on its standard input.
type input struct {
	ID            string `json:"id"`
	Group         string `json:"group"`
	ChatJID       string `json:"chat_jid"`
	Prompt        string `json:"prompt"`
	Script        string `json:"script"`
	ContextMode   string `json:"context_mode"`
	AuthorTier    string `json:"author_tier"`
	ScheduleType  string `json:"schedule_type"`
	ScheduleValue string `json:"schedule_value"`
	ScheduledFor  string `json:"scheduled_for"`
	Timezone      string `json:"timezone"`
	Continuation  string `json:"continuation_cycle_id"`
	DispatchID    string `json:"dispatch_id"`
}

func (r *Runner) run(ctx context.Context, dispatch *pb.DispatchTasksResponse) error {
	t := dispatch.Task
	line, err := json.Marshal(input{
		ID: t.Id, Group: t.Group, ChatJID: t.ChatJid, Prompt: t.Prompt, Script: t.Script, ContextMode: t.ContextMode,
		AuthorTier: t.AuthorTier, ScheduleType: t.ScheduleType, ScheduleValue: t.ScheduleValue,
		ScheduledFor: dispatch.ScheduledFor, Timezone: dispatch.Timezone,
		Continuation: t.ContinuationCycleId, DispatchID: dispatch.DispatchId,
	})
	if err != nil {
		return err
	}
	return runCommand(ctx, r.Command, r.Timeout, line, dispatch.Env)
}

// runCommand runs argv with line on its standard input, and with env added to its environment.
func runCommand(ctx context.Context, argv []string, timeout time.Duration, line []byte, env map[string]string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it ran for longer than %s", timeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	// A run inherits neither a secret nor another task's context.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "NANOCLAW_") || protected.IsSecretVariable(name) // check: run-gets-no-secret
	})
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(line, '\n')), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return endProcessGroup(cmd.Process.Pid, min(killTimeout, timeout)) }
	cmd.WaitDelay = killTimeout
	err := cmd.Run()
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped (%w): %w", context.Cause(ctx), err)
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // the command succeeded, and left a child that holds its input open
	}
	return err
}

// endProcessGroup ends a run's children too, which could otherwise overlap the task's next run.
func endProcessGroup(leader int, timeout time.Duration) error {
	if err := syscall.Kill(-leader, syscall.SIGTERM); err != nil {
		return os.ErrProcessDone
	}
	for deadline := time.Now().Add(timeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if syscall.Kill(-leader, 0) != nil {
			return nil //nolint:nilerr // no process of the group is left
		}
	}
	_ = syscall.Kill(-leader, syscall.SIGKILL) // check: whole-run-killed
	return nil
}

func (r *Runner) report(ctx context.Context, dispatch *pb.DispatchTasksResponse, failure error) {
	logger := r.Logger.With("task", dispatch.Task.Id, "group", dispatch.Task.Group, "due", dispatch.ScheduledFor)
	request := &pb.ReportDispatchRequest{DispatchId: dispatch.DispatchId, Succeeded: failure == nil}
	if failure == nil {
		logger.Info("a run succeeded")
	} else {
		request.Detail = strings.ToValidUTF8(failure.Error(), "\uFFFD")
		logger.Warn("a run failed", "error", failure)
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
