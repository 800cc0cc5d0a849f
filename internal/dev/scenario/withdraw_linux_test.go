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

// askingRig is a host on which both an unlock and a harness run ask the owner.
type askingRig struct {
	*rig
	authority, bridge *testbed.Process
}

func newAskingRig(t *testing.T) *askingRig {
	r := &askingRig{rig: newRig(t)}
	r.authority = r.start()
	r.Run("rules", "add", "ask", "--control", "unlock")
	r.bridge = r.Bridge()
	return r
}

// question is a request that asks the owner, as a command and as a tool.
type question struct {
	command, tool, arguments string
	// done is how often it was carried out.
	done func(*askingRig) int
}

var questions = map[string]question{
	"control": {"control unlock", "control_unlock", `{}`, func(r *askingRig) int { return r.sim.Posts() }},
	"harness": {
		"harness run notes add", "run_harness", `{"name":"notes","subcommand":"add"}`,
		func(r *askingRig) int {
			book, err := os.ReadFile(r.data("workspaces", family, "notes.txt"))
			expect.OK(r.t, err)
			return strings.Count(string(book), "\n")
		},
	},
}

func forEachQuestion(t *testing.T, test func(*testing.T, *askingRig, question)) {
	t.Parallel()
	for name, q := range questions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newAskingRig(t), q)
		})
	}
}

// agent prepares a command of family's outside a container, where a signal can reach it.
func (r *askingRig) agent(line string) *exec.Cmd {
	return r.Command("ipc-bridge", append([]string{"agent", "--dir", filepath.Join(r.IPCDir, family)}, strings.Fields(line)...)...)
}

func (r *askingRig) awaitQuestions(count int) (open []*pb.Approval) {
	r.t.Helper()
	expect.Eventually(r.t, "the right number of questions is open", func() bool {
		response, err := r.Admin.ListApprovals(r.t.Context(), &pb.ListApprovalsRequest{})
		open = response.GetApprovals()
		return err == nil && len(open) == count
	})
	return open
}

// expectWithdrawn waits until the question is gone and the bridge has finished with its request.
func (r *askingRig) expectWithdrawn(asked *pb.Approval) {
	r.t.Helper()
	expect.Eventually(r.t, "no claim or wait file is left", func() bool {
		return len(expect.Must(filepath.Glob(filepath.Join(r.IPCDir, ".bridge", "*", "*")))) == 0 &&
			len(expect.Must(filepath.Glob(filepath.Join(r.IPCDir, family, "input-default", ipc.WaitFileName("*"))))) == 0
	})
	r.awaitQuestions(0)
	if late := r.Try("approvals", "approve", asked.GetId()); late.Code == 0 {
		r.t.Fatalf("a withdrawn question was approved: %s", late.Stdout)
	}
}

// expectRetryRunsOnce shows too that nothing before it ran.
func (r *askingRig) expectRetryRunsOnce(q question) {
	r.t.Helper()
	retry := r.Start(r.agent(q.command))
	r.Run("approvals", "approve", r.awaitQuestions(1)[0].GetId())
	expect.Equal(r.t, retry.Exit(), 0)
	expect.Equal(r.t, q.done(r), 1)
}

func (r *askingRig) awaitOutput(p *testbed.Process, text string) {
	r.t.Helper()
	expect.Eventually(r.t, "the agent is told "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func TestACommandThatEndsWithdrawsItsQuestion(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, r *askingRig, q question) {
		interrupted := r.Start(r.agent(q.command))
		asked := r.awaitQuestions(1)[0]
		r.awaitOutput(interrupted, "no channel is there")
		expect.Equal(t, interrupted.Stop(), 1)
		r.awaitOutput(interrupted, "failed (withdrawn): The request was withdrawn in time")
		r.expectWithdrawn(asked)

		late := r.Start(r.agent(q.command + " --timeout 1s"))
		expect.Equal(t, late.Exit(), 1)
		r.awaitOutput(late, "failed (withdrawn)")
		r.awaitQuestions(0)

		container := r.Start(r.Command("authority", strings.Fields("exec "+family+" -- ipc-bridge agent "+q.command)...))
		asked = r.awaitQuestions(1)[0]
		container.Kill()
		r.expectWithdrawn(asked)

		r.expectRetryRunsOnce(q)
	})
}

func TestAToolCallThatEndsWithdrawsItsQuestion(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, r *askingRig, q question) {
		watching, err := r.Admin.WatchApprovals(t.Context(), &pb.WatchApprovalsRequest{})
		expect.OK(t, err)
		_, err = watching.Header()
		expect.OK(t, err)

		server := r.agent("mcp")
		input, inputErr := server.StdinPipe()
		output, outputErr := server.StdoutPipe()
		expect.OK(t, inputErr, outputErr, server.Start())
		progress := make(chan string, 100)
		session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, request *mcp.ProgressNotificationClientRequest) {
				progress <- request.Params.Message
			},
		}).Connect(t.Context(), &mcp.IOTransport{Reader: output, Writer: input}, nil)
		expect.OK(t, err)
		call := func(ctx context.Context) *pb.Approval {
			params := &mcp.CallToolParams{Name: q.tool, Arguments: jsontext.Value(q.arguments)}
			params.SetProgressToken("token")
			go session.CallTool(ctx, params) //nolint:errcheck // it is abandoned
			return r.awaitQuestions(1)[0]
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
		r.expectWithdrawn(asked)

		asked = call(t.Context())
		expect.OK(t, input.Close(), server.Wait())
		r.expectWithdrawn(asked)

		r.expectRetryRunsOnce(q)
	})
}

func TestAWithdrawalOutlastsARestart(t *testing.T) {
	forEachQuestion(t, func(t *testing.T, r *askingRig, q question) {
		for _, stopAndStart := range []struct{ stop, start func() }{
			{func() { r.bridge.Stop() }, func() { r.bridge = r.Bridge() }},
			{func() { r.authority.Kill() }, func() { r.authority = r.Serve() }},
		} {
			caller := r.Start(r.agent(q.command))
			asked := r.awaitQuestions(1)[0]
			stopAndStart.stop()
			caller.Kill()
			stopAndStart.start()
			r.expectWithdrawn(asked)
			expect.Equal(t, r.Reply(family, asked.GetRequestId()).Error.Code, refusal.Withdrawn)
		}
		r.expectRetryRunsOnce(q)
	})
}

func TestAWithdrawalThatComesTooLateGetsTheResult(t *testing.T) {
	t.Parallel()
	r := newAskingRig(t)
	posted, release := make(chan struct{}), make(chan struct{})
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/flash") {
			close(posted)
			<-release
		}
		return nil
	})
	caller := r.Start(r.agent("control flash"))
	<-posted
	expect.OK(t, caller.Process.Signal(syscall.SIGINT))
	r.awaitOutput(caller, "unconfirmed (no_reply)")
	close(release)

	var replies []string
	expect.Eventually(t, "the reply comes", func() bool {
		replies = expect.Must(filepath.Glob(r.ReplyPath(family, "*")))
		return len(replies) == 1
	})
	file, err := os.ReadFile(replies[0])
	expect.OK(t, err)
	expect.Equal(t, expect.JSON[ipc.RawReply](t, string(file)).Status, 200)
	expect.Equal(t, r.sim.Posts(), 1)
}

func TestAWithdrawalReachesOnlyItsOwnRequest(t *testing.T) {
	t.Parallel()
	r := newAskingRig(t)
	r.AddGroup("other", "trusted")
	run := ipc.RunHarness{Name: "notes", Subcommand: "echo"}
	send := func(folder string, waitFile ipc.WaitFile) {
		file, err := ipc.Request{ID: "same", Body: run, WaitFile: &waitFile}.Encode()
		expect.OK(t, err)
		r.WriteTaskFile(folder, "same.json", file)
	}
	// This caller sees its file under another id, as in a virtual machine, so the lack of a lock proves nothing.
	expect.OK(t, os.WriteFile(filepath.Join(r.IPCDir, family, "input-default", ipc.WaitFileName("same")), nil, 0o600))
	send(family, ipc.WaitFile{Lock: "1:1"})
	asked := r.awaitQuestions(1)[0]

	send("other", ipc.WaitFile{})
	expect.Equal(t, r.Reply("other", "same").Error.Code, refusal.Withdrawn)
	r.Run("approvals", "approve", asked.GetId())
	expect.Equal(t, r.Reply(family, "same").Error, nil)
}

func TestADeliveryThatAWithdrawalOvertookStartsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	id := ipc.NewID()
	_, err := r.Agent.Request(metadata.AppendToOutgoingContext(t.Context(), rpc.WithdrawnHeader, "true"), &pb.RequestRequest{
		Group: family, RequestId: id, Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/lock",
		Confirmation: new("Red:lock"),
	})
	r.expectRefused(err, refusal.Withdrawn)
	r.expectRefused(r.control(id, "lock"), refusal.Withdrawn)
	expect.Equal(t, r.sim.Posts(), 0)
}
