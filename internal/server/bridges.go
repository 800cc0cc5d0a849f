package server

import (
	"context"
	"maps"
	"slices"
	"sync"

	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// bridges is what each attached bridge last said of itself.
type bridges struct {
	mu      sync.Mutex
	reports map[pb.AuthorityService_AttachBridgeServer]*pb.AttachBridgeRequest
}

// set stores a bridge's report, or with nil forgets the bridge.
func (b *bridges) set(stream pb.AuthorityService_AttachBridgeServer, report *pb.AttachBridgeRequest) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reports == nil {
		b.reports = map[pb.AuthorityService_AttachBridgeServer]*pb.AttachBridgeRequest{}
	}
	b.reports[stream] = report
	if report == nil {
		delete(b.reports, stream)
	}
}

func (b *bridges) attached() []*pb.AttachBridgeRequest {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.reports))
}

func (s agentService) AttachBridge(stream pb.AuthorityService_AttachBridgeServer) error {
	if err := stream.Send(&pb.AttachBridgeResponse{TasksEnabled: s.core.Settings.TasksEnabled}); err != nil {
		return err
	}
	// Recv does not notice a shutdown, but ends once this handler has returned.
	ctx, detached := context.WithCancel(stream.Context())
	go func() {
		defer detached()
		for {
			report, err := stream.Recv()
			s.bridges.set(stream, report)
			if err != nil {
				return
			}
		}
	}()
	<-ctx.Done()
	return ctx.Err()
}
