package server_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestEachSocketServesItsOwnServiceAlone(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	authority := h.Serve()
	for service, conn := range map[string]*grpc.ClientConn{"AuthorityService": h.AgentConn, "AdminService": h.AdminConn} {
		stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
		expect.OK(t, err, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		response, err := stream.Recv()
		expect.OK(t, err)
		var ours []string
		for _, s := range response.GetListServicesResponse().GetService() {
			ours = append(ours, s.GetName())
		}
		expect.Equal(t, slices.DeleteFunc(ours, func(name string) bool { return strings.HasPrefix(name, "grpc.") }), []string{"authority.v1." + service})
	}
	_, err := pb.NewAdminServiceClient(h.AgentConn).ListGroups(t.Context(), &pb.ListGroupsRequest{})
	expect.Equal(t, status.Code(err), codes.Unimplemented)
	// The reflection streams are still open, and must not hold up a stop.
	expect.Equal(t, authority.Stop(), 0)
}

func TestASocketIsReclaimedOnlyFromTheDead(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.Serve().Kill()
	live := h.Serve()
	expect.Says(t, h.Try("serve").Stderr, "another authority is using")
	expect.Says(t, h.Try("serve", "--data-dir", filepath.Join(h.Root, "second")).Stderr, "another authority may be using the sockets")
	expect.Equal(t, h.Serving(), true)
	expect.Equal(t, live.Stop(), 0)

	stranger, err := net.Listen("unix", h.AdminSocket())
	expect.OK(t, err)
	expect.Says(t, h.Try("serve").Stderr, "another process is listening")
	expect.OK(t, stranger.Close(), os.WriteFile(h.AgentSocket(), []byte("mine"), 0o600))
	expect.Says(t, h.Try("serve").Stderr, "is not a socket")
	kept, err := os.ReadFile(h.AgentSocket())
	expect.OK(t, err)
	expect.Says(t, kept, "mine")
}

func TestTheSocketsNeedAPlaceThatIsShortPrivateAndUnmounted(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	long := filepath.Join(h.Root, strings.Repeat("d", 130-len(h.Root+"//agent/authority.sock")))
	open, loose := filepath.Join(h.Root, "open"), filepath.Join(h.Root, "loose")
	expect.OK(t, os.Mkdir(open, 0o700), os.Chmod(open, 0o777), os.MkdirAll(loose+"/admin", 0o700), os.Chmod(loose+"/admin", 0o755))
	for dir, says := range map[string][]string{
		long:               {"130 bytes", "limit is 10", "AUTHORITY_RUN_DIR"},
		h.DataDir + "/run": {"which containers can see"},
		open:               {"other users can change"},
		loose:              {"mode is 0755"},
	} {
		result := h.Try("serve", "--run-dir", dir)
		expect.Equal(t, result.Code, 1)
		expect.Says(t, result.Stderr, says...)
	}
}

func TestAgentsGetTheCodeAndOwnersTheCause(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.TessieEnabled = true
	h.Serve()
	h.AddGroup("family", "trusted")
	for _, c := range []struct {
		request   *pb.RequestRequest
		code      refusal.Code
		canonical codes.Code
		cause     string
	}{
		{&pb.RequestRequest{}, refusal.InvalidRequest, codes.InvalidArgument, "names no group"},
		{&pb.RequestRequest{Group: "family", WrittenAt: &timestamppb.Timestamp{Nanos: -1}}, refusal.InvalidRequest, codes.InvalidArgument, "nanos"},
		{&pb.RequestRequest{Group: "nobody"}, refusal.UnknownGroup, codes.PermissionDenied, "nobody"},
		{&pb.RequestRequest{Group: "family", Method: "GET", Path: "/vehicles"}, refusal.Policy, codes.FailedPrecondition, h.DataDir},
	} {
		_, err := h.Agent.Request(t.Context(), c.request)
		expect.Equal(t, rpc.RefusalCode(err), c.code)
		expect.Equal(t, status.Code(err), c.canonical)
		expect.Equal(t, status.Convert(err).Message(), c.code.Message())
		events := coretest.Events(t, h.Settings, audit.Filter{})
		expect.Says(t, events[len(events)-1].Reason, c.cause)
	}
	_, err := h.Admin.AddGroup(t.Context(), &pb.AddGroupRequest{})
	expect.Equal(t, rpc.RefusalCode(err), refusal.InvalidRequest)
	expect.Says(t, err, "is not main, trusted or untrusted")

	events, err := h.Admin.ListEvents(t.Context(), &pb.ListEventsRequest{Kind: "group"})
	expect.OK(t, err)
	event, err := events.Recv()
	expect.OK(t, err)
	expect.Says(t, event.GetRecordJson(), `"action":"add"`, `"group":"family"`)
}

func TestAStopLetsAStartedControlFinishAndLeavesTheNextUndecided(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	authority := h.Serve()
	h.AddGroup("owner", "main")
	held, release := make(chan struct{}), make(chan struct{})
	sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			close(held)
			<-release
		}
		return nil
	})
	results := make(chan error, 2)
	lock := func() {
		_, err := h.Agent.Request(t.Context(), &pb.RequestRequest{
			Group: "owner", RequestId: ipc.NewID(), Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock", Confirmation: new("Red:lock"),
		})
		results <- err
	}
	go lock()
	<-held
	go lock()
	expect.OK(t, authority.Process.Signal(syscall.SIGTERM))
	waiting := <-results
	expect.Equal(t, status.Code(waiting), codes.Unavailable)
	expect.Equal(t, rpc.RefusalCode(waiting), "")

	time.Sleep(500 * time.Millisecond) // longer than a stop waits for anything else
	close(release)
	expect.OK(t, <-results)
	expect.Equal(t, []int{authority.Exit(), sim.Posts()}, []int{0, 1})
	_, err := os.Lstat(h.AgentSocket())
	expect.Equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestARepeatedKeyFromTessieIsAnsweredByFileToo(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	sim := h.WithTessie()
	h.Serve()
	h.AddGroup("read", "trusted")
	h.Bridge()
	sim.Intercept(func(r simulator.Request) *simulator.Fault {
		if strings.HasSuffix(r.Path, "/status") {
			return &simulator.Fault{Body: `{"status":"asleep","status":{"latitude":1},"status":"awake"}`}
		}
		return nil
	})
	id := h.Send("read", ipc.NewID(), ipc.Vehicle{Method: "GET", Path: "/" + simulator.OwnedVIN + "/status"})
	expect.Says(t, h.ReplyFile("read", id), `"data":{"status":"asleep","status":"awake"}`)
}
