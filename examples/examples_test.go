package examples_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// runTask has family schedule a task that is due at once, and returns how its run was reported.
func runTask(t *testing.T, h *testbed.Host, id, prompt, script string) (run *pb.TaskRun) {
	t.Helper()
	_, err := h.Agent.ScheduleTask(t.Context(), &pb.ScheduleTaskRequest{
		Group: "family", RequestId: id, TaskId: id, Prompt: prompt, Script: script, ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
	})
	expect.OK(t, err)
	testbed.Eventually(t, id+" is reported", func() bool {
		listed, err := h.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
		expect.OK(t, err)
		for _, task := range listed.GetTasks() {
			if task.GetId() == id {
				run = task.GetLastRun()
			}
		}
		return run != nil && run.GetOutcome() != "running"
	})
	return run
}

func TestGoPlugin(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.TasksEnabled = true
	program := filepath.Join(h.Root, "plugin")
	build := exec.Command("go", "build", "-trimpath", "-o", program, "./go")
	build.Env = append(build.Environ(), "CGO_ENABLED=0") // as the programs are built, to share their cache
	if built := testbed.Finish(t, build); built.Code != 0 {
		t.Fatal(built.Stderr)
	}
	authority := h.Serve()
	h.AddGroup("family", "trusted")
	plugin := h.Start(exec.Command(program, h.AdminSocket()))

	expect.Equal(t, runTask(t, h, "bins", "Bins\x1b[2J out", "").GetOutcome(), "succeeded")
	expect.Equal(t, plugin.Output(), `to family@chat.test: "Bins\x1b[2J out"`+"\n")

	authority.Stop()
	h.Serve()
	run := runTask(t, h, "scripted", "Check", "true")
	expect.Equal(t, run.GetOutcome(), "failed")
	expect.Says(t, run.GetDetail(), "has a script")
}
