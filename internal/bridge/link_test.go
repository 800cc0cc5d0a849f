package bridge_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// undecided never decides a call, which the real authority cannot be made to do.
type undecided struct {
	pb.UnimplementedAuthorityServiceServer
	calls  atomic.Int32
	report atomic.Pointer[pb.AttachBridgeRequest]
}

func (u *undecided) Policy(context.Context, *pb.PolicyRequest) (*pb.PolicyResponse, error) {
	u.calls.Add(1)
	return nil, status.Error(codes.ResourceExhausted, "the message is too large")
}

func (u *undecided) AttachBridge(stream pb.AuthorityService_AttachBridgeServer) error {
	err := stream.Send(&pb.AttachBridgeResponse{})
	for err == nil {
		var report *pb.AttachBridgeRequest
		report, err = stream.Recv()
		u.report.Store(report)
	}
	return err
}

func withUndecided(t *testing.T) (*rig, *undecided) {
	r, u := &rig{Host: testbed.New(t), t: t}, &undecided{}
	expect.OK(t, os.MkdirAll(filepath.Dir(r.AgentSocket()), 0o700), os.MkdirAll(r.path("a", "tasks"), 0o700))
	listener, err := net.Listen("unix", r.AgentSocket())
	expect.OK(t, err)
	server := grpc.NewServer()
	pb.RegisterAuthorityServiceServer(server, u)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r.bridgeHere()
	return r, u
}

func TestACallThatKeepsFailingIsRepeatedAndThenAnswered(t *testing.T) {
	t.Parallel()
	r, u := withUndecided(t)
	r.wantRefusal(r.Ask("a", ipc.Policy{}), refusal.Internal)
	if u.calls.Load() != 3 {
		t.Errorf("%d calls", u.calls.Load())
	}
}

func TestAProblemIsReportedForAsLongAsItLasts(t *testing.T) {
	t.Parallel()
	r, u := withUndecided(t)
	reported := func() bool {
		return strings.Contains(strings.Join(u.report.Load().GetProblems(), "\n"), r.path("a", "tasks"))
	}
	expect.OK(t, os.Remove(r.path("a", "tasks")), os.WriteFile(r.path("a", "tasks"), nil, 0o600))
	expect.Eventually(t, "it is reported", reported)
	expect.OK(t, os.Remove(r.path("a", "tasks")), os.Mkdir(r.path("a", "tasks"), 0o700))
	expect.Eventually(t, "it is over", func() bool { return !reported() })
	if got := u.report.Load().GetIpcDir(); got != r.IPCDir {
		t.Errorf("it reports the directory %q", got)
	}
}
