package owner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	// stopPatience is how long a run gets between SIGTERM and SIGKILL.
	stopPatience   = 10 * time.Second
	exitCheckEvery = 10 * time.Millisecond
	// reportPatience is how long a stopping runner waits for the authority.
	reportPatience = 2 * time.Second
	retryAfter     = 100 * time.Millisecond
)

func (a *app) tasksDispatch() *cobra.Command {
	r := &taskRunner{unreported: map[string]bool{}}
	cmd := &cobra.Command{
		Use: "dispatch -- CMD [ARG...]", Short: "Start a command for each task as it falls due",
		Long: `Start CMD for each task as it falls due, with the task as JSON on standard input
and its NANOCLAW_ variables in the environment. Exit code 0 is reported as success.
The runner waits for an authority that is down, and goes on until it is stopped.`,
		Example: "  authority tasks dispatch -- ./start-agent.sh", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if r.places < 1 || r.places > task.MaxRunning || r.timeout <= 0 {
				return fmt.Errorf("--max-running must be from 1 to %d, and --timeout longer than zero", task.MaxRunning)
			}
			// A due time is used up by its dispatch, so find a typing error first.
			if _, err := exec.LookPath(args[0]); err != nil {
				return fmt.Errorf("the command cannot be started: %w", err)
			}
			conn, err := rpc.Dial(a.AdminSocket())
			if err != nil {
				return err
			}
			defer conn.Close()
			r.admin, r.command, r.logger = pb.NewAdminServiceClient(conn), args, a.Logger()
			r.logger.Info("waiting for the authority", "socket", a.AdminSocket())
			return r.serve(cmd.Context())
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().IntVar(&r.places, "max-running", task.DefaultRunning, "how many tasks may run at once; the others stay due")
	cmd.Flags().DurationVar(&r.timeout, "timeout", 30*time.Minute, "how long one run may take")
	return cmd
}

// taskRunner is the ready-made client of DispatchTasks.
type taskRunner struct {
	admin   pb.AdminServiceClient
	logger  *slog.Logger
	command []string
	places  int
	timeout time.Duration

	runs       sync.WaitGroup
	mu         sync.Mutex
	unreported map[string]bool // dispatch ids
}

// serve returns when ctx has ended or the authority refuses, and every run is over.
func (r *taskRunner) serve(ctx context.Context) error {
	defer r.runs.Wait()
	// The authority keeps to the limit, except for runs it forgot in a restart.
	places := make(chan struct{}, r.places)
	for {
		err := r.receive(ctx, places)
		if ctx.Err() != nil {
			return nil
		}
		if rpc.RefusalCode(err) != "" {
			return err
		}
		r.logger.Warn("lost the authority; waiting for it", "error", status.Convert(err).Message())
		time.Sleep(retryAfter)
	}
}

func (r *taskRunner) receive(ctx context.Context, places chan struct{}) error {
	r.mu.Lock()
	request := &pb.DispatchTasksRequest{MaxRunning: int32(r.places), Running: slices.Collect(maps.Keys(r.unreported))}
	r.mu.Unlock()
	stream, err := r.admin.DispatchTasks(ctx, request, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	if header, _ := stream.Header(); header != nil { // or else Recv has the cause
		r.logger.Info("connected")
	}
	for {
		dispatch, err := stream.Recv()
		if err != nil {
			return err
		}
		r.track(dispatch.GetDispatchId(), true)
		r.runs.Go(func() {
			defer r.track(dispatch.GetDispatchId(), false)
			places <- struct{}{}
			err := r.run(ctx, dispatch)
			<-places
			r.report(ctx, dispatch, err)
		})
	}
}

func (r *taskRunner) track(id string, unreported bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unreported[id] = true; !unreported {
		delete(r.unreported, id)
	}
}

// runInput is what a command reads on its standard input.
type runInput struct {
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

func (r *taskRunner) run(ctx context.Context, dispatch *pb.DispatchTasksResponse) error {
	t := dispatch.GetTask()
	input, err := json.Marshal(runInput{
		ID: t.GetId(), Group: t.GetGroup(), ChatJID: t.GetChatJid(), Prompt: t.GetPrompt(), Script: t.GetScript(),
		ContextMode: t.GetContextMode(), AuthorTier: t.GetAuthorTier(), ScheduleType: t.GetScheduleType(), ScheduleValue: t.GetScheduleValue(),
		ScheduledFor: dispatch.GetScheduledFor(), Timezone: dispatch.GetTimezone(),
		Continuation: t.GetContinuationCycleId(), DispatchID: dispatch.GetDispatchId(),
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, fmt.Errorf("it ran for longer than %s", r.timeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, r.command[0], r.command[1:]...)
	cmd.Env = runEnviron(os.Environ(), dispatch.GetEnv())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(append(input, '\n')), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return endGroup(cmd.Process.Pid, min(stopPatience, r.timeout)) }
	cmd.WaitDelay = stopPatience
	err = cmd.Run()
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped (%w): %w", context.Cause(ctx), err)
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil // it succeeded, and left a child that holds its input open
	}
	return err
}

// endGroup ends a run's whole process group, since a script's children may
// outlast it and would then overlap the task's next run.
func endGroup(leader int, patience time.Duration) error {
	if err := syscall.Kill(-leader, syscall.SIGTERM); err != nil {
		return os.ErrProcessDone
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(exitCheckEvery) {
		if syscall.Kill(-leader, 0) != nil {
			return nil //nolint:nilerr // none of it is left
		}
	}
	_ = syscall.Kill(-leader, syscall.SIGKILL)
	return nil
}

// runEnviron keeps the gateway's key and any other task's context from a run.
func runEnviron(inherited []string, own map[string]string) []string {
	environ := slices.DeleteFunc(inherited, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasPrefix(name, "NANOCLAW_") || protected.IsSecretVariable(name)
	})
	for name, value := range own {
		environ = append(environ, name+"="+value)
	}
	return environ
}

// report outlasts a restart of the authority, but not the runner's own end by much.
func (r *taskRunner) report(ctx context.Context, dispatch *pb.DispatchTasksResponse, failure error) {
	logger := r.logger.With("task", dispatch.GetTask().GetId(), "group", dispatch.GetTask().GetGroup(), "due", dispatch.GetScheduledFor())
	request := &pb.ReportDispatchRequest{DispatchId: dispatch.GetDispatchId(), Succeeded: failure == nil}
	if failure == nil {
		logger.Info("a run succeeded")
	} else {
		request.Detail = strings.ToValidUTF8(failure.Error(), "\uFFFD")
		logger.Warn("a run failed", "error", failure)
	}
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(reportPatience, cancel) })()
	for {
		_, err := r.admin.ReportDispatch(lingering, request, grpc.WaitForReady(true))
		if status.Code(err) == codes.Unavailable {
			time.Sleep(retryAfter)
			continue
		}
		if err != nil {
			logger.Warn("a run could not be reported", "error", status.Convert(err).Message())
		}
		return
	}
}
