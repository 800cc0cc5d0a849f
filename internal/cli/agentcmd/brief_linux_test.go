package agentcmd_test

import (
	"slices"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
)

func TestTheSummaryIsAToolOfMainAlone(t *testing.T) {
	t.Parallel()
	r := &rig{Host: testbed.New(t), t: t}
	r.WithTessie()
	_, garage, _ := r.WithWorkflows(7)
	garage.Edit(simulator.OwnedVIN, func(_ *simulator.Car, life *simulator.Life) { life.Tires[0] = "low" })
	r.Serve()
	r.Bridge()
	isListed := func(c *mcpClient) bool {
		names, _ := listTools(t, c.ClientSession)
		return slices.Contains(names, "morning_summary")
	}
	c := connect(t, r.inside(workflowtest.Main, "mcp"))
	expect.Equal(t, isListed(c), true)
	c.expect(false, `"lines":["Red: low tire pressure, front left."`, "morning_summary", `{}`)

	r.Run("group", "set", workflowtest.Main, "--tier", "trusted")
	c = connect(t, r.inside(workflowtest.Main, "mcp"))
	expect.Equal(t, isListed(c), false)
	c.expect(true, "denied", "morning_summary", `{}`)
}
