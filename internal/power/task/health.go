package task

import (
	"context"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
)

// Health implements gate.Power.
func (s *Scheduler) Health() gate.Health {
	summary, err := s.Summary()
	health := gate.Health{Name: "Tasks", On: s.gate.CheckOn() == nil, Unreadable: err, Gauges: []gate.Gauge{
		{Name: "tasks", Label: "stored", Help: "Tasks that are stored.", Value: summary.Stored},
		{Name: "due_tasks", Label: "due", Help: "Tasks that wait for a runner.", Value: summary.Due},
		{Name: "running_tasks", Label: "running", Help: "Tasks that a runner has.", Value: summary.Running},
		{Name: "uncertain_runs", Label: "UNCERTAIN", Help: "Tasks whose last run was never reported.", Value: summary.Uncertain},
		{Name: "runners", Label: "runners", Help: "Runners that are connected.", Value: summary.Runners},
	}}
	const startRunner = "Start one: authority tasks dispatch -- COMMAND, or a host plugin."
	found := &health.Findings
	switch {
	case !health.On:
		found.Add("tasks", gate.Off, "TASKS_ENABLED is not true", "")
	case err != nil:
		found.Add("tasks", gate.Fail, err, gate.StoresFix)
	case summary.Runners == 0 && summary.Due > 0:
		since := summary.DueSince.Format(time.RFC3339)
		found.Add("tasks", gate.Fail, fmt.Sprintf("no runner is connected; due: %d, since %s", summary.Due, since), startRunner)
	case summary.Uncertain > 0:
		found.Add("tasks", gate.Warn, fmt.Sprintf("runs that were dispatched and never reported: %d", summary.Uncertain),
			"See authority tasks list, and check what became of them. They are not run again.")
	case summary.Runners == 0 && summary.Stored > 0:
		found.Add("tasks", gate.Warn, fmt.Sprintf("no runner is connected; stored: %d", summary.Stored), startRunner)
	default:
		found.Add("tasks", gate.OK, fmt.Sprintf("stored: %d; runners: %d", summary.Stored, summary.Runners), "")
	}
	return health
}

// Probe implements gate.Power. Tasks depend on nothing outside the stores.
func (s *Scheduler) Probe(context.Context) gate.Findings { return nil }
