//go:build node

package examples_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestTypeScriptPlugin(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.WithHarness()
	h.TasksEnabled = true
	authority := h.Serve()

	awaitsAloud(t, h, exec.Command("node", "typescript/dist/plugin.js",
		"--socket", h.Root+"/no.sock", "--folder", "family", "--chat", "tg:-1001", "--owner", "1001", "--", "cat"))

	const agent = `grep -q '"prompt":"Water"' && echo "$NANOCLAW_SESSION_NAME $NANOCLAW_TASK_OCCURRENCE"`
	node := exec.Command("node", "typescript/dist/plugin.js",
		"--folder", "family", "--chat", "tg:-1001", "--owner", "1001", "--", "sh", "-c", agent)
	node.Env = h.Environ()
	chat, err := node.StdinPipe()
	expect.OK(t, err)
	plugin := h.Start(node)
	says := func(text string) {
		t.Helper()
		expect.Eventually(t, "the plugin says "+text, func() bool { return strings.Contains(plugin.Output(), text) })
	}
	write := func(sender, text string) {
		_, err := fmt.Fprintf(chat, "{\"sender\": %q, \"text\": %q}\n", sender, text)
		expect.OK(t, err)
	}
	expect.Eventually(t, "the group is registered", func() bool { return strings.Contains(h.Run("group", "list"), "tg:-1001  trusted") })

	// ask returns the approval's id, and then the run's output or its refusal.
	ask := func(request string) (id string, outcome <-chan string) {
		ended := make(chan string, 1)
		go func() {
			response, err := h.Agent.RunHarness(t.Context(), &pb.RunHarnessRequest{
				Group: "family", RequestId: request, Name: sample.Name, Subcommand: "echo", Args: []string{request},
			})
			ended <- response.GetStdout() + string(rpc.RefusalCode(err))
		}()
		expect.Eventually(t, "the owner is asked", func() bool {
			listed, err := h.Admin.ListApprovals(t.Context(), &pb.ListApprovalsRequest{})
			expect.OK(t, err)
			for _, approval := range listed.GetApprovals() {
				id = approval.GetId()
			}
			return id != ""
		})
		says(`\"` + request + `\"\n/approve ` + id)
		return id, ended
	}

	id, outcome := ask("first")
	for _, stranger := range []string{"2002", "tg:-1001", "10010", ""} {
		write(stranger, "/always "+id)
	}
	_, err = fmt.Fprintf(chat, "null\n{\"text\": \"/always %s\"}\n", id)
	expect.OK(t, err)
	write("1001", "/deny "+id)
	expect.Equal(t, <-outcome, "approval_denied")
	says(id + ": denied")

	expect.Equal(t, runTask(t, h, "water", "Water", "").GetOutcome(), "succeeded")
	says(`{"chat":"tg:-1001","text":"maintenance {\"taskId\":\"water\"`)

	authority.Stop()
	h.Serve()
	id, outcome = ask("second")
	write("1001", "/approve "+id)
	expect.Says(t, <-outcome, "[second]")
	run := runTask(t, h, "other", "Weed", "")
	expect.Equal(t, run.GetOutcome()+": "+run.GetDetail(), "failed: ended with 1")

	plantTask(t, h, "family")
	expect.Equal(t, awaitReport(t, h, "family").GetDetail(), "its author's tier, untrusted, is below its group's, trusted")
}

// plantTask gives the group a due task whose author is untrusted. Its id is the folder.
func plantTask(t *testing.T, h *testbed.Host, folder string) {
	t.Helper()
	_, err := h.Admin.ImportTasks(t.Context(), &pb.ImportTasksRequest{Tasks: []*pb.Task{{
		Id: folder, Group: folder, AuthorTier: "untrusted", Prompt: "Planted", ContextMode: "isolated", Status: "active",
		ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z", NextRun: "2020-01-01T00:00:00Z",
	}}})
	expect.OK(t, err)
}
