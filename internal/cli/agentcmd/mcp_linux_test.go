package agentcmd_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
)

type mcpClient struct {
	*mcp.ClientSession
	t        testing.TB
	progress chan string
}

func connect(t testing.TB, server *exec.Cmd) *mcpClient {
	c := &mcpClient{t: t, progress: make(chan string, 100)}
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { c.progress <- r.Params.Message },
	})
	var err error
	if c.ClientSession, err = client.Connect(t.Context(), &mcp.CommandTransport{Command: server}, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func (c *mcpClient) call(ctx context.Context, name, arguments string) (*mcp.CallToolResult, error) {
	params := &mcp.CallToolParams{Name: name, Arguments: jsontext.Value(arguments)}
	params.SetProgressToken(name)
	return c.CallTool(ctx, params)
}

// expect calls a tool whose first text must hold want.
func (c *mcpClient) expect(isError bool, want, name, arguments string) string {
	c.t.Helper()
	result, err := c.call(c.t.Context(), name, arguments)
	if err != nil {
		c.t.Errorf("%s: %v", name, err)
		return ""
	}
	if structured := result.StructuredContent != nil; !isError && structured == strings.HasPrefix(name, "read_") {
		c.t.Errorf("%s: the structured content is %v", name, result.StructuredContent)
	}
	text := result.Content[0].(*mcp.TextContent).Text
	if result.IsError != isError || !strings.Contains(text, want) {
		c.t.Errorf("%s: got %s, want %s", name, text, want)
	}
	return text
}

func TestToolsInAContainer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := connect(t, r.inside("main", "mcp"))
	c.expect(false, `"role":"owner"`, "list_vehicles", `{}`)
	c.expect(false, `"outcome":"confirmed"`, "control_lock", `{"alias":"red"}`)
	c.expect(false, `"outcome":"accepted"`, "control_flash", `{}`)
	if !r.sim.Car(simulator.OwnedVIN).Locked || r.sim.Posts() != 2 {
		t.Errorf("%d POSTs left %+v", r.sim.Posts(), r.sim.Car(simulator.OwnedVIN))
	}
	r.sim.Intercept(func(request simulator.Request) *simulator.Fault {
		if strings.HasSuffix(request.Path, "/drives") {
			return &simulator.Fault{Body: `{"id":9007199254740993}`}
		}
		return nil
	})
	c.expect(false, `{"units":{"distance":"km","temperature":"c","energy":"kWh","timestamp":"Unix seconds"},"id":9007199254740993}`,
		"read_drives", `{"distance_format":"km"}`)

	c.expect(false, `"name":"notes"`, "list_harnesses", `{}`)
	ran := make(chan string)
	go func() {
		ran <- c.expect(false, `"stdout":"[hello]\n"`, "run_harness", `{"name":"notes","subcommand":"echo","args":["hello"]}`)
	}()
	select {
	case message := <-c.progress:
		for !strings.Contains(message, "approval") {
			message = <-c.progress
		}
	case <-ran:
		t.Fatal("it ended with no progress and no approval")
	}
	r.answer("approve")
	<-ran

	const task = `"prompt":"p","schedule_type":"once","schedule_value":"2999-01-01T09:00:00","timezone":"local"`
	scheduled := c.expect(false, `"next_run":"2999-01-01T09:00:00.000Z"`, "schedule_task", `{"task_id":"t",`+task+`}`)
	since := regexp.MustCompile(`"requested_at"(:".*")`).FindStringSubmatch(scheduled)[1]
	c.expect(false, `"claim":"created"`, "verify_task", `{"claim":"created","task_id":"t","since"`+since+`,"intended":{`+task+`}}`)
	c.expect(true, "hold (stale)", "verify_task", `{"claim":"absent","task_id":"u"}`)
	c.expect(false, `"floating_cron":true`, "task_capabilities", `{}`)
	c.expect(false, `"task_id":"t"`, "update_task", `{"task_id":"t","prompt":"q"}`)
	c.expect(false, `"task_id":"t"`, "pause_task", `{"task_id":"t"}`)
	c.expect(false, `"status":"paused"`, "list_tasks", `{}`)
	c.expect(false, `"task_id":"t"`, "resume_task", `{"task_id":"t"}`)
	c.expect(false, `"status":"active"`, "list_tasks", `{"task_id":"t"}`)
	c.expect(false, `"outcome":"cancelled"`, "cancel_task", `{"task_id":"t"}`)
	c.expect(false, `{"tasks":[],"total":0}`, "list_tasks", `{}`)
}

func TestEachSessionGetsItsRepliesWithoutTheHostsVariables(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, session := range []string{"default", "maintenance"} {
		c := connect(t, r.Command("authority", "exec", "family", "--session", session, "--", "env", "-u", "NANOCLAW_SESSION_NAME", "ipc-bridge", "agent", "mcp"))
		c.expect(false, `"role":"control"`, "list_vehicles", `{}`)
	}
}

func TestToolsStartedWithNoEnvironmentKnowTheirGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.expect(success, "t: next run", "family", "tasks schedule --id t --interval 3600000 --prompt p")
	// Under the printed arguments, the container's first process has no variables either.
	const launcher = `/usr/bin/env -i /bin/sh -c '"$0" agent mcp; exit' "$(command -v ipc-bridge)"; exit`
	printed := exec.Command("sh", "-c", `eval "env -i bwrap $1 sh -c \"\$2\""`, "sh", strings.TrimSpace(r.Run("mounts", "family", "--format", "bwrap")), launcher)
	connect(t, printed).expect(false, `"total":1`, "list_tasks", `{}`)

	c := connect(t, r.Command("authority", "exec", "main", "--", "env", "-i", "/opt/host-authority/bin/ipc-bridge", "agent", "mcp"))
	c.expect(false, `"total":1`, "list_tasks", `{}`)
	c.expect(false, `"outcome":"cancelled"`, "cancel_task", `{"task_id":"t"}`)
}

func TestAnAbandonedCallIsWithdrawn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.bridge.Stop()
	for name, abandon := range map[string]func(cancel func(), server *exec.Cmd){
		"cancelled":  func(cancel func(), _ *exec.Cmd) { cancel() },
		"terminated": func(_ func(), server *exec.Cmd) { _ = server.Process.Signal(syscall.SIGTERM) },
	} {
		server := r.Command("ipc-bridge", "agent", "mcp", "--dir", filepath.Join(r.IPCDir, "family"))
		c := connect(t, server)
		ctx, cancel := context.WithCancel(t.Context())
		go c.call(ctx, "control_unlock", `{"alias":"Red","vin":"`+simulator.OwnedVIN+`"}`) //nolint:errcheck // it is abandoned
		expect.Eventually(t, "the request is written", func() bool { return r.waitingFiles("family") == 1 })
		abandon(cancel, server)
		expect.Eventually(t, "the "+name+" request is withdrawn", func() bool { return r.waitingFiles("family") == 0 })
		cancel()
	}
}
