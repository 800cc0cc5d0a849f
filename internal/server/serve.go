package server

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/test/bufconn"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	maxAgentRequestBytes = 4 << 20
	maxAdminRequestBytes = 256 << 20 // an import of every task
	// Workers keep their grown stacks between calls; a call that finds them
	// all busy gets a goroutine of its own.
	streamWorkers = 8
	// flushPatience is how long the last replies get to leave at a shutdown.
	flushPatience = 250 * time.Millisecond
)

// Serve answers on both sockets until ctx ends, and calls ready once it does.
// It returns when every started effect has finished and been answered.
func (a *Authority) Serve(ctx context.Context, ready func()) error {
	run, err := openRunDir(a.core.Stores, a.core.Settings)
	if err != nil {
		return err
	}
	defer run.close()

	// A plan made while we are stopped must still know what to keep out of sight.
	if err := (mount.Planner{Core: a.core}).Remember(); err != nil {
		return err
	}
	serving, ctx := errgroup.WithContext(ctx)
	for _, g := range a.core.Groups.All() {
		// An agent can spoil its own directory, which must not stop the others.
		if err := a.core.Groups.MakeDirectories(g); err != nil {
			a.core.Logger.Warn("a group's directory is unusable", "group", g.Folder, "error", err)
		}
	}
	if err := a.core.Log.Record(audit.Event{Kind: audit.KindService, Action: "start", Verdict: audit.Done}); err != nil {
		return err
	}
	if err := a.tasks.Start(ctx); err != nil {
		return err
	}
	a.harnesses.StopWith(ctx)
	a.startedAt = time.Now()
	observe, err := a.serveMetrics(ctx, serving)
	if err != nil {
		return err
	}

	calls := &calls{stopping: ctx}
	agent := newServer(a.middleware(calls, observe, forAgent), maxAgentRequestBytes)
	admin := newServer(a.middleware(calls, observe, forOwner), maxAdminRequestBytes)
	pb.RegisterAuthorityServiceServer(agent, agentService{Authority: a})
	pb.RegisterAdminServiceServer(admin, adminService{Authority: a})
	for server, listener := range map[*grpc.Server]net.Listener{agent: run.agent, admin: run.admin} {
		checks := health.NewServer()
		for service := range server.GetServiceInfo() {
			checks.SetServingStatus(service, healthpb.HealthCheckResponse_SERVING)
		}
		healthpb.RegisterHealthServer(server, checks)
		reflection.Register(server)
		serving.Go(func() error {
			if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
				return err
			}
			return nil
		})
		serving.Go(func() error {
			<-ctx.Done()
			checks.Shutdown()
			stop(server, calls)
			return nil
		})
	}

	config := a.core.Settings
	a.core.Logger.Info("serving", "pid", os.Getpid(), "data", config.DataDir, "sockets", config.RunDir,
		"tessie", config.TessieEnabled, "tasks", config.TasksEnabled, "harnesses", config.HarnessRegistry != "")
	ready()
	err = serving.Wait()
	a.core.Logger.Info("stopped")
	return errors.Join(err, a.core.Log.Record(audit.Event{Kind: audit.KindService, Action: "stop", Verdict: audit.Done}))
}

func newServer(middleware []grpc.ServerOption, maxRequestBytes int) *grpc.Server {
	return grpc.NewServer(append(middleware,
		grpc.Creds(rpc.OnlyUser(os.Geteuid())),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(rpc.Window),
		grpc.StaticConnWindowSize(rpc.Window),
		grpc.WaitForHandlers(true),
	)...)
}

// stop waits for calls however long they take, but not for a client that holds
// a stream open.
func stop(server *grpc.Server, calls *calls) {
	var drained sync.WaitGroup
	drained.Go(server.GracefulStop)
	calls.wait()
	defer time.AfterFunc(flushPatience, server.Stop).Stop()
	drained.Wait()
}

// ServeInProcess answers the admin API on the returned connection alone, for a
// command that runs while no authority serves. Call done before Close.
func (a *Authority) ServeInProcess(ctx context.Context) (conn *grpc.ClientConn, done func(), err error) {
	server := grpc.NewServer(append(a.middleware(&calls{stopping: ctx}, nil, forOwner),
		grpc.MaxRecvMsgSize(maxAdminRequestBytes), grpc.WaitForHandlers(true))...)
	pb.RegisterAdminServiceServer(server, adminService{Authority: a})
	listener := bufconn.Listen(64 << 10)
	conn, err = grpc.NewClient("passthrough:///authority",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(rpc.MaxResponseBytes)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	if err != nil {
		return nil, nil, err
	}
	go func() { _ = server.Serve(listener) }() // ends only by Stop
	return conn, func() {
		_ = conn.Close()
		server.Stop()
	}, nil
}
