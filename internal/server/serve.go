package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/host-authority/host-authority/internal/base/heldfs"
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
	// flushTimeout is how long the last replies get to leave at a shutdown.
	flushTimeout = 250 * time.Millisecond
	// monitorInterval is how soon a deleted directory is noticed.
	monitorInterval = 2 * time.Second
	// maxListenFailures in a row stop the service.
	maxListenFailures = 3
)

// Serve answers on both sockets until ctx ends, and calls ready once it does.
// It returns when every started effect has finished and been answered.
func (a *Authority) Serve(ctx context.Context, ready func()) error {
	config := a.core.Settings
	if err := a.core.Stores.VerifyIPC(); err != nil {
		return err
	}
	listening, err := openSockets(a.core.Stores, config)
	if err != nil {
		return err
	}
	defer func() { listening.close() }()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if err := a.start(ctx); err != nil {
		return err
	}
	observe, err := a.serveMetrics(ctx)
	if err != nil {
		return err
	}

	calls := &calls{stopping: ctx}
	agent := newServer(a.middleware(calls, observe, forAgent), maxAgentRequestBytes)
	admin := newServer(a.middleware(calls, observe, forOwner), maxAdminRequestBytes)
	pb.RegisterAuthorityServiceServer(agent, agentService{Authority: a})
	pb.RegisterAdminServiceServer(admin, adminService{Authority: a})
	var stopped sync.WaitGroup
	for _, server := range []*grpc.Server{agent, admin} {
		checks := health.NewServer()
		for service := range server.GetServiceInfo() {
			checks.SetServingStatus(service, healthpb.HealthCheckResponse_SERVING)
		}
		healthpb.RegisterHealthServer(server, checks)
		reflection.Register(server)
		stopped.Go(func() {
			<-ctx.Done()
			checks.Shutdown()
			stopServer(server, calls)
		})
	}
	listening.serve(agent, admin)
	a.core.Logger.Info("serving", "pid", os.Getpid(), "data", config.DataDir, "sockets", config.RunDir,
		"tessie", config.TessieEnabled, "tasks", config.TasksEnabled, "harnesses", config.HarnessRegistry != "")
	ready()
	a.startPolling(ctx, &stopped)

	err = a.monitor(ctx, func() error {
		if listening.reachable() {
			return nil
		}
		listening.close()
		again, err := openSockets(a.core.Stores, config)
		if err == nil {
			a.core.Logger.Warn("a socket was lost, and both are made anew", "sockets", config.RunDir)
			listening = again
			listening.serve(agent, admin)
		}
		return err
	})
	stop()
	stopped.Wait()
	a.core.Logger.Info("stopped")
	a.record("stop")
	return err
}

func (a *Authority) start(ctx context.Context) error {
	// A command run while we are stopped must know our directories, and what to keep out of sight.
	if err := errors.Join(a.core.RecordServed(), mount.Planner{Core: a.core}.Remember()); err != nil {
		return err
	}
	a.record("start")
	a.tidy()
	if err := a.core.Secrets.RemoveDraft(); err != nil { // check: start-takes-secret-draft
		a.core.Logger.Warn("the copy that an interrupted secret set left cannot be removed", "error", err)
	}
	// Before the notices start, since they close the card of any question that is not on the desk.
	if err := a.late.Start(); err != nil {
		a.core.Logger.Error("the open proposals cannot be read", "error", err)
	}
	for _, power := range a.powers {
		if err := power.Start(ctx); err != nil {
			return err
		}
	}
	a.removeAbandonedFiles()
	a.startedAt = time.Now()
	return nil
}

// removeAbandonedFiles follows the start of the vehicles, which spares it the listing of a long journal.
func (a *Authority) removeAbandonedFiles() {
	from := func(store *heldfs.Dir) func(string) bool {
		return func(name string) bool {
			store.RemoveIfAbandoned(name)
			return true
		}
	}
	stores := a.core.Stores
	_ = stores.Authority.Scan(from(stores.Authority)) // each start tries again
	_ = a.vehicles.ScanBesideJournal(from(stores.Tessie))
}

// record logs a start or a stop. A log that cannot be written refuses every
// request, and the service still runs, so that the owner can ask it why.
func (a *Authority) record(action string) {
	if err := a.core.Log.Record(audit.Event{Kind: audit.KindService, Action: action, Verdict: audit.Done}); err != nil {
		a.core.Logger.Error("the "+action+" was not recorded", "error", err)
	}
}

func (a *Authority) tidy() {
	if err := a.core.Groups.Tidy(); err != nil {
		a.core.Logger.Warn("a group's directory is unusable", "error", err)
	}
}

// monitor puts back what is deleted under the service, until ctx ends. It fails
// if the sockets stay lost: agents must not go on while the owner cannot pause them.
func (a *Authority) monitor(ctx context.Context, keepListening func() error) error {
	ticker := time.NewTicker(monitorInterval)
	defer ticker.Stop()
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		failures++
		if err := keepListening(); err == nil {
			failures = 0
		} else if failures == maxListenFailures {
			return fmt.Errorf("the sockets are lost and cannot be made again: %w", err)
		}
		if err := a.core.Stores.VerifyIPC(); err != nil && a.core.Stores.OpenIPC(a.core.Settings.IPCDir) == nil {
			a.core.Logger.Warn("the IPC directory was lost, and is made anew", "error", err)
			a.tidy()
		}
		for _, folder := range a.core.Groups.RemakeDirectories() {
			a.core.Logger.Warn("a group's directories were missing, and are made anew", "group", folder)
		}
		a.abilities.publishIfEdited()
		a.removeExpiredRules()
		a.telegram.Refresh()
		_ = a.core.DB.StoreRevocations() // the reserve keeps them until there is room
	}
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

// stopServer waits for calls however long they take, but not for a client that holds
// a stream open.
func stopServer(server *grpc.Server, calls *calls) {
	var drained sync.WaitGroup
	drained.Go(server.GracefulStop)
	calls.wait() // check: stop-waits-for-calls
	defer time.AfterFunc(flushTimeout, server.Stop).Stop()
	drained.Wait()
}
