package runner_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// serveDueTask starts an authority that has one task, which is due.
func serveDueTask(t *testing.T) (*testbed.Host, *testbed.Process) {
	t.Parallel()
	h := testbed.New(t)
	h.TasksEnabled = true
	service := h.Serve()
	h.AddGroup("family", "trusted")
	const due = "2020-01-01T00:00:00Z"
	response, err := h.Admin.ImportTasks(t.Context(), &pb.ImportTasksRequest{Tasks: []*pb.Task{{
		Id: "a", Group: "family", Prompt: "p", ScheduleType: "once", ScheduleValue: due, NextRun: due,
		Status: "active", ContextMode: "isolated", AuthorTier: "trusted",
	}}})
	expect.OK(t, err)
	expect.Equal(t, response.Results[0].Reason, "")
	return h, service
}

func lastRun(t *testing.T, h *testbed.Host) *pb.TaskRun {
	response, err := h.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
	expect.OK(t, err)
	return response.Tasks[0].LastRun
}

// awaitPID returns the process id that a run writes to the file pid.
func awaitPID(t *testing.T, h *testbed.Host) (pid int) {
	expect.Eventually(t, "the run starts", func() bool {
		text, _ := os.ReadFile(filepath.Join(h.Root, "pid"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func TestAHangUpEndsTheRunsAndReportsThem(t *testing.T) {
	h, _ := serveDueTask(t)
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "echo $$ > pid; exec sleep 60"))
	pid := awaitPID(t, h)
	expect.OK(t, runner.Process.Signal(syscall.SIGHUP))
	expect.Eventually(t, "the runner ends", runner.Exited)
	expect.Equal(t, runner.Exit(), 0)
	expect.Says(t, syscall.Kill(pid, 0), "no such process")
	run := lastRun(t, h)
	expect.Says(t, run.GetOutcome()+": "+run.GetDetail(), "failed: stopped", "signal: terminated")
}

func TestTheRunnerWaitsForAServiceWithAnotherRunDirectory(t *testing.T) {
	h, service := serveDueTask(t)
	service.Stop()
	cmd := h.Command("authority", "tasks", "dispatch", "--", "true")
	cmd.Env = append(cmd.Env, "AUTHORITY_RUN_DIR="+filepath.Join(h.Root, "other"))
	runner := h.Start(cmd)
	expect.Eventually(t, "the runner waits", func() bool { return strings.Contains(runner.Output(), "waiting for the authority") })
	h.Serve()
	expect.Eventually(t, "the task has run", func() bool { return lastRun(t, h).GetOutcome() == "succeeded" })
	expect.Equal(t, runner.Stop(), 0)
}

func TestARunThatEndsWhileTheServiceIsDownIsReportedLater(t *testing.T) {
	h, service := serveDueTask(t)
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "echo $$ > pid; exec sleep 60"))
	pid := awaitPID(t, h)
	service.Kill()
	expect.OK(t, syscall.Kill(pid, syscall.SIGKILL))
	expect.Eventually(t, "the run ends", func() bool { return strings.Contains(runner.Output(), "a run failed") })
	h.Serve()
	expect.Eventually(t, "it is reported", func() bool { return lastRun(t, h).GetDetail() == "signal: killed" })
}
