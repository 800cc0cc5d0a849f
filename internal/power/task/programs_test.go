package task_test

import (
	"database/sql"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) { testbed.Main(m) }

type host struct {
	*testbed.Host
	t         testing.TB
	authority *testbed.Process
}

func serve(t testing.TB) *host {
	h := &host{Host: testbed.New(t), t: t}
	h.TasksEnabled = true
	h.authority = h.Serve()
	h.AddGroup("main", "main")
	h.AddGroup("family", "trusted")
	return h
}

func (h *host) same(got, want any) {
	h.t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		h.t.Error(diff)
	}
}

func (h *host) read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...)) // a missing file reads as empty
	return string(data)
}

func once(id, at string) *pb.ScheduleTaskRequest {
	return &pb.ScheduleTaskRequest{Group: "family", RequestId: "make-" + id, TaskId: id, Prompt: "do " + id, ScheduleType: "once", ScheduleValue: at}
}

func (h *host) scheduleDue(id string) {
	h.t.Helper()
	_, err := h.Agent.ScheduleTask(h.t.Context(), once(id, "2020-01-01T00:00:00Z"))
	expect.OK(h.t, err)
}

// awaitRuns waits until the tasks' last runs, in order, have those outcomes.
func (h *host) awaitRuns(want string) {
	h.t.Helper()
	testbed.Eventually(h.t, "the runs are "+want, func() bool {
		listed, err := h.Admin.ListTasks(h.t.Context(), &pb.ListTasksRequest{})
		var got []string
		for _, t := range listed.GetTasks() {
			got = append(got, t.GetId()+":"+t.GetLastRun().GetOutcome())
		}
		return err == nil && strings.Join(got, " ") == want
	})
}

func TestTheAgentService(t *testing.T) {
	t.Parallel()
	h, ctx := serve(t), t.Context()
	scheduled, err := h.Agent.ScheduleTask(ctx, once("a", "2040-01-01T00:00:00"))
	expect.OK(t, err)
	h.same(scheduled, &pb.ScheduleTaskResponse{TaskId: "a", NextRun: new("2040-01-01T00:00:00.000Z")})
	h.same(strings.Contains(h.read(h.IPCDir, "family", ipc.TaskSnapshot), `"id":"a"`), true)

	updated, err := h.Agent.UpdateTask(ctx, &pb.UpdateTaskRequest{Group: "main", RequestId: "u", TaskId: "a", Timezone: new("local")})
	expect.OK(t, err)
	h.same(updated.GetNextRun(), scheduled.GetNextRun())
	_, err = h.Agent.PauseTask(ctx, &pb.PauseTaskRequest{Group: "family", RequestId: "p", TaskId: "a"})
	expect.OK(t, err)
	h.same(h.Run("timezone", "Asia/Tokyo"), "Your zone is now Asia/Tokyo. Local tasks rescheduled: 1.\n")
	h.same(h.Run("timezone"), "Asia/Tokyo\n")
	h.same(strings.Join(strings.Fields(h.Run("tasks", "list"))[8:], " "), "a family paused 2039-12-31 15:00:00 - once 2040-01-01T00:00:00 local: do a")
	_, err = h.Agent.ResumeTask(ctx, &pb.ResumeTaskRequest{Group: "family", RequestId: "p", TaskId: "a"})
	h.same(rpc.RefusalCode(err), refusal.BindingMismatch)
	h.same(rpc.LookedUp(err), true)

	snapshot, err := h.Agent.Snapshot(ctx, &pb.SnapshotRequest{Group: "main"})
	expect.OK(t, err)
	h.same(snapshot, &pb.SnapshotResponse{TasksJson: h.read(h.IPCDir, "main", ipc.TaskSnapshot), GroupsJson: h.read(h.IPCDir, "main", ipc.GroupSnapshot)})

	cancel := &pb.CancelTaskRequest{Group: "family", RequestId: "c", TaskId: "a"}
	receipt, err := h.Agent.CancelTask(ctx, cancel)
	expect.OK(t, err)
	h.same(receipt, &pb.CancelTaskResponse{SchemaVersion: 1, RequestId: "c", TaskId: "a", Outcome: "cancelled", ObservedAt: receipt.GetObservedAt()})
	observed, err := time.Parse(time.RFC3339, receipt.GetObservedAt())
	expect.OK(t, err)
	file, err := os.Stat(filepath.Join(h.IPCDir, "family", ipc.TaskSnapshot))
	expect.OK(t, err)
	h.same(file.ModTime().Before(observed), false)

	h.authority.Kill()
	h.Serve()
	undated := once("undated", "2040-01-01T00:00:00Z")
	undated.WrittenAt = &timestamppb.Timestamp{Nanos: -1}
	batch, err := h.Agent.ChangeTasks(ctx, &pb.ChangeTasksRequest{Changes: []*pb.TaskChange{
		{Operation: &pb.TaskChange_Cancel{Cancel: cancel}},
		{},
		{Operation: &pb.TaskChange_Pause{Pause: &pb.PauseTaskRequest{Group: "family", RequestId: "late", TaskId: "a"}}},
		{Operation: &pb.TaskChange_Schedule{Schedule: undated}},
		{Operation: &pb.TaskChange_Schedule{Schedule: once("b", "2040-01-01T00:00:00Z")}},
	}})
	expect.OK(t, err)
	invalid := &pb.TaskChangeResult{Result: &pb.TaskChangeResult_Refusal{Refusal: "invalid_request"}}
	h.same(batch.GetResults(), []*pb.TaskChangeResult{
		{Result: &pb.TaskChangeResult_Receipt{Receipt: receipt}}, invalid,
		{Result: &pb.TaskChangeResult_Refusal{Refusal: "task_not_found"}, IdLookedUp: true}, invalid,
		{Result: &pb.TaskChangeResult_Task{Task: &pb.ChangedTask{TaskId: "b", NextRun: scheduled.NextRun}}},
	})
}

func TestImportAndOwnerCommands(t *testing.T) {
	t.Parallel()
	h := serve(t)
	row := &pb.Task{
		Id: "old", Group: "family", ChatJid: "family@chat.test", Prompt: "a\x1b[2Jb", Script: "true", ScheduleType: "interval", ScheduleValue: "90000ms",
		ContextMode: "group", Status: "active", NextRun: "2020-01-01T00:00:00Z", AuthorTier: "untrusted", ContinuationCycleId: "7",
	}
	imported, err := h.Admin.ImportTasks(t.Context(), &pb.ImportTasksRequest{Tasks: []*pb.Task{row, row, {Id: "lost", Group: "gone"}}})
	expect.OK(t, err)
	h.same(imported.GetResults(), []*pb.ImportedTask{
		{TaskId: "old", Outcome: "imported", Historical: true, Due: true},
		{TaskId: "old", Outcome: "already_imported"},
		{TaskId: "lost", Outcome: "refused", Reason: `no group is registered for folder "gone"`},
	})
	listed, err := h.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{Group: "family"})
	expect.OK(t, err)
	h.same(listed.GetTasks(), []*pb.Task{row})

	h.authority.Stop()
	h.same(strings.HasSuffix(h.Run("tasks", "list"), `a\x1b[2Jb`+"\n"), true)
	h.same(h.Run("tasks", "cancel", "old"), "Cancelled old.\n")
	h.same(h.Run("tasks", "list", "--json"), "[]\n")
	h.same(h.Try("tasks", "cancel", "old"), testbed.Result{Code: 1, Stderr: "authority: no task has the id \"old\"\n"})
	h.same(h.Run("tasks", "preview", "--cron", "30 2 * * *", "--zone", "Europe/Paris", "--after", "2031-03-29T12:00:00Z", "--count", "2"),
		"2031-03-30T01:30:00.000Z\n2031-03-31T00:30:00.000Z\n")
	h.same(h.Try("tasks", "preview", "--cron", "0 9 * * 5-1").Stderr, "authority: cron \"0 9 * * 5-1\": day of week: range \"5-1\" runs backwards\n")
}

func TestTheRunnerGivesACommandItsTaskAndNoKey(t *testing.T) {
	t.Parallel()
	h := serve(t)
	h.scheduleDue("a")
	h.same(h.Try("tasks", "dispatch", "--", "./no-such-program").Code, 1)
	h.OneCLI.APIKey, h.OneCLI.APIKeyFile = "secret", "/secret"
	cmd := h.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "cat > input; env | grep -e NANOCLAW -e secret | sort > env; exit 3")
	cmd.Env = append(cmd.Env, "NANOCLAW_IS_MAIN=1", "NANOCLAW_TASK_STALE=1")
	runner := h.Start(cmd)
	h.awaitRuns("a:failed")

	listed, err := h.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
	expect.OK(t, err)
	run := listed.GetTasks()[0].GetLastRun()
	h.same(run.GetScheduledFor()+" "+run.GetDetail(), "2020-01-01T00:00:00.000Z exit status 3")
	h.same(h.read(h.Root, "input"), `{"id":"a","group":"family","chat_jid":"family@chat.test","prompt":"do a","script":"","context_mode":"isolated",`+
		`"author_tier":"trusted","schedule_type":"once","schedule_value":"2020-01-01T00:00:00Z","scheduled_for":"2020-01-01T00:00:00.000Z",`+
		`"timezone":"UTC","continuation_cycle_id":"","dispatch_id":"`+run.GetDispatchId()+"\"}\n")
	h.same(h.read(h.Root, "env"), `NANOCLAW_CHAT_JID=family@chat.test
NANOCLAW_GROUP_FOLDER=family
NANOCLAW_IS_MAIN=0
NANOCLAW_TASK_DISPATCH={"schema_version":1,"taskId":"a","scheduledFor":"2020-01-01T00:00:00.000Z","timezone":"UTC"}
NANOCLAW_TASK_OCCURRENCE={"taskId":"a","scheduledFor":"2020-01-01T00:00:00.000Z"}
`)
	h.same(runner.Stop(), 0)
}

func TestTheRunnerKeepsToItsLimitAcrossARestart(t *testing.T) {
	t.Parallel()
	h := serve(t)
	h.scheduleDue("a")
	h.scheduleDue("b")
	// It also ends with the test's directory, should its runner be killed.
	const waiter = `cut -c8 >> ran; while [ -e ran ] && [ ! -e go ]; do sleep 0.01; done`
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--max-running", "1", "--", "sh", "-c", waiter))
	testbed.Eventually(t, "a runs", func() bool { return h.read(h.Root, "ran") != "" })
	h.authority.Kill()
	h.Serve()
	h.awaitRuns("a:running b:")
	expect.OK(t, os.WriteFile(filepath.Join(h.Root, "go"), nil, 0o600))
	h.awaitRuns("a:succeeded b:succeeded")

	expect.OK(t, os.Remove(filepath.Join(h.Root, "go")))
	h.scheduleDue("c")
	testbed.Eventually(t, "each ran once", func() bool { return h.read(h.Root, "ran") == "a\nb\nc\n" })
	runner.Kill()
	h.awaitRuns("a:succeeded b:succeeded c:uncertain")
}

func TestTheRunnerEndsARunThatOverstays(t *testing.T) {
	t.Parallel()
	h := serve(t)
	h.scheduleDue("slow")
	impatient := h.Start(h.Command("authority", "tasks", "dispatch", "--timeout", "50ms", "--", "sleep", "60"))
	h.awaitRuns("slow:failed")
	impatient.Stop()

	h.scheduleDue("stubborn")
	expect.OK(t, unix.Mkfifo(filepath.Join(h.Root, "alive"), 0o600))
	alive, err := os.OpenFile(filepath.Join(h.Root, "alive"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	expect.OK(t, err)
	defer alive.Close()
	impatient = h.Start(h.Command("authority", "tasks", "dispatch", "--timeout", "200ms", "--", "sh", "-c", "(trap '' TERM; sleep 5; echo survived) > alive & wait"))
	h.awaitRuns("slow:failed stubborn:failed")
	said, _ := io.ReadAll(alive) // it ends when the child does
	h.same(string(said), "")
	impatient.Stop()

	h.scheduleDue("stopped")
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "echo > started; exec sleep 60"))
	testbed.Eventually(t, "it runs", func() bool { return h.read(h.Root, "started") != "" })
	h.same(runner.Stop(), 0)
	h.awaitRuns("slow:failed stubborn:failed stopped:failed")

	h.authority.Stop()
	h.TasksEnabled = false
	h.Serve()
	refused := h.Try("tasks", "dispatch", "--", "true")
	h.same(refused.Code == 1 && strings.Contains(refused.Stderr, "TASKS_ENABLED"), true)
}

func TestATaskIsInTheSnapshotByTheTimeOfItsReply(t *testing.T) {
	t.Parallel()
	h := serve(t)
	h.Bridge()
	reply := h.Ask("family", ipc.ScheduleTask{TaskID: "a", Prompt: "remind", ScheduleType: "once", ScheduleValue: "2040-02-10T18:00:00", Timezone: "America/Denver"})
	h.same(string(reply.Data), `{"task_id":"a","next_run":"2040-02-11T01:00:00.000Z"}`)
	for _, folder := range []string{"main", "family"} {
		h.same(strings.Contains(h.read(h.IPCDir, folder, ipc.TaskSnapshot), `"schedule_value":"2040-02-10T18:00:00","schedule_timezone":"America/Denver"`), true)
	}
	first := h.ReplyFile("family", h.Send("family", "c", ipc.CancelTask{TaskID: "a"}))
	h.same(strings.Contains(string(first), `"outcome":"cancelled"`), true)
	h.same(string(h.ReplyFile("family", h.Send("family", "c", ipc.CancelTask{TaskID: "a"}))), string(first))
}

func TestAScheduleThatStopsParsingHoldsOnlyItsOwnTask(t *testing.T) {
	t.Parallel()
	h := serve(t)
	for _, id := range []string{"zone", "value", "local", "good"} {
		h.scheduleDue(id)
	}
	h.authority.Stop()
	db, err := sql.Open("sqlite", filepath.Join(h.DataDir, "authority", state.DatabaseFile))
	expect.OK(t, err)
	_, err = db.Exec(`UPDATE tasks SET schedule_value = '2020-01-01T00:00:00', timezone = 'Mars/Olympus' WHERE id = 'zone';
		UPDATE tasks SET schedule_value = 'soon', timezone = 'local' WHERE id = 'value';
		UPDATE tasks SET schedule_value = '2020-01-01T00:00:00', timezone = 'local' WHERE id = 'local';
		INSERT INTO settings (name, value) VALUES ('timezone', 'Mars/Tharsis')`)
	expect.OK(t, err, db.Close())
	expect.Says(t, h.Try("doctor").Stdout, "held tasks: 3")

	h.authority = h.Serve()
	h.Start(h.Command("authority", "tasks", "dispatch", "--max-running", "1", "--", "true"))
	h.awaitRuns("zone: value: local: good:succeeded")
	expect.Says(t, h.Try("doctor").Stdout, "held tasks: 3")
	expect.Says(t, h.Run("tasks", "list"), "Mars/Olympus")
	expect.Says(t, h.read(h.IPCDir, "family", ipc.TaskSnapshot), "Mars/Olympus")

	h.Run("timezone", "Asia/Tokyo")
	h.awaitRuns("zone: value: local:succeeded good:succeeded")
	h.Run("tasks", "cancel", "value")
	expect.Says(t, h.Try("doctor").Stdout, `held tasks: 1, such as "zone": time zone "Mars/Olympus"`)
	h.authority.Stop()
	h.same(strings.Count(h.authority.Output(), "a task is held"), 3)
}
