package bridge_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func tasksOn(r *rig) { r.TasksEnabled = true }

func daily(taskID string) ipc.ScheduleTask {
	return ipc.ScheduleTask{TaskID: taskID, Prompt: "p", ScheduleType: "cron", ScheduleValue: "0 9 * * *"}
}

type row struct {
	ID       string `json:"id"`
	Prompt   string `json:"prompt"`
	Script   string `json:"script"`
	Value    string `json:"schedule_value"`
	Timezone string `json:"schedule_timezone"`
	Context  string `json:"context_mode"`
	Status   string `json:"status"`
}

func (r *rig) snapshot() []row {
	r.t.Helper()
	file, err := os.ReadFile(r.path("a", ipc.TaskSnapshot))
	expect.OK(r.t, err)
	var envelope struct {
		Tasks []row `json:"tasks"`
	}
	expect.OK(r.t, json.Unmarshal(file, &envelope))
	return envelope.Tasks
}

func TestEachTaskOperationIsInTheSnapshotWhenItIsAnswered(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a", "b")
	r.bridgeHere()
	for _, step := range []struct {
		body ipc.Body
		want row
	}{
		{
			ipc.ScheduleTask{TaskID: "t", Prompt: "p", Script: "s", ScheduleType: "cron", ScheduleValue: "0 9 * * *", Timezone: "local", ContextMode: "group", TargetJID: "a@chat.test"},
			row{"t", "p", "s", "0 9 * * *", "local", "group", "active"},
		},
		{ipc.PauseTask{TaskID: "t"}, row{"t", "p", "s", "0 9 * * *", "local", "group", "paused"}},
		{ipc.ResumeTask{TaskID: "t"}, row{"t", "p", "s", "0 9 * * *", "local", "group", "active"}},
		{
			ipc.UpdateTask{TaskID: "t", Prompt: new("q"), Script: new(""), ScheduleType: new("once"), ScheduleValue: new("2099-01-01T09:00:00"), Timezone: new("Asia/Tokyo")},
			row{"t", "q", "", "2099-01-01T09:00:00", "Asia/Tokyo", "group", "active"},
		},
	} {
		reply := r.Ask("a", step.body)
		if got := r.snapshot(); !slices.Equal(got, []row{step.want}) || !strings.HasPrefix(string(reply.Data), `{"task_id":"t","next_run":"2`) {
			t.Fatalf("after %+v: %s %+v, and the snapshot has %+v", step.body, reply.Data, reply.Error, got)
		}
	}
	r.wantRefusal(r.Ask("a", daily("t")), refusal.TaskExists)
	r.wantRefusal(r.Ask("b", ipc.ScheduleTask{Prompt: "p", ScheduleType: "interval", ScheduleValue: "60000", TargetJID: "a@chat.test"}), refusal.Denied)

	var receipt ipc.Receipt
	expect.OK(t, jsondoc.Unmarshal(r.ReplyFile("a", r.Send("a", "stop-1", ipc.CancelTask{TaskID: "t"})), &receipt))
	want := ipc.Receipt{SchemaVersion: 1, RequestID: "stop-1", TaskID: "t", Outcome: "cancelled", ObservedAt: receipt.ObservedAt}
	if _, err := time.Parse(time.RFC3339, receipt.ObservedAt); err != nil || receipt != want || len(r.snapshot()) > 0 {
		t.Errorf("got %+v", receipt)
	}
}

func TestABurstWithoutIDsIsAppliedInOrderAndNotAnswered(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a")
	// The prompts together are more than one call can carry.
	prompt := strings.Repeat("x", 30<<10)
	for i := range 600 {
		task, taskID := daily(fmt.Sprint("t", i/2)), fmt.Sprint("t", i/2)
		task.Prompt = prompt
		body := []ipc.Body{task, ipc.CancelTask{TaskID: taskID}, task, ipc.PauseTask{TaskID: taskID}}[i%4]
		r.WriteTaskFile("a", fmt.Sprintf("%04d.json", i), encode(t, "", body))
	}
	r.WriteTaskFile("a", "0600.json", encode(t, "", ipc.ScheduleTask{Prompt: "p", ScheduleType: "cron", ScheduleValue: "never"}))
	r.Bridge()
	r.wantOK(r.Reply("a", r.Send("a", "last", ipc.PauseTask{TaskID: "t1"})))

	rows := r.snapshot()
	if len(rows) != 150 || slices.ContainsFunc(rows, func(task row) bool { return task.Status != "paused" }) {
		t.Errorf("%d tasks are left, or not all are paused", len(rows))
	}
	// With no reply to carry it, a refusal is kept for the owner.
	if kept := r.names("errors"); len(kept) != 1 || !strings.HasSuffix(kept[0], ".0600.json") || len(r.names("a", "input-default")) > 0 {
		t.Errorf("errors holds %v, and the replies are %v", kept, r.names("a", "input-default"))
	}
}

func TestADerivedIDFollowsNameBytesAndMtime(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a")
	r.bridgeHere()
	then := time.Now().Add(-time.Minute)
	for i, c := range []struct {
		name, prompt string
		mtime        time.Time
		tasks        int
	}{{"x", "p", then, 1}, {"x", "p", then, 1}, {"y", "p", then, 2}, {"x", "q", then, 3}, {"x", "p", then.Add(time.Second), 4}} {
		task, path := daily(""), r.TaskPath("a", c.name)
		task.Prompt = c.prompt
		expect.OK(t, os.WriteFile(path, encode(t, "", task), 0o600))
		expect.OK(t, os.Chtimes(path, c.mtime, c.mtime))
		expect.OK(t, os.Rename(path, path+".json"))
		r.Ask("a", ipc.CancelTask{TaskID: "none"})
		if len(r.snapshot()) != c.tasks {
			t.Fatalf("file %d left %d tasks, not %d", i, len(r.snapshot()), c.tasks)
		}
	}
}

func TestADerivedIDSurvivesARestart(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, tasksOn, "a")
	p := r.Bridge()
	r.served("a")
	thaw := r.freezeAuthority()
	r.WriteTaskFile("a", "x.json", encode(t, "", daily("")))
	expect.Eventually(t, "it is claimed", func() bool { return len(r.spooled()) == 1 })
	claim := r.spooled()[0]
	thaw()
	r.awaitEmptySpool()
	p.Kill()

	// The claim comes back, as it could in a power cut.
	expect.OK(t, os.WriteFile(claim, encode(t, "", daily("")), 0o600))
	r.bridgeHere()
	r.awaitEmptySpool()
	if len(r.snapshot()) != 1 || len(r.names("errors")) > 0 {
		t.Errorf("the tasks are %+v", r.snapshot())
	}
}

func TestTaskFilesAreTakenOnceTasksAreTurnedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	r.bridgeHere()
	id := r.Send("a", ipc.NewID(), daily("t"))
	r.served("a")
	r.authority.Stop()
	r.TasksEnabled = true
	r.Serve()
	r.wantOK(r.Reply("a", id))
}

// The bridge dies with a claim, so the next one cannot know whether it arrived.
func TestARepeatedTaskChangeIsUncertainUnlessItsIDWasLookedUp(t *testing.T) {
	t.Parallel()
	for want, change := range map[refusal.Code]func(*rig){
		refusal.TaskNotFound: func(*rig) {},
		refusal.Uncertain:    func(r *rig) { r.TasksEnabled = false },
	} {
		r := newRigWith(t, tasksOn, "a")
		p := r.Bridge()
		r.served("a")
		r.freezeAuthority()
		id := r.Send("a", ipc.NewID(), ipc.PauseTask{TaskID: "none"})
		r.awaitTaken()
		p.Kill()
		r.authority.Kill()
		change(r)
		r.Serve()
		r.Bridge()
		r.wantRefusal(r.Reply("a", id), want)
	}
}
