package scenario_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

var askSummary = ipc.Workflow{Type: ipc.TypeBrief, Operation: "summary"}

func TestAnAgentGetsTheSummaryOnTheDirectRoute(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.WithDirectTessie()
	google, garage, _ := h.WithWorkflows(7)
	h.HomeAddress, h.LogLevel = simulator.HomeAddress, slog.LevelDebug
	const venue = "9 Mill Rd, \x1b[2JElgin"
	google.AddPlace(venue, 100)
	google.Put(
		simulator.Event{
			ID:       "m",
			Location: venue,
			Start:    time.Now().Add(3 * time.Hour),
			End:      time.Now().Add(4 * time.Hour),
		},
	)
	garage.DriveTo(simulator.OwnedVIN, 0)
	garage.Edit(
		simulator.SharedVIN,
		func(_ *simulator.Car, life *simulator.Life) { life.Tires[3], life.CannotHeat = "low", nil },
	)
	authority, bridge := h.Serve(), h.Bridge()
	h.AddGroup("family", "trusted")

	expect.Equal(t, h.Run("exec", workflowtest.Main, "--", "ipc-bridge", "agent", "brief"), ""+
		"Red: stored overnight observations show it unplugged at home, and it has 64% of a daily 80%; "+
		"19.5 kWh short for today's drives, leaving with about 64% where 90% is needed.\n"+
		"Blue: low tire pressure, rear right. Could not check the battery warning.\n"+
		"Sleepy: no alert.\n"+
		"Firmware alerts are not checked, since Tessie does not say which are still open.\n")
	var printed struct {
		ipc.Summary
		Lines []string `json:"lines"`
	}
	expect.OK(
		t,
		json.Unmarshal(
			[]byte(h.Run("exec", workflowtest.Main, "--", "ipc-bridge", "agent", "brief", "--json")),
			&printed,
		),
	)
	expect.Equal(t, []int{printed.CheckedVehicles, len(printed.Lines)}, []int{3, 4})
	expect.Equal(t, h.Ask(workflowtest.Main, askSummary).Status, 200)
	expect.Equal(t, h.Ask("family", askSummary).Error.Code, refusal.Denied)

	log := h.Run("log")
	expect.Says(t, log, "summary", "open_vehicle_alert is unknown")
	shown := log + h.Run("doctor") + authority.Output() + bridge.Output()
	for _, hidden := range append(google.Secrets(), "Mill", "Quillfeather", "47.6") {
		if strings.Contains(shown, hidden) {
			t.Errorf("%q is in:\n%s", hidden, shown)
		}
	}
}

func TestNothingWaitsBehindASummary(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.WithTessie()
	google, _, _ := h.WithWorkflows(7)
	release := make(chan struct{})
	google.Calendar.Intercept(func(simulator.Request) *simulator.Fault { <-release; return nil })
	h.Serve()
	h.Bridge()
	var waiting []string
	for range 10 {
		waiting = append(waiting, h.Send(workflowtest.Main, ipc.NewID(), askSummary))
	}
	expect.Eventually(t, "four summaries wait for the calendar", func() bool { return google.Calendar.Count() == 4 })
	expect.Equal(t, h.Ask(workflowtest.Main, ipc.Policy{}).Status, 200)
	expect.Equal(
		t,
		h.Ask(workflowtest.Main, ipc.Vehicle{Method: "GET", Path: "/" + simulator.OwnedVIN + "/battery"}).Status,
		200,
	)
	close(release)
	for _, id := range waiting {
		expect.Equal(t, h.Reply(workflowtest.Main, id).Status, 200)
	}
}

func TestDoctorChecksTheWorkflowsOnlyForThoseWhoUseThem(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.WithDirectTessie()
	findings := func() string {
		response, err := h.Admin.Diagnose(t.Context(), &pb.DiagnoseRequest{})
		expect.OK(t, err)
		var lines string
		for _, f := range response.GetFindings() {
			if slices.Contains([]string{"home zone", "enrollment", "calendar", "maps"}, f.GetCheck()) {
				lines += f.GetCheck() + " " + f.GetResult() + ": " + f.GetFix() + "\n"
			}
		}
		return lines
	}
	h.Serve()
	expect.Equal(t, findings(), "")

	h.SetSecret("maps", "wrong")
	expect.Says(
		t,
		findings(),
		"home zone fail: Run authority timezone --home",
		"calendar fail: Give Google's",
		"maps fail",
	)

	google, _, _ := h.WithWorkflows(7)
	expect.Says(t, findings(), "home zone ok", "enrollment ok", "calendar ok")
	h.SetSecret("maps", "wrong")
	expect.Says(t, findings(), "maps fail: Check that the Routes API is enabled")
	h.SetSecret("maps", google.MapsKey())
	expect.Says(t, findings(), "maps ok")

	h.Run("timezone", "--home", "Europe/Oslo")
	expect.Says(t, findings(), "enrollment fail")
}
