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
	b := &bed{Host: testbed.New(t), t: t}
	b.WithTessie()
	_, garage, _ := b.WithWorkflows(7)
	garage.Edit(simulator.OwnedVIN, func(_ *simulator.Car, life *simulator.Life) { life.Tires[0] = "low" })
	b.Serve()
	b.Bridge()
	isListed := func(c *mcpClient) bool {
		names, _ := listTools(t, c.ClientSession)
		return slices.Contains(names, "morning_summary")
	}
	c := connect(t, b.inside(workflowtest.Main, "mcp"))
	expect.Equal(t, isListed(c), true)
	c.expect(false, `"lines":["Red: low tire pressure, front left."`, "morning_summary", `{}`)

	b.Run("group", "set", workflowtest.Main, "--tier", "trusted")
	c = connect(t, b.inside(workflowtest.Main, "mcp"))
	expect.Equal(t, isListed(c), false)
	c.expect(true, "denied", "morning_summary", `{}`)
}
