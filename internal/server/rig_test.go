package server_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// rig is a host with every power on and nothing wrong.
type rig struct {
	*testbed.Host
	t                 *testing.T
	sim               *simulator.Simulator
	notes             *sample.Harness
	authority, bridge *testbed.Process
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	r := &rig{Host: testbed.New(t), t: t}
	r.sim, r.notes, r.TasksEnabled = r.WithTessie(), r.WithHarness(), true
	r.authority = r.Serve()
	for _, folder := range []string{"owner", "control", "read"} {
		r.AddGroup(folder, "trusted")
	}
	r.bridge = r.Bridge()
	r.awaitBridges(1)
	return r
}

func (r *rig) awaitBridges(n int) {
	expect.Eventually(r.t, "the bridges are counted", func() bool {
		status, err := r.Admin.Status(r.t.Context(), &pb.StatusRequest{})
		return err == nil && len(status.GetBridges()) == n
	})
}

func (r *rig) restart() {
	r.authority.Stop()
	r.authority = r.Serve()
	r.awaitBridges(1)
}

// complaints runs doctor and returns its warnings and failures, one a line.
func (r *rig) complaints() (lines []string) {
	result := r.Try("doctor", "--json")
	var findings []finding
	expect.OK(r.t, json.Unmarshal([]byte(result.Stdout), &findings))
	for _, f := range findings {
		if f.Result == "fail" || f.Result == "warn" {
			expect.Equal(r.t, f.Detail != "" && f.Fix != "", true)
			lines = append(lines, f.Result+" "+f.Check+": "+f.Detail+" Fix: "+f.Fix)
		}
	}
	expect.Equal(r.t, result.Code == 1, slices.ContainsFunc(findings, func(f finding) bool { return f.Result == "fail" }))
	for _, secret := range r.sim.Secrets() {
		expect.Equal(r.t, strings.Contains(result.Stdout+result.Stderr, secret), false)
	}
	return lines
}
