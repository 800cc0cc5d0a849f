package agentcmd_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// listTools returns the tools' names, and the size of the list.
func listTools(t *testing.T, session *mcp.ClientSession) (names []string, size int) {
	t.Helper()
	list, err := session.ListTools(t.Context(), nil)
	expect.OK(t, err)
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	encoded, err := json.Marshal(list.Tools)
	expect.OK(t, err)
	return names, len(encoded)
}

func TestWithEveryPowerOffNoToolIsListedAndEachSaysSo(t *testing.T) {
	t.Parallel()
	r := &rig{Host: testbed.New(t), t: t}
	service := r.Serve()
	r.AddGroup("family", "trusted")
	r.Bridge()
	c := connect(t, r.inside("family", "mcp"))
	names, _ := listTools(t, c.ClientSession)
	expect.Equal(t, names, nil)
	c.expect(true, "denied (disabled)", "control_lock", `{}`)
	c.expect(true, "denied (disabled)", "list_harnesses", `{}`)

	service.Stop()
	r.expect(denied, "(disabled)", "family", "tasks schedule --interval 60000 --prompt p")
	expect.Equal(t, r.waitingFiles("family"), 0)
	names, _ = listTools(t, connect(t, r.inside("family", "mcp")).ClientSession)
	expect.Equal(t, names, nil)
}

func TestTheListOfToolsFollowsTheOwnersChanges(t *testing.T) {
	t.Parallel()
	r := &rig{Host: testbed.New(t), t: t}
	r.WithTessie()
	notes := r.WithHarness()
	r.Serve()
	r.AddGroup("family", "trusted")

	announced := make(chan struct{}, 100)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { announced <- struct{}{} },
	}).Connect(t.Context(), &mcp.CommandTransport{Command: r.inside("family", "mcp")}, nil)
	expect.OK(t, err)
	defer session.Close()
	expectListed := func(want string) {
		t.Helper()
		names, _ := listTools(t, session)
		telling := []string{"control_lock", "control_share", "read_battery", "read_location", "run_harness", "schedule_task"}
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(telling, name) })
		expect.Equal(t, strings.Join(names, " "), want)
	}
	expectAnnounced := func(want string) {
		t.Helper()
		select {
		case <-announced:
			expectListed(want)
		case <-time.After(expect.Patience):
			t.Fatalf("no change to %q was announced", want)
		}
	}
	grant := func(role string) {
		r.InstallPolicy(strings.Replace(testbed.Policy, fmt.Sprintf(`"%s@`, role), `"family@`, 1))
	}

	expectListed("run_harness")
	if _, size := listTools(t, session); size >= 8000 {
		t.Errorf("with harnesses alone, the list is %d bytes", size)
	}
	grant("read")
	expectAnnounced("read_battery run_harness")
	grant("owner")
	expectAnnounced("control_lock control_share read_battery read_location run_harness")
	expect.OK(t, os.Remove(notes.Registry))
	expectAnnounced("control_lock control_share read_battery read_location")
	r.Run("group", "set", "family", "--tier", "untrusted")
	expectAnnounced("")
}

func TestACancellationKeepsTheCallersRequestID(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := connect(t, r.inside("family", "mcp"))
	c.expect(false, `"task_id":"t"`, "schedule_task", `{"task_id":"t","prompt":"p","schedule_type":"interval","schedule_value":3600000}`)
	c.expect(false, `"total":1`, "list_tasks", `{"offset":"0"}`)
	c.expect(false, `"request_id":"try-1","task_id":"t","outcome":"cancelled"`, "cancel_task", `{"task_id":"t","request_id":"try-1"}`)
	r.expect(success, "t: cancelled", "family", "tasks cancel t --request-id try-1")
	r.expect(success, "t: absent", "family", "tasks cancel t --request-id try-2")
}
