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

func (r *rig) addTask(id, scheduleType, value string) {
	r.t.Helper()
	_, err := r.Agent.ScheduleTask(r.t.Context(), &pb.ScheduleTaskRequest{
		Group: family, RequestId: id, TaskId: id, Prompt: "p", ScheduleType: scheduleType, ScheduleValue: value,
	})
	expect.OK(r.t, err)
}

// runner connects one, and returns what waits for its next dispatch and reports that as done.
func (r *rig) runner() (next func() *pb.DispatchTasksResponse) {
	ctx, cancel := context.WithTimeout(r.t.Context(), expect.Patience)
	r.t.Cleanup(cancel)
	stream, err := r.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
	expect.OK(r.t, err)
	return func() *pb.DispatchTasksResponse {
		r.t.Helper()
		d, err := stream.Recv()
		expect.OK(r.t, err)
		_, err = r.Admin.ReportDispatch(ctx, &pb.ReportDispatchRequest{DispatchId: d.GetDispatchId(), Succeeded: true})
		expect.OK(r.t, err)
		return d
	}
}

// claim asks for the task's last run, whichever that is by now.
func (r *rig) claim(id string, perDate bool) bool {
	r.t.Helper()
	listed, err := r.Admin.ListTasks(r.t.Context(), &pb.ListTasksRequest{})
	expect.OK(r.t, err)
	tasks := listed.GetTasks()
	run := tasks[slices.IndexFunc(tasks, func(t *pb.Task) bool { return t.GetId() == id })].GetLastRun()
	response, err := r.Agent.ClaimOccurrence(r.t.Context(), &pb.ClaimOccurrenceRequest{
		Group: family, RequestId: ipc.NewID(), TaskId: id, ScheduledFor: run.GetScheduledFor(), PerDate: perDate,
	})
	expect.OK(r.t, err)
	return response.GetClaimed()
}

func now() string { return time.Now().UTC().Format(time.RFC3339) }

func TestARestoreRepeatsNoTaskWithoutTheOwner(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.addTask("once", "once", now())
	r.addTask("by-hand", "once", "2999-01-01T00:00:00Z")
	r.Run("tasks", "run", "by-hand")
	service.Stop()
	restore := backUp(t, r.Host)
	service = r.Serve()
	next := r.runner()
	expect.Equal(t, next().GetTask().GetId()+" "+next().GetTask().GetId(), "once by-hand")
	service.Stop()

	restore()
	service = r.Serve()
	for _, view := range []string{r.Run("status"), r.Try("doctor").Stdout, service.Output(), r.Run("resume")} {
		expect.Says(t, view, "restored or copied", "revoked")
	}
	expect.Equal(t, len(r.effects(audit.KindService, "restore")), 1)
	expect.Says(t, r.Try("doctor").Stdout, `"once"`)
	_, err := r.Agent.ResumeTask(t.Context(), &pb.ResumeTaskRequest{Group: family, RequestId: "r", TaskId: "once"})
	r.expectRefused(err, refusal.Denied)
	service.Kill()
	r.Serve()
	next = r.runner()
	r.addTask("new", "once", time.Now().Add(time.Second).UTC().Format(time.RFC3339))
	expect.Equal(t, next().GetTask().GetId(), "new") // either of the others would have come first

	r.Run("tasks", "resume", "once")
	expect.Equal(t, []any{next().GetTask().GetId(), r.claim("once", true)}, []any{"once", true})
	expect.Equal(t, len(r.effects(audit.KindDispatch, "dispatch")), 2)
}

func TestARestoreRepeatsNoDueTimeAndNoClaimButAMoveLosesNeither(t *testing.T) {
	t.Parallel()
	for _, resume := range []string{"resume", "resume --moved"} {
		t.Run(resume, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.Zone = simulator.ZoneWhereItIs(12).String() // so that all is on one date
			service := r.start()
			r.addTask("often", "cron", "* * * * * *")
			r.runner()()
			service.Stop()
			restore := backUp(t, r.Host)
			time.Sleep(time.Second) // it falls due again
			restore()
			restoredAt := time.Now()
			r.Run(strings.Fields(resume)...)
			r.Serve()
			moved := resume != "resume"
			expect.Equal(t, r.claim("often", false), moved)
			d := r.runner()()
			r.Run("pause")
			due, err := time.Parse(time.RFC3339, d.GetScheduledFor())
			expect.OK(t, err)
			expect.Equal(t, due.Before(restoredAt), moved)
			expect.Equal(t, []bool{r.claim("often", false), r.claim("often", true)}, []bool{true, moved})
		})
	}
}

func TestARestoreRepeatsNoTaskFile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.grantEcho()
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
			ids[i] = r.Send(family, id, bodies[name])
			expect.OK(t, os.Chtimes(r.TaskPath(family, id+ipc.RequestSuffix), writtenAt, writtenAt))
		}
		defer r.Bridge().Stop()
		for _, id := range ids {
			codes = append(codes, "")
			if reply := r.Reply(family, id); reply.Error != nil {
				codes[len(codes)-1] = reply.Error.Code
			}
		}
		return codes
	}
	deliver("known")
	service.Stop()
	restore := backUp(t, r.Host)
	service = r.Serve()
	expect.Equal(t, deliver("unlock", "run", "schedule"), []refusal.Code{"", "", ""})
	service.Stop()

	restore()
	r.Run("resume")
	r.Serve()
	expect.Equal(t, deliver("known", "unlock", "run", "schedule"),
		[]refusal.Code{"", refusal.Uncertain, refusal.Uncertain, refusal.Uncertain})
	expect.Equal(t, r.sim.Posts(), 2)
	expect.Equal(t, r.Run("tasks", "list", "--json"), "[]\n")
	expect.OK(t, r.control(ipc.NewID(), "lock"), r.echo(ipc.NewID()), r.schedule(family, "new", "p"))
}

func TestARestoreRepeatsNoNotice(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.failATask("bins")
	r.awaitNotice("failed_task", "waiting")
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == "POST" {
			service.Kill()
		}
		return nil
	})
	_ = r.control(ipc.NewID(), "unlock") // the next start tells of it
	r.Run("rules", "add", "ask", "--control", "lock", "--for", "1s")
	restore := backUp(t, r.Host)
	again := r.Serve()
	r.PairPhone()
	for _, kind := range []string{"failed_task", "uncertain_control", "lapsed_rule"} {
		r.awaitNotice(kind, "submitted")
	}
	again.Stop()

	restore()
	r.Serve()
	r.Run("resume")
	bot := r.PairPhone() // a new one, with no messages yet
	r.Run("rules", "add", "ask", "--control", "flash", "--for", "1s")
	expect.Says(t, r.awaitNotice("lapsed_rule", "submitted").Text, "flash")
	expect.Says(t, r.awaitNotice("failed_task", "not_sent").Detail, "backup")
	expect.Equal(t, len(bot.Messages()), 1)
	expect.Equal(t, strings.Contains(bot.Messages()[0].Text, "before lock"), false)
}

func TestARestoreRepeatsNoLateNoticeAndNoEmail(t *testing.T) {
	r := newLateRig(t, (*testbed.Host).WithDirectTessie)
	expect.OK(t, r.approve(r.prepare()))
	r.service.Stop()
	restore := backUp(t, r.Host)
	r.restart()
	expect.OK(t, r.poll())
	r.service.Stop()

	restore()
	r.restart()
	expect.OK(t, r.poll()) // a pause stops no notice
	r.Run("resume")
	expect.OK(t, r.poll())
	notices, emails := r.sent()
	expect.Equal(t, []int{notices, emails}, []int{1, 1})
	expect.Says(t, r.Run("late", "status"), "cancelled", "restored")
}

func TestARestoreRepeatsNoChargingNotice(t *testing.T) {
	r := newEveningRig(t)
	service := r.Serve()
	bot := r.PairPhone()
	poll := func() string {
		response, err := r.Agent.RunWorkflow(t.Context(), &pb.RunWorkflowRequest{
			Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_ChargePoll{ChargePoll: &pb.NoArguments{}},
		})
		expect.OK(t, err)
		return response.GetDataJson()
	}
	// A poll with no channel raises the limit, and leaves the notice to a later one.
	r.Run("telegram", "unpair")
	expect.Eventually(t, "the phone has left", func() bool { return strings.Contains(r.Run("status"), "Notices    off") })
	expect.Says(t, poll(), "no_channel")
	service.Stop()
	restore := backUp(t, r.Host)
	serveWithPhone := func() {
		service = r.Serve()
		r.Run("telegram", "pair", "--user", fmt.Sprint(testbed.PhoneUser))
		r.AwaitChannel()
	}
	serveWithPhone()
	expect.Says(t, poll(), "submitted")
	service.Stop()
	sent := len(bot.Messages())

	restore()
	serveWithPhone()
	r.Run("resume")
	expect.Says(t, poll(), "already_attempted")
	expect.Equal(t, []int{len(bot.Messages()), r.tessie.Posts()}, []int{sent, 1})
}

func TestASnapshotThatWasRolledBackNeedsTheOwnersWord(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.addTask("once", "once", now())
	expect.Says(t, r.Try("init", "--restored").Stderr, "stop the authority")
	service.Kill()
	expect.Equal(t, r.isPaused(), false)
	expect.Says(t, r.Run("init", "--restored"), "paused")
	expect.Says(t, r.Try("status").Stdout, "PAUSED", "restored or copied", "authority resume")
	expect.Says(t, r.Run("tasks", "list"), "paused")
}

func TestDataThatIsNotYetMigratedCanBePausedOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, take := range map[string]func(string){"no_blocks": takeBlocks, "no_inodes": takeInodes} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inNamespace(t, asMounter, func() {
				r := newRigOnSmallDisk(t)
				r.Run("init")
				expect.OK(t, os.RemoveAll(r.data("authority")), os.Mkdir(r.data("authority"), 0o700))
				for _, file := range []string{"state.db", "lock"} {
					released, err := fs.ReadFile(os.DirFS("../compat/testdata/v0.1/data/authority"), file)
					expect.OK(t, err, os.WriteFile(r.data("authority", file), released, 0o600))
				}
				expect.OK(t, os.WriteFile(r.data("authority", "events-000000000001.jsonl"), nil, 0o600))
				junk := filepath.Join(r.DataDir, "junk")
				expect.OK(t, os.Mkdir(junk, 0o700))
				take(junk)
				expect.Equal(t, r.Try("init").Code, 1)
				expect.Says(t, r.Run("pause"), "Paused")
				expect.OK(t, os.RemoveAll(junk))
				r.Serve()
				expect.Equal(t, len(r.effects(audit.KindService, "pause")), 1)
			})
		})
	}
}
