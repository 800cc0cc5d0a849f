package scenario_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/metadata"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// asking is a host on which both an unlock and a harness run ask the owner.
type asking struct {
	*host
	authority, bridge *testbed.Process
}

func newAsking(t *testing.T) *asking {
	h := &asking{host: newHost(t)}
	h.authority = h.start()
	h.Run("rules", "add", "ask", "--control", "unlock")
	h.bridge = h.Bridge()
	return h
}

// question is a request that asks the owner, as a command and as a tool.
type question struct {
	command, tool, arguments string
	// done is how often it was carried out.
	done func(*asking) int
}

var questions = map[string]question{
	"control": {"control unlock", "control_unlock", `{}`, func(h *asking) int { return h.sim.Posts() }},
	"harness": {
		"harness run notes add", "run_harness", `{"name":"notes","subcommand":"add"}`,
		func(h *asking) int {
			book, err := os.ReadFile(h.data("workspaces", family, "notes.txt"))
			expect.OK(h.t, err)
			return strings.Count(string(book), "\n")
		},
	},
}

func forEachQuestion(t *testing.T, test func(*testing.T, *asking, question)) {
	t.Parallel()
	for name, q := range questions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newAsking(t), q)
		})
	}
}

// agent prepares a command of family's outside a container, where a signal can reach it.
func (h *asking) agent(line string) *exec.Cmd {
	return h.Command("ipc-bridge", append([]string{"agent", "--dir", filepath.Join(h.IPCDir, family)}, strings.Fields(line)...)...)
}

func (h *asking) awaitQuestions(count int) (open []*pb.Approval) {
	h.t.Helper()
	testbed.Eventually(h.t, "the right number of questions is open", func() bool {
		response, err := h.Admin.ListApprovals(h.t.Context(), &pb.ListApprovalsRequest{})
		open = response.GetApprovals()
		return err == nil && len(open) == count
	})
	return open
}

// expectWithdrawn waits until the question is gone and the bridge has finished with its request.
func (h *asking) expectWithdrawn(asked *pb.Approval) {
	h.t.Helper()
	testbed.Eventually(h.t, "no claim or wait file is left", func() bool {
		return len(glob(h.t, filepath.Join(h.IPCDir, ".bridge", "*", "*"))) == 0 &&
			len(glob(h.t, filepath.Join(h.IPCDir, family, "input-default", ipc.WaitFileName("*")))) == 0
	})
	h.awaitQuestions(0)
	if late := h.Try("approvals", "approve", asked.GetId()); late.Code == 0 {
		h.t.Fatalf("a withdrawn question was approved: %s", late.Stdout)
	}
}

// expectRetryRunsOnce shows too that nothing before it ran.
func (h *asking) expectRetryRunsOnce(q question) {
	h.t.Helper()
	retry := h.Start(h.agent(q.command))
	h.Run("approvals", "approve", h.awaitQuestions(1)[0].GetId())
	expect.Equal(h.t, retry.Exit(), 0)
	expect.Equal(h.t, q.done(h), 1)
}

func (h *asking) awaitOutput(p *testbed.Process, text string) {
	h.t.Helper()
	testbed.Eventually(h.t, "the agent is told "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func TestACommandThatEndsWithdrawsItsQuestion(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, h *asking, q question) {
		interrupted := h.Start(h.agent(q.command))
		asked := h.awaitQuestions(1)[0]
		h.awaitOutput(interrupted, "no channel is there")
		expect.Equal(t, interrupted.Stop(), 1)
		h.awaitOutput(interrupted, "failed (withdrawn): The request was withdrawn in time")
		h.expectWithdrawn(asked)

		late := h.Start(h.agent(q.command + " --timeout 1s"))
		expect.Equal(t, late.Exit(), 1)
		h.awaitOutput(late, "failed (withdrawn)")
		h.awaitQuestions(0)

		container := h.Start(h.Command("authority", strings.Fields("exec "+family+" -- ipc-bridge agent "+q.command)...))
		asked = h.awaitQuestions(1)[0]
		container.Kill()
		h.expectWithdrawn(asked)

		h.expectRetryRunsOnce(q)
	})
}

func TestAToolCallThatEndsWithdrawsItsQuestion(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, h *asking, q question) {
		watching, err := h.Admin.WatchApprovals(t.Context(), &pb.WatchApprovalsRequest{})
		expect.OK(t, err)
		_, err = watching.Header()
		expect.OK(t, err)

		server := h.agent("mcp")
		input, inputErr := server.StdinPipe()
		output, outputErr := server.StdoutPipe()
		expect.OK(t, inputErr, outputErr, server.Start())
		progress := make(chan string, 100)
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
				progress <- r.Params.Message
			},
		}).Connect(t.Context(), &mcp.IOTransport{Reader: output, Writer: input}, nil)
		expect.OK(t, err)
		call := func(ctx context.Context) *pb.Approval {
			params := &mcp.CallToolParams{Name: q.tool, Arguments: jsontext.Value(q.arguments)}
			params.SetProgressToken("token")
			go session.CallTool(ctx, params) //nolint:errcheck // it is abandoned
			return h.awaitQuestions(1)[0]
		}

		ctx, cancel := context.WithCancel(t.Context())
		asked := call(ctx)
		message := ""
		for !strings.Contains(message, "the owner's approval") {
			message = <-progress
		}
		if strings.Contains(message, "no channel") {
			t.Errorf("with the owner watching, the agent was told: %s", message)
		}
		cancel()
		h.expectWithdrawn(asked)

		asked = call(t.Context())
		expect.OK(t, input.Close(), server.Wait())
		h.expectWithdrawn(asked)

		h.expectRetryRunsOnce(q)
	})
}

func TestAWithdrawalOutlastsARestart(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, h *asking, q question) {
		for _, stopAndStart := range []struct{ stop, start func() }{
			{func() { h.bridge.Stop() }, func() { h.bridge = h.Bridge() }},
			{func() { h.authority.Kill() }, func() { h.authority = h.Serve() }},
		} {
			caller := h.Start(h.agent(q.command))
			asked := h.awaitQuestions(1)[0]
			stopAndStart.stop()
			caller.Kill()
			stopAndStart.start()
			h.expectWithdrawn(asked)
			expect.Equal(t, h.Reply(family, asked.GetRequestId()).Error.Code, refusal.Withdrawn)
		}
		h.expectRetryRunsOnce(q)
	})
}

func TestAWithdrawalThatComesTooLateGetsTheResult(t *testing.T) {
	t.Parallel()
	h := newAsking(t)
	posted, release := make(chan struct{}), make(chan struct{})
	h.sim.Intercept(func(r simulator.Request) *simulator.Fault {
		if strings.HasSuffix(r.Path, "/flash") {
			close(posted)
			<-release
		}
		return nil
	})
	caller := h.Start(h.agent("control flash"))
	<-posted
	expect.OK(t, caller.Process.Signal(syscall.SIGINT))
	h.awaitOutput(caller, "unconfirmed (no_reply)")
	close(release)

	var replies []string
	testbed.Eventually(t, "the reply comes", func() bool {
		replies = glob(t, h.ReplyPath(family, "*"))
		return len(replies) == 1
	})
	file, err := os.ReadFile(replies[0])
	expect.OK(t, err)
	expect.Equal(t, decode[ipc.RawReply](t, string(file)).Status, 200)
	expect.Equal(t, h.sim.Posts(), 1)
}

func TestAWithdrawalReachesOnlyItsOwnRequest(t *testing.T) {
	t.Parallel()
	h := newAsking(t)
	h.AddGroup("other", "trusted")
	run := ipc.RunHarness{Name: "notes", Subcommand: "echo"}
	send := func(folder string, waitFile ipc.WaitFile) {
		file, err := ipc.Request{ID: "same", Body: run, WaitFile: &waitFile}.Encode()
		expect.OK(t, err)
		h.WriteTaskFile(folder, "same.json", file)
	}
	// This caller sees its file under another id, as in a virtual machine, so the lack of a lock proves nothing.
	expect.OK(t, os.WriteFile(filepath.Join(h.IPCDir, family, "input-default", ipc.WaitFileName("same")), nil, 0o600))
	send(family, ipc.WaitFile{Lock: "1:1"})
	asked := h.awaitQuestions(1)[0]

	send("other", ipc.WaitFile{})
	expect.Equal(t, h.Reply("other", "same").Error.Code, refusal.Withdrawn)
	h.Run("approvals", "approve", asked.GetId())
	expect.Equal(t, h.Reply(family, "same").Error, nil)
}

func TestADeliveryThatAWithdrawalOvertookStartsNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start()
	id := ipc.NewID()
	_, err := h.Agent.Request(metadata.AppendToOutgoingContext(t.Context(), rpc.WithdrawnHeader, "true"), &pb.RequestRequest{
		Group: family, RequestId: id, Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock",
		Confirmation: new("Red:lock"),
	})
	h.expectRefused(err, refusal.Withdrawn)
	h.expectRefused(h.control(id, "lock"), refusal.Withdrawn)
	expect.Equal(t, h.sim.Posts(), 0)
}
