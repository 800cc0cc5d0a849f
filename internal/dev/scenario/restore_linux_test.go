package scenario_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// backUp runs the manual's backup on a stopped host, and returns the manual's restore.
func backUp(t *testing.T, h *testbed.Host) (restore func()) {
	run := func(script string) {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Env, cmd.Dir = h.Environ(), h.Root
		if result := testbed.Finish(t, cmd); result.Code != 0 {
			t.Fatal(result.Stderr)
		}
	}
	run(`(umask 077 && tar -C "$DATA_DIR" -czf authority-backup.tar.gz tessie-authority authority workspaces)`)
	return func() {
		run(`mv "$DATA_DIR" "$DATA_DIR.old"; mkdir -m 700 "$DATA_DIR"; tar -C "$DATA_DIR" -xpzf authority-backup.tar.gz`)
	}
}

func (h *host) addTask(id, scheduleType, value string) {
	h.t.Helper()
	_, err := h.Agent.ScheduleTask(h.t.Context(), &pb.ScheduleTaskRequest{
		Group: family, RequestId: id, TaskId: id, Prompt: "p", ScheduleType: scheduleType, ScheduleValue: value,
	})
	expect.OK(h.t, err)
}

// runner connects one, and returns what waits for its next dispatch and reports that as done.
func (h *host) runner() (next func() *pb.DispatchTasksResponse) {
	ctx, cancel := context.WithTimeout(h.t.Context(), testbed.Patience)
	h.t.Cleanup(cancel)
	stream, err := h.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
	expect.OK(h.t, err)
	return func() *pb.DispatchTasksResponse {
		h.t.Helper()
		d, err := stream.Recv()
		expect.OK(h.t, err)
		_, err = h.Admin.ReportDispatch(ctx, &pb.ReportDispatchRequest{DispatchId: d.GetDispatchId(), Succeeded: true})
		expect.OK(h.t, err)
		return d
	}
}

// claim asks for the task's last run, whichever that is by now.
func (h *host) claim(id string, perDate bool) bool {
	h.t.Helper()
	listed, err := h.Admin.ListTasks(h.t.Context(), &pb.ListTasksRequest{})
	expect.OK(h.t, err)
	tasks := listed.GetTasks()
	run := tasks[slices.IndexFunc(tasks, func(t *pb.Task) bool { return t.GetId() == id })].GetLastRun()
	response, err := h.Agent.ClaimOccurrence(h.t.Context(), &pb.ClaimOccurrenceRequest{
		Group: family, RequestId: ipc.NewID(), TaskId: id, ScheduledFor: run.GetScheduledFor(), PerDate: perDate,
	})
	expect.OK(h.t, err)
	return response.GetClaimed()
}

func now() string { return time.Now().UTC().Format(time.RFC3339) }

func TestARestoreRepeatsNoTaskWithoutTheOwner(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.addTask("once", "once", now())
	h.addTask("by-hand", "once", "2999-01-01T00:00:00Z")
	h.Run("tasks", "run", "by-hand")
	service.Stop()
	restore := backUp(t, h.Host)
	service = h.Serve()
	next := h.runner()
	expect.Equal(t, next().GetTask().GetId()+" "+next().GetTask().GetId(), "once by-hand")
	service.Stop()

	restore()
	service = h.Serve()
	for _, view := range []string{h.Run("status"), h.Try("doctor").Stdout, service.Output(), h.Run("resume")} {
		expect.Says(t, view, "restored or copied", "revoked")
	}
	expect.Equal(t, len(h.effects(audit.KindService, "restore")), 1)
	expect.Says(t, h.Try("doctor").Stdout, `"once"`)
	_, err := h.Agent.ResumeTask(t.Context(), &pb.ResumeTaskRequest{Group: family, RequestId: "r", TaskId: "once"})
	h.expectRefused(err, refusal.Denied)
	service.Kill()
	h.Serve()
	next = h.runner()
	h.addTask("new", "once", time.Now().Add(time.Second).UTC().Format(time.RFC3339))
	expect.Equal(t, next().GetTask().GetId(), "new") // either of the others would have come first

	h.Run("tasks", "resume", "once")
	expect.Equal(t, []any{next().GetTask().GetId(), h.claim("once", true)}, []any{"once", true})
	expect.Equal(t, len(h.effects(audit.KindDispatch, "dispatch")), 2)
}

func TestARestoreRepeatsNoDueTimeAndNoClaimButAMoveLosesNeither(t *testing.T) {
	t.Parallel()
	for _, resume := range []string{"resume", "resume --moved"} {
		t.Run(resume, func(t *testing.T) {
			t.Parallel()
			h := newHost(t)
			h.Zone = simulator.ZoneWhereItIs(12).String() // so that all is on one date
			service := h.start()
			h.addTask("often", "cron", "* * * * * *")
			h.runner()()
			service.Stop()
			restore := backUp(t, h.Host)
			time.Sleep(time.Second) // it falls due again
			restore()
			restoredAt := time.Now()
			h.Run(strings.Fields(resume)...)
			h.Serve()
			moved := resume != "resume"
			expect.Equal(t, h.claim("often", false), moved)
			d := h.runner()()
			h.Run("pause")
			due, err := time.Parse(time.RFC3339, d.GetScheduledFor())
			expect.OK(t, err)
			expect.Equal(t, due.Before(restoredAt), moved)
			expect.Equal(t, []bool{h.claim("often", false), h.claim("often", true)}, []bool{true, moved})
		})
	}
}

func TestARestoreRepeatsNoTaskFile(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.grantEcho()
	unlock := ipc.Vehicle{
		Method: "POST", Path: "/" + simulator.OwnedVIN + "/command/unlock", Confirmation: new("Red:unlock"),
	}
	bodies := map[string]ipc.Body{
		"known": unlock, "unlock": unlock, "run": ipc.RunHarness{Name: "notes", Subcommand: "echo"},
		"schedule": ipc.ScheduleTask{Prompt: "p", ScheduleType: "once", ScheduleValue: now()},
	}
	writtenAt := time.Now()
	deliver := func(ids ...string) (codes []refusal.Code) {
		for i, name := range ids {
			id := fmt.Sprintf("%032x", name)
			ids[i] = h.Send(family, id, bodies[name])
			expect.OK(t, os.Chtimes(h.TaskPath(family, id+ipc.RequestSuffix), writtenAt, writtenAt))
		}
		defer h.Bridge().Stop()
		for _, id := range ids {
			codes = append(codes, "")
			if reply := h.Reply(family, id); reply.Error != nil {
				codes[len(codes)-1] = reply.Error.Code
			}
		}
		return codes
	}
	deliver("known")
	service.Stop()
	restore := backUp(t, h.Host)
	service = h.Serve()
	expect.Equal(t, deliver("unlock", "run", "schedule"), []refusal.Code{"", "", ""})
	service.Stop()

	restore()
	h.Run("resume")
	h.Serve()
	expect.Equal(t, deliver("known", "unlock", "run", "schedule"),
		[]refusal.Code{"", refusal.Uncertain, refusal.Uncertain, refusal.Uncertain})
	expect.Equal(t, h.sim.Posts(), 2)
	expect.Equal(t, h.Run("tasks", "list", "--json"), "[]\n")
	expect.OK(t, h.control(ipc.NewID(), "lock"), h.echo(ipc.NewID()), h.schedule(family, "new", "p"))
}

func TestARestoreRepeatsNoNotice(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.failATask("bins")
	h.awaitNotice("failed_task", "waiting")
	h.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			service.Kill()
		}
		return nil
	})
	_ = h.control(ipc.NewID(), "unlock") // the next start tells of it
	h.Run("rules", "add", "ask", "--control", "lock", "--for", "1s")
	restore := backUp(t, h.Host)
	again := h.Serve()
	h.PairPhone()
	for _, kind := range []string{"failed_task", "uncertain_control", "lapsed_rule"} {
		h.awaitNotice(kind, "submitted")
	}
	again.Stop()

	restore()
	h.Serve()
	h.Run("resume")
	bot := h.PairPhone() // a new one, with no messages yet
	h.Run("rules", "add", "ask", "--control", "flash", "--for", "1s")
	expect.Says(t, h.awaitNotice("lapsed_rule", "submitted").Text, "flash")
	expect.Says(t, h.awaitNotice("failed_task", "not_sent").Detail, "backup")
	expect.Equal(t, len(bot.Messages()), 1)
	expect.Equal(t, strings.Contains(bot.Messages()[0].Text, "before lock"), false)
}

func TestARestoreRepeatsNoLateNoticeAndNoEmail(t *testing.T) {
	h := newLateHost(t, (*testbed.Host).WithDirectTessie)
	expect.OK(t, h.approve(h.prepare()))
	h.service.Stop()
	restore := backUp(t, h.Host)
	h.restart()
	expect.OK(t, h.poll())
	h.service.Stop()

	restore()
	h.restart()
	expect.OK(t, h.poll()) // a pause stops no notice
	h.Run("resume")
	expect.OK(t, h.poll())
	notices, emails := h.sent()
	expect.Equal(t, []int{notices, emails}, []int{1, 1})
	expect.Says(t, h.Run("late", "status"), "cancelled", "restored")
}

func TestARestoreRepeatsNoChargingNotice(t *testing.T) {
	e := newEvening(t)
	service := e.Serve()
	bot := e.PairPhone()
	poll := func() string {
		response, err := e.Agent.RunWorkflow(t.Context(), &pb.RunWorkflowRequest{
			Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_ChargePoll{ChargePoll: &pb.NoArguments{}},
		})
		expect.OK(t, err)
		return response.GetDataJson()
	}
	// A poll with no channel raises the limit, and leaves the notice to a later one.
	e.Run("telegram", "unpair")
	testbed.Eventually(t, "the phone has left", func() bool { return strings.Contains(e.Run("status"), "Notices    off") })
	expect.Says(t, poll(), "no_channel")
	service.Stop()
	restore := backUp(t, e.Host)
	serveWithPhone := func() {
		service = e.Serve()
		e.Run("telegram", "pair", "--user", fmt.Sprint(testbed.PhoneUser))
		e.AwaitChannel()
	}
	serveWithPhone()
	expect.Says(t, poll(), "submitted")
	service.Stop()
	sent := len(bot.Messages())

	restore()
	serveWithPhone()
	e.Run("resume")
	expect.Says(t, poll(), "already_attempted")
	expect.Equal(t, []int{len(bot.Messages()), e.tessie.Posts()}, []int{sent, 1})
}

func TestASnapshotThatWasRolledBackNeedsTheOwnersWord(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.addTask("once", "once", now())
	expect.Says(t, h.Try("init", "--restored").Stderr, "stop the authority")
	service.Kill()
	expect.Equal(t, h.isPaused(), false)
	expect.Says(t, h.Run("init", "--restored"), "paused")
	expect.Says(t, h.Try("status").Stdout, "PAUSED", "restored or copied", "authority resume")
	expect.Says(t, h.Run("tasks", "list"), "paused")
}

func TestDataThatIsNotYetMigratedCanBePausedOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, take := range map[string]func(string){"no_blocks": takeBlocks, "no_inodes": takeInodes} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inNamespace(t, asMounter, func() {
				h := newHostOnSmallDisk(t)
				h.Run("init")
				expect.OK(t, os.RemoveAll(h.data("authority")), os.Mkdir(h.data("authority"), 0o700))
				for _, file := range []string{"state.db", "lock"} {
					released, err := fs.ReadFile(os.DirFS("../compat/testdata/v0.1/data/authority"), file)
					expect.OK(t, err, os.WriteFile(h.data("authority", file), released, 0o600))
				}
				expect.OK(t, os.WriteFile(h.data("authority", "events-000000000001.jsonl"), nil, 0o600))
				junk := filepath.Join(h.DataDir, "junk")
				expect.OK(t, os.Mkdir(junk, 0o700))
				take(junk)
				expect.Equal(t, h.Try("init").Code, 1)
				expect.Says(t, h.Run("pause"), "Paused")
				expect.OK(t, os.RemoveAll(junk))
				h.Serve()
				expect.Equal(t, len(h.effects(audit.KindService, "pause")), 1)
			})
		})
	}
}
