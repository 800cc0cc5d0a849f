package runner_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// addDue stores a task of family that is due.
func addDue(t *testing.T, h *testbed.Host, id, script, author string) {
	const due = "2020-01-01T00:00:00Z"
	response, err := h.Admin.ImportTasks(t.Context(), &pb.ImportTasksRequest{Tasks: []*pb.Task{{
		Id: id, Group: "family", Prompt: id, Script: script, ScheduleType: "once", ScheduleValue: due, NextRun: due,
		Status: "active", ContextMode: "isolated", AuthorTier: author,
	}}})
	expect.OK(t, err)
	expect.Equal(t, response.Results[0].Reason, "")
}

// awaitEnd returns how the task's run ended.
func awaitEnd(t *testing.T, h *testbed.Host, id string) (ending string) {
	expect.Eventually(t, id+" has run", func() bool {
		response, err := h.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
		expect.OK(t, err)
		for _, task := range response.Tasks {
			if outcome := task.LastRun.GetOutcome(); task.Id == id && outcome != "" && outcome != "running" {
				ending = outcome + ": " + task.LastRun.Detail
			}
		}
		return ending != ""
	})
	return ending
}

// groupReads returns the text that the task's group gets about its last run.
func groupReads(t *testing.T, h *testbed.Host, id string) string {
	response, err := h.Agent.TaskHistory(t.Context(), &pb.TaskHistoryRequest{Group: "family", TaskId: id})
	expect.OK(t, err)
	return response.Runs[0].Detail + response.Runs[0].Output
}

func inWorkspace(h *testbed.Host, name string) string {
	text, _ := os.ReadFile(filepath.Join(h.DataDir, "workspaces", "family", name)) // a missing file reads as empty
	return string(text)
}

func TestTheReadyRunnerLetsThePrecheckDecide(t *testing.T) {
	h, _ := serveDueTask(t)
	const asleep = "succeeded: the precheck did not wake the agent"
	const notJSON = `failed: the precheck's last line is not JSON such as {"wakeAgent":true}, of at most 1 MiB`
	cases := []struct{ id, script, author, want string }{
		{"camel", "cat\necho noise\necho \"{\\\"wakeAgent\\\":true,\\\"data\\\":$NANOCLAW_TASK_OCCURRENCE}\"\necho", "trusted", "succeeded: "},
		{"snake", `[[ $PWD = /workspace/* ]] && echo '{"wake_agent":true,"data":null}'`, "main", "succeeded: "},
		{"asleep", `echo '{"wake_agent":false}'`, "trusted", asleep},
		{"both", `echo '{"wakeAgent":true,"wake_agent":false}'`, "trusted", "failed: the precheck's wakeAgent and wake_agent disagree"},
		{"text", `echo '{"wakeAgent":"true"}'`, "trusted", notJSON},
		{"longest", `printf '{"wake_agent":false%*s}\r\n' $((2**20 - 20)) ''`, "trusted", asleep},
		{"too-long", `printf '{"wake_agent":false%*s}\n' $((2**20 - 19)) ''`, "trusted", notJSON},
		{"cut", `printf 'no %*s{"wake_agent":true}\n' $((2**22)) ''`, "trusted", notJSON},
		{"broken", `echo '{"wakeAgent":true}'; exit 3`, "trusted", "failed: the precheck: exit status 3"},
		{"stranger", "", "untrusted", "failed: its author's tier, untrusted, is below its group's, trusted; schedule it anew"},
	}
	for _, c := range cases {
		addDue(t, h, c.id, c.script, c.author)
	}
	h.Start(h.Command("authority", "tasks", "runner", "--max-running", "1", "--env", "WORD=a b", "--project", h.Root, "--",
		"sh", "-c", `{ cat; echo "$WORD $AUTHORITY_TASK_CONTEXT"; } >> woken`))
	for _, c := range cases {
		expect.Equal(t, awaitEnd(t, h, c.id), c.want)
	}
	expect.Equal(t, inWorkspace(h, "woken"), `p
a b isolated
camel

The task's precheck reported this data:
{"taskId":"camel","scheduledFor":"2020-01-01T00:00:00.000Z"}
a b isolated
snake
a b isolated
`)
}

func TestTheOwnersWayIntoAContainerMustLeadThere(t *testing.T) {
	h, _ := serveDueTask(t)
	enter := filepath.Join(h.Root, "enter")
	// A shell writes it, since a file that this process has open for writing cannot be run.
	write := h.Command("authority")
	write.Path, write.Args = "/bin/sh", []string{"sh", "-c", "cat > enter; chmod +x enter"}
	write.Stdin = strings.NewReader(`#!/bin/sh
plan=$(authority mounts "$1" --format bwrap) || exit
shift
echo "entering from $PWD" >&2
echo "still entering from $PWD"
echo "$AUTHORITY_TASK_STEP" >> steps
[ -e mistaken ] && exec "$@"
eval "exec bwrap $plan -- \"\$@\""
`)
	expect.OK(t, write.Run())
	expect.Says(t, h.Try("tasks", "runner", "--enter", enter, "--network", "--", "true").Stderr, "with --enter")
	h.Start(h.Command("authority", "tasks", "runner", "--enter", enter, "--", "sh", "-c", `echo "$NANOCLAW_TASK_DISPATCH" > woken`))
	expect.Equal(t, awaitEnd(t, h, "a"), "succeeded: ")
	expect.Says(t, inWorkspace(h, "woken"), `"taskId":"a"`, `"timezone":"UTC"`)
	expect.Equal(t, groupReads(t, h, "a"), "")
	addDue(t, h, "asleep", `echo '{"wakeAgent":false}'`, "trusted")
	expect.Equal(t, awaitEnd(t, h, "asleep"), "succeeded: the precheck did not wake the agent")
	expect.Equal(t, groupReads(t, h, "asleep"), `{"wakeAgent":false}`+"\n")

	expect.OK(t, os.WriteFile(filepath.Join(h.Root, "mistaken"), nil, 0o600))
	addDue(t, h, "on-host", `touch escaped; echo '{"wakeAgent":false}'`, "trusted")
	expect.Equal(t, awaitEnd(t, h, "on-host"), "failed: the precheck: exit status 125")
	_, err := os.Stat(filepath.Join(h.Root, "escaped"))
	expect.Says(t, err, "no such file")
	steps, err := os.ReadFile(filepath.Join(h.Root, "steps"))
	expect.OK(t, err)
	expect.Equal(t, string(steps), "agent\nprecheck\nprecheck\n")
}

func TestARunEndsWhenItsRunnerIsKilled(t *testing.T) {
	h, _ := serveDueTask(t)
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--", "sh", "-c",
		`(trap 'echo > ended; exit' TERM; echo $$ > pid; sleep 60 & wait) & wait`))
	awaitPID(t, h)
	runner.Kill()
	expect.Eventually(t, "the run's child is told to end", func() bool {
		_, err := os.Stat(filepath.Join(h.Root, "ended"))
		return err == nil
	})
}

func TestARunDoesNotFollowItsGroupIntoAHigherTier(t *testing.T) {
	h, _ := serveDueTask(t)
	h.Run("tasks", "cancel", "a")
	addDue(t, h, "patient", `echo > waiting; until [ -e promoted ]; do sleep 0.02; done; echo '{"wakeAgent":true}'`, "trusted")
	h.Start(h.Command("authority", "tasks", "runner", "--", "sh", "-c", "cat > woken"))
	expect.Eventually(t, "the precheck waits", func() bool { return inWorkspace(h, "waiting") != "" })
	h.Run("group", "set", "family", "--tier", "main")
	expect.OK(t, os.WriteFile(filepath.Join(h.DataDir, "workspaces", "family", "promoted"), nil, 0o600))
	expect.Equal(t, awaitEnd(t, h, "patient"), "failed: the agent: exit status 125")
	expect.Says(t, h.Run("tasks", "show", "patient"), "tier has changed")
	expect.Equal(t, inWorkspace(h, "woken"), "")
}

func TestAnUntrustedGroupsTaskRunsWithoutTheRunnersMounts(t *testing.T) {
	h, _ := serveDueTask(t)
	h.Start(h.Command("authority", "tasks", "runner", "--mount", t.TempDir()+":notes", "--", "test", "!", "-e", "/workspace/extra"))
	expect.Says(t, awaitEnd(t, h, "a"), "failed: the agent: the container did not start", "no mount allowlist at "+h.Root)
	expect.Equal(t, groupReads(t, h, "a"), "the container did not start\n")
	h.Run("group", "set", "family", "--tier", "untrusted")
	addDue(t, h, "b", "", "untrusted")
	expect.Equal(t, awaitEnd(t, h, "b"), "succeeded: ")
}

func TestOnlyTheAgentGetsTheRunnersVariables(t *testing.T) {
	h, _ := serveDueTask(t)
	addDue(t, h, "b", `cat /proc/[0-9]*/environ > precheck; echo '{"wakeAgent":true}'`, "trusted")
	runner := h.Command("authority", "tasks", "runner", "--max-running", "1", "--env", "KEY", "--env", "OTHER=marker-2", "--",
		"sh", "-c", `echo "$KEY $OTHER" > agent`)
	runner.Env = append(runner.Env, "KEY=marker-1")
	h.Start(runner)
	expect.Equal(t, awaitEnd(t, h, "b"), "succeeded: ")
	expect.Equal(t, inWorkspace(h, "agent"), "marker-1 marker-2\n")
	expect.Says(t, inWorkspace(h, "precheck"), "NANOCLAW_GROUP_FOLDER=family")
	expect.Equal(t, strings.Contains(inWorkspace(h, "precheck"), "marker"), false)
}

func TestAHostCommandsOutputIsSharedOnlyOnRequest(t *testing.T) {
	h, _ := serveDueTask(t)
	runner := h.Start(h.Command("authority", "tasks", "dispatch", "--", "sh", "-c", "echo private; exit 1"))
	expect.Equal(t, awaitEnd(t, h, "a"), "failed: exit status 1")
	expect.Equal(t, groupReads(t, h, "a"), "")
	runner.Stop()
	expect.Says(t, runner.Output(), "private")

	h.Start(h.Command("authority", "tasks", "dispatch", "--share-output", "--", "echo", "shared"))
	addDue(t, h, "b", "", "trusted")
	expect.Equal(t, awaitEnd(t, h, "b"), "succeeded: ")
	expect.Equal(t, groupReads(t, h, "b"), "shared\n")
}
