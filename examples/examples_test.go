package examples_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// runTask has family schedule a task that is due at once, and returns how its run was reported.
func runTask(t *testing.T, h *testbed.Host, id, prompt, script string) *pb.TaskRun {
	t.Helper()
	_, err := h.Agent.ScheduleTask(t.Context(), &pb.ScheduleTaskRequest{
		Group: "family", RequestId: id, TaskId: id, Prompt: prompt, Script: script, ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
	})
	expect.OK(t, err)
	return awaitReport(t, h, id)
}

func awaitReport(t *testing.T, h *testbed.Host, id string) (run *pb.TaskRun) {
	t.Helper()
	expect.Eventually(t, id+" is reported", func() bool {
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

// awaitsAloud checks that a plugin which is given a missing socket says so.
func awaitsAloud(t *testing.T, h *testbed.Host, cmd *exec.Cmd) {
	t.Helper()
	plugin := h.Start(cmd)
	expect.Eventually(t, "the plugin says that it waits", func() bool {
		return strings.Contains(plugin.Output(), "waiting for an authority at "+h.Root+"/no.sock")
	})
	plugin.Kill()
}

func TestStatusNamesTheSockets(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	want := "Sockets    admin " + h.AdminSocket() + "; agent " + h.AgentSocket() + "\n"
	authority := h.Serve()
	expect.Says(t, h.Run("status"), want)
	authority.Stop()
	expect.Says(t, h.Try("status").Stdout, "NOT RUNNING", want)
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
	awaitsAloud(t, h, exec.Command(program, h.Root+"/no.sock"))
	cmd := exec.Command(program)
	cmd.Env = h.Environ()
	plugin := h.Start(cmd)

	expect.Equal(t, runTask(t, h, "bins", "Bins\x1b[2J out", "").GetOutcome(), "succeeded")
	expect.Equal(t, plugin.Output(), `to family@chat.test: "Bins\x1b[2J out"`+"\n")

	authority.Stop()
	h.Serve()
	run := runTask(t, h, "scripted", "Check", "true")
	expect.Equal(t, run.GetOutcome(), "failed")
	expect.Says(t, run.GetDetail(), "has a script")
}
