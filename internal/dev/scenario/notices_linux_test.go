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
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (r *rig) notices() []*pb.Notice {
	r.t.Helper()
	r.AdminConn.ResetConnectBackoff()
	response, err := r.Admin.ListNotices(r.t.Context(), &pb.ListNoticesRequest{})
	expect.OK(r.t, err)
	return response.GetNotices()
}

// awaitNotice waits for the only notice of a kind to be in a state.
func (r *rig) awaitNotice(kind, state string) (found *pb.Notice) {
	r.t.Helper()
	expect.Eventually(r.t, "the notice "+kind+" is "+state, func() bool {
		all := slices.DeleteFunc(r.notices(), func(n *pb.Notice) bool { return n.Kind != kind })
		if len(all) == 1 {
			found = all[0]
		}
		return len(all) == 1 && found.State == state
	})
	return found
}

func (r *rig) failATask(id string) {
	r.t.Helper()
	_, err := r.Agent.ScheduleTask(r.t.Context(), &pb.ScheduleTaskRequest{
		Group: family, RequestId: id, TaskId: id, Prompt: "p", ScheduleType: "once",
		ScheduleValue: time.Now().UTC().Format(time.RFC3339),
	})
	expect.OK(r.t, err)
	r.Start(r.Command("authority", "tasks", "dispatch", "--", "false"))
}

func TestACommandIsGivenEachNoticeOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	expect.Says(t, r.Try("notices", "follow", "--", "./absent").Stderr, "cannot be started")
	r.failATask("bins")
	expect.Says(t, r.awaitNotice("failed_task", "waiting").Text, `"bins" of control failed`)
	expect.Says(t, r.Try("status").Stdout, "Notices    off; 1 waiting")

	const script = `tee -a given | grep -qv lapsed_rule && env >environment`
	r.Start(r.Command("authority", "notices", "follow", "--", "sh", "-c", script))
	expect.Equal(t, r.awaitNotice("failed_task", "submitted").Channel, "admin socket: sh")
	environment, err := os.ReadFile(filepath.Join(r.Root, "environment"))
	expect.OK(t, err)
	expect.Equal(t, strings.Contains(string(environment), string(r.OneCLI.APIKey)), false)

	expect.Equal(t, service.Stop(), 0)
	r.Run("rules", "add", "ask", "--control", "lock", "--control", "unlock", "--for", "1s")
	expect.Says(t, r.Run("notices", "list"), "failed_task", "submitted")
	r.Serve()
	expect.Eventually(t, "the command has failed", func() bool { return r.awaitNotice("lapsed_rule", "uncertain").Detail != "" })
	expect.Says(t, r.Try("doctor").Stdout, "may not have reached you: 1")

	r.Run("rules", "add", "ask", "--control", "unlock")
	r.unlockLater()
	question := r.awaitNotice("question", "submitted")
	given, err := os.ReadFile(filepath.Join(r.Root, "given"))
	expect.OK(t, err)
	lines := slices.Collect(strings.Lines(string(given)))
	expect.Equal(t, len(lines), 3)
	expect.Says(t, lines[1], "Rule 1 has lapsed: ask before lock", "Rule 2 has lapsed")
	last := expect.JSON[map[string]string](t, lines[2])
	expect.Equal(t, []string{last["kind"], last["group"], last["ref"]}, []string{"question", family, question.Ref})
	expect.Says(t, last["text"], question.Text, "Unlock the doors")
	expect.Equal(t, r.sim.Posts(), 0)
}

func TestAnUncertainControlIsNoticedOnceEvenAfterAKill(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/unlock") {
			service.Kill()
		}
		if request.Method == "POST" {
			return &simulator.Fault{Drop: true}
		}
		return nil
	})
	r.expectRefused(r.control(ipc.NewID(), "lock"), refusal.Uncertain)
	expect.Says(t, r.awaitNotice("uncertain_control", "waiting").Text, "lock may or may not have reached Red")
	expect.Equal(t, r.control(ipc.NewID(), "unlock") != nil, true)
	r.awaitExit(service)

	r.Serve()
	stream, err := r.Admin.FollowNotices(t.Context(), &pb.FollowNoticesRequest{Channel: "test"})
	expect.OK(t, err)
	for _, action := range []string{"lock", "unlock"} {
		response, err := stream.Recv()
		expect.OK(t, err)
		expect.Says(t, response.Notice.Text, "Uncertain: "+action)
		report := &pb.ReportNoticeRequest{Id: response.Notice.Id, Submitted: true}
		_, err = r.Admin.ReportNotice(t.Context(), report)
		r.expectRefused(err, refusal.InvalidRequest)
		report.MessageId = "m-" + action
		_, err = r.Admin.ReportNotice(t.Context(), report)
		expect.OK(t, err)
	}
	all := r.notices()
	expect.Equal(t, len(all), 2)
	expect.Equal(t, []string{all[1].State, all[1].MessageId}, []string{"submitted", "m-unlock"})
}
