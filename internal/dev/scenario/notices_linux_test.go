package scenario_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (h *host) notices() []*pb.Notice {
	h.t.Helper()
	h.AdminConn.ResetConnectBackoff()
	response, err := h.Admin.ListNotices(h.t.Context(), &pb.ListNoticesRequest{})
	expect.OK(h.t, err)
	return response.GetNotices()
}

// awaitNotice waits for the only notice of a kind to be in a state.
func (h *host) awaitNotice(kind, state string) (found *pb.Notice) {
	h.t.Helper()
	testbed.Eventually(h.t, "the notice "+kind+" is "+state, func() bool {
		all := slices.DeleteFunc(h.notices(), func(n *pb.Notice) bool { return n.Kind != kind })
		if len(all) == 1 {
			found = all[0]
		}
		return len(all) == 1 && found.State == state
	})
	return found
}

func (h *host) failATask(id string) {
	h.t.Helper()
	_, err := h.Agent.ScheduleTask(h.t.Context(), &pb.ScheduleTaskRequest{
		Group: family, RequestId: id, TaskId: id, Prompt: "p", ScheduleType: "once",
		ScheduleValue: time.Now().UTC().Format(time.RFC3339),
	})
	expect.OK(h.t, err)
	h.Start(h.Command("authority", "tasks", "dispatch", "--", "false"))
}

func TestACommandIsGivenEachNoticeOnce(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	expect.Says(t, h.Try("notices", "follow", "--", "./absent").Stderr, "cannot be started")
	h.failATask("bins")
	expect.Says(t, h.awaitNotice("failed_task", "waiting").Text, `"bins" of control failed`)
	expect.Says(t, h.Try("status").Stdout, "Notices    off; 1 waiting")

	const script = `tee -a given | grep -qv lapsed_rule && env >environment`
	h.Start(h.Command("authority", "notices", "follow", "--", "sh", "-c", script))
	expect.Equal(t, h.awaitNotice("failed_task", "submitted").Channel, "admin socket: sh")
	environment, err := os.ReadFile(filepath.Join(h.Root, "environment"))
	expect.OK(t, err)
	expect.Equal(t, strings.Contains(string(environment), string(h.OneCLI.APIKey)), false)

	expect.Equal(t, service.Stop(), 0)
	h.Run("rules", "add", "ask", "--control", "lock", "--control", "unlock", "--for", "1s")
	expect.Says(t, h.Run("notices", "list"), "failed_task", "submitted")
	h.Serve()
	testbed.Eventually(t, "the command has failed", func() bool { return h.awaitNotice("lapsed_rule", "uncertain").Detail != "" })
	expect.Says(t, h.Try("doctor").Stdout, "may not have reached you: 1")

	h.Run("rules", "add", "ask", "--control", "unlock")
	h.unlockLater()
	question := h.awaitNotice("question", "submitted")
	given, err := os.ReadFile(filepath.Join(h.Root, "given"))
	expect.OK(t, err)
	lines := slices.Collect(strings.Lines(string(given)))
	expect.Equal(t, len(lines), 3)
	expect.Says(t, lines[1], "Rule 1 has lapsed: ask before lock", "Rule 2 has lapsed")
	last := decode[map[string]string](t, lines[2])
	expect.Equal(t, []string{last["kind"], last["group"], last["ref"]}, []string{"question", family, question.Ref})
	expect.Says(t, last["text"], question.Text, "Unlock the doors")
	expect.Equal(t, h.sim.Posts(), 0)
}

func TestAnUncertainControlIsNoticedOnceEvenAfterAKill(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/unlock") {
			service.Kill()
		}
		if request.Method == "POST" {
			return &simulator.Fault{Drop: true}
		}
		return nil
	})
	h.expectRefused(h.control(ipc.NewID(), "lock"), refusal.Uncertain)
	expect.Says(t, h.awaitNotice("uncertain_control", "waiting").Text, "lock may or may not have reached Red")
	expect.Equal(t, h.control(ipc.NewID(), "unlock") != nil, true)
	h.awaitExit(service)

	h.Serve()
	stream, err := h.Admin.FollowNotices(t.Context(), &pb.FollowNoticesRequest{Channel: "test"})
	expect.OK(t, err)
	for _, action := range []string{"lock", "unlock"} {
		response, err := stream.Recv()
		expect.OK(t, err)
		expect.Says(t, response.Notice.Text, "Uncertain: "+action)
		report := &pb.ReportNoticeRequest{Id: response.Notice.Id, Submitted: true}
		_, err = h.Admin.ReportNotice(t.Context(), report)
		h.expectRefused(err, refusal.InvalidRequest)
		report.MessageId = "m-" + action
		_, err = h.Admin.ReportNotice(t.Context(), report)
		expect.OK(t, err)
	}
	all := h.notices()
	expect.Equal(t, len(all), 2)
	expect.Equal(t, []string{all[1].State, all[1].MessageId}, []string{"submitted", "m-unlock"})
}
