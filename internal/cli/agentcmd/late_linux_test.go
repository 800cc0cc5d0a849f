package agentcmd_test

import (
	"slices"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
)

func TestRunningLateIsOneToolOfMainAlone(t *testing.T) {
	t.Parallel()
	r := &rig{Host: testbed.New(t), t: t}
	r.WithTessie()
	r.WithLateMeeting()
	r.Serve()
	r.Bridge()
	const tool, prepare = "running_late", `{"operation":"prepare","event_id":"review1","recipient":`
	c := connect(t, r.inside(workflowtest.Main, "mcp"))
	names, _ := listTools(t, c.ClientSession)
	expect.Equal(t, slices.Contains(names, tool), true)
	c.expect(false, `"state":"pending"`, tool, prepare+`"guest@example.org"}`)
	c.expect(true, "not_in_event", tool, prepare+`"stranger@example.org"}`)
	c.expect(true, "body", tool, prepare+`"guest@example.org","body":"Hello"}`)
	c.expect(true, "proposal_id", tool, `{"operation":"cancel"}`)
	c.expect(true, "operation", tool, `{"operation":"approve"}`)
	c.expect(false, `"held":1`, tool, `{"operation":"poll"}`)
	c.expect(false, `"pending":1`, tool, `{"operation":"status"}`)

	r.Run("group", "set", workflowtest.Main, "--tier", "trusted")
	names, _ = listTools(t, connect(t, r.inside(workflowtest.Main, "mcp")).ClientSession)
	expect.Equal(t, slices.Contains(names, tool), false)
}
