package task_test

import (
	"database/sql"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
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

type hostRig struct {
	*testbed.Host
	t         testing.TB
	authority *testbed.Process
}

func newHostRig(t testing.TB) *hostRig {
	r := &hostRig{Host: testbed.New(t), t: t}
	r.TasksEnabled = true
	r.authority = r.Serve()
	r.AddGroup("main", "main")
	r.AddGroup("family", "trusted")
	return r
}

func (r *hostRig) read(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(path...)) // a missing file reads as empty
	return string(data)
}

func once(id, at string) *pb.ScheduleTaskRequest {
	return &pb.ScheduleTaskRequest{Group: "family", RequestId: "make-" + id, TaskId: id, Prompt: "do " + id, ScheduleType: "once", ScheduleValue: at}
}

func (r *hostRig) scheduleDue(id string) {
	r.t.Helper()
	_, err := r.Agent.ScheduleTask(r.t.Context(), once(id, "2020-01-01T00:00:00Z"))
	expect.OK(r.t, err)
}

// awaitRuns waits until the tasks' last runs, in order, have those outcomes.
func (r *hostRig) awaitRuns(want string) {
	r.t.Helper()
	expect.Eventually(r.t, "the runs are "+want, func() bool {
		listed, err := r.Admin.ListTasks(r.t.Context(), &pb.ListTasksRequest{})
		var got []string
		for _, t := range listed.GetTasks() {
			got = append(got, t.GetId()+":"+t.GetLastRun().GetOutcome())
		}
		return err == nil && strings.Join(got, " ") == want
	})
}

func TestTheAgentService(t *testing.T) {
	t.Parallel()
	r, ctx := newHostRig(t), t.Context()
	scheduled, err := r.Agent.ScheduleTask(ctx, once("a", "2040-01-01T00:00:00"))
	expect.OK(t, err)
	expect.Equal(r.t, scheduled, &pb.ScheduleTaskResponse{TaskId: "a", NextRun: new("2040-01-01T00:00:00.000Z")})
	expect.Equal(r.t, strings.Contains(r.read(r.IPCDir, "family", ipc.TaskSnapshot), `"id":"a"`), true)

	updated, err := r.Agent.UpdateTask(ctx, &pb.UpdateTaskRequest{Group: "main", RequestId: "u", TaskId: "a", Timezone: new("local")})
	expect.OK(t, err)
	expect.Equal(r.t, updated.GetNextRun(), scheduled.GetNextRun())
	_, err = r.Agent.PauseTask(ctx, &pb.PauseTaskRequest{Group: "family", RequestId: "p", TaskId: "a"})
	expect.OK(t, err)
	expect.Equal(r.t, r.Run("timezone", "Asia/Tokyo"), "Your zone is now Asia/Tokyo. Local tasks rescheduled: 1.\n")
	expect.Equal(r.t, r.Run("timezone"), "Asia/Tokyo\n")
	expect.Equal(r.t, strings.Join(strings.Fields(r.Run("tasks", "list"))[8:], " "), "a family paused 2039-12-31 15:00:00 - once 2040-01-01T00:00:00 local: do a")
	_, err = r.Agent.ResumeTask(ctx, &pb.ResumeTaskRequest{Group: "family", RequestId: "p", TaskId: "a"})
	expect.Equal(r.t, rpc.RefusalCode(err), refusal.BindingMismatch)
	expect.Equal(r.t, rpc.LookedUp(err), true)

	snapshot, err := r.Agent.Snapshot(ctx, &pb.SnapshotRequest{Group: "main"})
	expect.OK(t, err)
	expect.Equal(r.t, snapshot, &pb.SnapshotResponse{TasksJson: r.read(r.IPCDir, "main", ipc.TaskSnapshot), GroupsJson: r.read(r.IPCDir, "main", ipc.GroupSnapshot)})

	cancel := &pb.CancelTaskRequest{Group: "family", RequestId: "c", TaskId: "a"}
	receipt, err := r.Agent.CancelTask(ctx, cancel)
	expect.OK(t, err)
	expect.Equal(r.t, receipt, &pb.CancelTaskResponse{SchemaVersion: 1, RequestId: "c", TaskId: "a", Outcome: "cancelled", ObservedAt: receipt.GetObservedAt()})
	observed, err := time.Parse(time.RFC3339, receipt.GetObservedAt())
	expect.OK(t, err)
	file, err := os.Stat(filepath.Join(r.IPCDir, "family", ipc.TaskSnapshot))
	expect.OK(t, err)
	expect.Equal(r.t, file.ModTime().Before(observed), false)

	r.authority.Kill()
	r.Serve()
	undated := once("undated", "2040-01-01T00:00:00Z")
	undated.WrittenAt = &timestamppb.Timestamp{Nanos: -1}
	batch, err := r.Agent.ChangeTasks(ctx, &pb.ChangeTasksRequest{Changes: []*pb.TaskChange{
		{Operation: &pb.TaskChange_Cancel{Cancel: cancel}},
		{},
		{Operation: &pb.TaskChange_Pause{Pause: &pb.PauseTaskRequest{Group: "family", RequestId: "late", TaskId: "a"}}},
		{Operation: &pb.TaskChange_Schedule{Schedule: undated}},
		{Operation: &pb.TaskChange_Schedule{Schedule: once("b", "2040-01-01T00:00:00Z")}},
	}})
	expect.OK(t, err)
	invalid := &pb.TaskChangeResult{Result: &pb.TaskChangeResult_Refusal{Refusal: "invalid_request"}}
	expect.Equal(r.t, batch.GetResults(), []*pb.TaskChangeResult{
		{Result: &pb.TaskChangeResult_Receipt{Receipt: receipt}}, invalid,
		{Result: &pb.TaskChangeResult_Refusal{Refusal: "task_not_found"}, IdLookedUp: true}, invalid,
		{Result: &pb.TaskChangeResult_Task{Task: &pb.ChangedTask{TaskId: "b", NextRun: scheduled.NextRun}}},
	})
}

func TestImportAndOwnerCommands(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	row := &pb.Task{
		Id: "old", Group: "family", ChatJid: "family@chat.test", Prompt: "a\x1b[2Jb", Script: "true", ScheduleType: "interval", ScheduleValue: "90000ms",
		ContextMode: "group", Status: "active", NextRun: "2020-01-01T00:00:00Z", AuthorTier: "untrusted", ContinuationCycleId: "7",
	}
	imported, err := r.Admin.ImportTasks(t.Context(), &pb.ImportTasksRequest{Tasks: []*pb.Task{row, row, {Id: "lost", Group: "gone"}}})
	expect.OK(t, err)
	expect.Equal(r.t, imported.GetResults(), []*pb.ImportedTask{
		{TaskId: "old", Outcome: "imported", Historical: true, Due: true},
		{TaskId: "old", Outcome: "already_imported"},
		{TaskId: "lost", Outcome: "refused", Reason: `no group is registered for folder "gone"`},
	})
	listed, err := r.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{Group: "family"})
	expect.OK(t, err)
	expect.Equal(r.t, listed.GetTasks(), []*pb.Task{row})

	r.authority.Stop()
	expect.Equal(r.t, strings.HasSuffix(r.Run("tasks", "list"), `a\x1b[2Jb`+"\n"), true)
	expect.Equal(r.t, r.Run("tasks", "cancel", "old"), "Cancelled old.\n")
	expect.Equal(r.t, r.Run("tasks", "list", "--json"), "[]\n")
	expect.Equal(r.t, r.Try("tasks", "cancel", "old"), testbed.Result{Code: 1, Stderr: "authority: no task has the id \"old\"\n"})
	expect.Equal(r.t, r.Run("tasks", "preview", "--cron", "30 2 * * *", "--zone", "Europe/Paris", "--after", "2031-03-29T12:00:00Z", "--count", "2"),
		"2031-03-30T01:30:00.000Z\n2031-03-31T00:30:00.000Z\n")
	expect.Equal(r.t, r.Try("tasks", "preview", "--cron", "0 9 * * 5-1").Stderr, "authority: cron \"0 9 * * 5-1\": day of week: range \"5-1\" runs backwards\n")
}

func TestTheRunnerGivesACommandItsTaskAndNoKey(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.scheduleDue("a")
	expect.Equal(r.t, r.Try("tasks", "dispatch", "--", "./no-such-program").Code, 1)
	r.OneCLI.APIKey, r.OneCLI.APIKeyFile = "secret", "/secret"
	cmd := r.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "cat > input; env | grep -e NANOCLAW -e secret | sort > env; exit 3")
	cmd.Env = append(cmd.Env, "NANOCLAW_IS_MAIN=1", "NANOCLAW_TASK_STALE=1")
	runner := r.Start(cmd)
	r.awaitRuns("a:failed")

	listed, err := r.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
	expect.OK(t, err)
	run := listed.GetTasks()[0].GetLastRun()
	expect.Equal(r.t, run.GetScheduledFor()+" "+run.GetDetail(), "2020-01-01T00:00:00.000Z exit status 3")
	expect.Equal(r.t, r.read(r.Root, "input"), `{"id":"a","group":"family","chat_jid":"family@chat.test","prompt":"do a","script":"","context_mode":"isolated",`+
		`"author_tier":"trusted","schedule_type":"once","schedule_value":"2020-01-01T00:00:00Z","scheduled_for":"2020-01-01T00:00:00.000Z",`+
		`"timezone":"UTC","continuation_cycle_id":"","dispatch_id":"`+run.GetDispatchId()+"\"}\n")
	expect.Equal(r.t, r.read(r.Root, "env"), `NANOCLAW_CHAT_JID=family@chat.test
NANOCLAW_GROUP_FOLDER=family
NANOCLAW_IS_MAIN=0
NANOCLAW_TASK_DISPATCH={"schema_version":1,"taskId":"a","scheduledFor":"2020-01-01T00:00:00.000Z","timezone":"UTC"}
NANOCLAW_TASK_OCCURRENCE={"taskId":"a","scheduledFor":"2020-01-01T00:00:00.000Z"}
`)
	expect.Equal(r.t, runner.Stop(), 0)
}

func TestTheRunnerKeepsToItsLimitAcrossARestart(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.scheduleDue("a")
	r.scheduleDue("b")
	// It also ends with the test's directory, should its runner be killed.
	const waiter = `cut -c8 >> ran; while [ -e ran ] && [ ! -e go ]; do sleep 0.01; done`
	runner := r.Start(r.Command("authority", "tasks", "dispatch", "--max-running", "1", "--", "sh", "-c", waiter))
	expect.Eventually(t, "a runs", func() bool { return r.read(r.Root, "ran") != "" })
	r.authority.Kill()
	r.Serve()
	r.awaitRuns("a:running b:")
	expect.OK(t, os.WriteFile(filepath.Join(r.Root, "go"), nil, 0o600))
	r.awaitRuns("a:succeeded b:succeeded")

	expect.OK(t, os.Remove(filepath.Join(r.Root, "go")))
	r.scheduleDue("c")
	expect.Eventually(t, "each ran once", func() bool { return r.read(r.Root, "ran") == "a\nb\nc\n" })
	runner.Kill()
	r.awaitRuns("a:succeeded b:succeeded c:uncertain")
}

func TestTheRunnerEndsARunThatOverstays(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.scheduleDue("slow")
	impatient := r.Start(r.Command("authority", "tasks", "dispatch", "--timeout", "50ms", "--", "sleep", "60"))
	r.awaitRuns("slow:failed")
	impatient.Stop()

	r.scheduleDue("stubborn")
	expect.OK(t, unix.Mkfifo(filepath.Join(r.Root, "alive"), 0o600))
	alive, err := os.OpenFile(filepath.Join(r.Root, "alive"), os.O_RDONLY|unix.O_NONBLOCK, 0)
	expect.OK(t, err)
	defer alive.Close()
	impatient = r.Start(r.Command("authority", "tasks", "dispatch", "--timeout", "200ms", "--", "sh", "-c", "(trap '' TERM; sleep 5; echo survived) > alive & wait"))
	r.awaitRuns("slow:failed stubborn:failed")
	said, _ := io.ReadAll(alive) // it ends when the child does
	expect.Equal(r.t, string(said), "")
	impatient.Stop()

	r.scheduleDue("stopped")
	runner := r.Start(r.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "echo > started; exec sleep 60"))
	expect.Eventually(t, "it runs", func() bool { return r.read(r.Root, "started") != "" })
	expect.Equal(r.t, runner.Stop(), 0)
	r.awaitRuns("slow:failed stubborn:failed stopped:failed")

	r.authority.Stop()
	r.TasksEnabled = false
	r.Serve()
	refused := r.Try("tasks", "dispatch", "--", "true")
	expect.Equal(r.t, refused.Code == 1 && strings.Contains(refused.Stderr, "TASKS_ENABLED"), true)
}

func TestATaskIsInTheSnapshotByTheTimeOfItsReply(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.Bridge()
	reply := r.Ask("family", ipc.ScheduleTask{TaskID: "a", Prompt: "remind", ScheduleType: "once", ScheduleValue: "2040-02-10T18:00:00", Timezone: "America/Denver"})
	expect.Equal(r.t, string(reply.Data), `{"task_id":"a","next_run":"2040-02-11T01:00:00.000Z"}`)
	for _, folder := range []string{"main", "family"} {
		expect.Equal(r.t, strings.Contains(r.read(r.IPCDir, folder, ipc.TaskSnapshot), `"schedule_value":"2040-02-10T18:00:00","schedule_timezone":"America/Denver"`), true)
	}
	first := r.ReplyFile("family", r.Send("family", "c", ipc.CancelTask{TaskID: "a"}))
	expect.Equal(r.t, strings.Contains(string(first), `"outcome":"cancelled"`), true)
	expect.Equal(r.t, string(r.ReplyFile("family", r.Send("family", "c", ipc.CancelTask{TaskID: "a"}))), string(first))
}

func TestAScheduleThatStopsParsingHoldsOnlyItsOwnTask(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	for _, id := range []string{"zone", "value", "local", "good"} {
		r.scheduleDue(id)
	}
	r.authority.Stop()
	db, err := sql.Open("sqlite", filepath.Join(r.DataDir, "authority", state.DatabaseFile))
	expect.OK(t, err)
	_, err = db.Exec(`UPDATE tasks SET schedule_value = '2020-01-01T00:00:00', timezone = 'Mars/Olympus' WHERE id = 'zone';
		UPDATE tasks SET schedule_value = 'soon', timezone = 'local' WHERE id = 'value';
		UPDATE tasks SET schedule_value = '2020-01-01T00:00:00', timezone = 'local' WHERE id = 'local';
		INSERT INTO settings (name, value) VALUES ('timezone', 'Mars/Tharsis')`)
	expect.OK(t, err, db.Close())
	expect.Says(t, r.Try("doctor").Stdout, "held tasks: 3")

	r.authority = r.Serve()
	r.Start(r.Command("authority", "tasks", "dispatch", "--max-running", "1", "--", "true"))
	r.awaitRuns("zone: value: local: good:succeeded")
	expect.Says(t, r.Try("doctor").Stdout, "held tasks: 3")
	expect.Says(t, r.Run("tasks", "list"), "Mars/Olympus")
	expect.Says(t, r.read(r.IPCDir, "family", ipc.TaskSnapshot), "Mars/Olympus")

	r.Run("timezone", "Asia/Tokyo")
	r.awaitRuns("zone: value: local:succeeded good:succeeded")
	r.Run("tasks", "cancel", "value")
	expect.Says(t, r.Try("doctor").Stdout, `held tasks: 1, such as "zone": time zone "Mars/Olympus"`)
	r.authority.Stop()
	expect.Equal(r.t, strings.Count(r.authority.Output(), "a task is held"), 3)
}
