package agentcmd_test

import (
	"slices"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
)

func TestChargingIsOneToolOfMainAlone(t *testing.T) {
	t.Parallel()
	const tool = "calendar_charging"
	r := &rig{Host: testbed.New(t), t: t}
	r.WithTessie()
	r.WithWorkflows(7)
	r.Serve()
	r.Bridge()
	r.AddGroup("family", "trusted")
	for folder, isListed := range map[string]bool{workflowtest.Main: true, "family": false} {
		names, _ := listTools(t, connect(t, r.inside(folder, "mcp")).ClientSession)
		expect.Equal(t, slices.Contains(names, tool), isListed)
	}
	c := connect(t, r.inside(workflowtest.Main, "mcp"))
	c.expect(false, `"lines":["Red: the charge limit stays at 80%."]`, tool, `{"operation":"poll"}`)
	c.expect(false, `"states":1`, tool, `{"operation":"status"}`)
	c.expect(false, "It has enough.", tool, `{"operation":"estimate","vehicle":"Red","distance_km":0}`)
	c.expect(true, "needs a vehicle and a distance", tool, `{"operation":"estimate"}`)
	c.expect(true, "invalid_request", tool, `{"operation":"enroll"}`)
}
