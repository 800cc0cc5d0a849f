package task

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/state"
)

// Health implements gate.Power. It reads only indexes, so it suits a metrics scrape.
func (s *Scheduler) Health() gate.Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stored, due int
	var dueSince int64
	var unreported []string
	var failed int
	var failedID string
	on, runners := s.gate.CheckOn() == nil, len(s.runners)
	err := s.core.DB.Read(func(tx *state.Tx) error {
		err := tx.Each(func(scan state.Scan) error { return scan(&stored, &due, &dueSince) },
			// Going by group lets the index pass over the tasks that are not due.
			`SELECT (SELECT count(*) FROM tasks), count(*), coalesce(min(due_at), 0)
			FROM groups g CROSS JOIN tasks ON group_id = g.id AND due_at <= ?`,
			time.Now().UnixMilli())
		if err == nil {
			unreported, err = state.Column[string](tx, "SELECT run_id FROM tasks "+whereUnreported)
		}
		if err == nil {
			err = tx.Each(func(scan state.Scan) error { return scan(&failed, &failedID) },
				"SELECT count(*), coalesce(min(id), '') FROM tasks WHERE run_outcome = 'failed' AND run_id IS NOT NULL")
		}
		return err
	})
	uncertain := len(slices.DeleteFunc(unreported, func(id string) bool { return s.running[id].runner != nil }))
	runnersLabel := "runners"
	if runners == 1 {
		runnersLabel = "runner"
	}
	health := gate.Health{Name: "Tasks", On: on, Unreadable: err, Gauges: []gate.Gauge{
		{Name: "tasks", Label: "stored", Help: "Tasks that are stored.", Value: stored},
		{Name: "due_tasks", Label: "due", Help: "Tasks that wait for a runner.", Value: due},
		{Name: "running_tasks", Label: "running", Help: "Tasks that a runner has.", Value: len(s.running)},
		{Name: "failed_tasks", Label: "FAILED", Help: "Tasks whose last run failed.", Value: failed},
		{
			Name: "uncertain_runs", Label: "UNCERTAIN",
			Help: "Tasks whose last run was never reported.", Value: uncertain,
		},
		{Name: "runners", Label: runnersLabel, Help: "Runners that are connected.", Value: runners},
	}}

	const startRunner = "Start one: authority tasks runner -- AGENT, authority tasks dispatch -- COMMAND, or a plugin."
	found := &health.Findings
	switch {
	case !on:
		found.Add("tasks", gate.Off, "TASKS_ENABLED is not true", "")
	case err != nil:
		found.Add("tasks", gate.Fail, err, gate.StoresFix)
	case runners == 0 && due > 0:
		since := time.UnixMilli(dueSince).Format(time.RFC3339)
		found.Add("tasks", gate.Fail, fmt.Sprintf("no runner is connected; due: %d, since %s", due, since), startRunner)
	case uncertain > 0:
		found.Add("tasks", gate.Warn, fmt.Sprintf("runs that were dispatched and never reported: %d", uncertain),
			"See authority tasks list, and check what became of them. They are not run again.")
	case runners == 0 && stored > 0:
		found.Add("tasks", gate.Warn, fmt.Sprintf("no runner is connected; stored: %d", stored), startRunner)
	default:
		found.Add("tasks", gate.OK, fmt.Sprintf("stored: %d; runners: %d", stored, runners), "")
	}
	if on && failed > 0 {
		found.Add("runs", gate.Warn, fmt.Sprintf("tasks whose last run failed: %d, such as %q", failed, failedID),
			"See why with authority tasks show ID. Then try again with authority tasks run ID, or cancel the task.")
	}
	if held := slices.Sorted(maps.Keys(s.held)); len(held) > 0 {
		found.Add("schedules", gate.Fail,
			fmt.Sprintf("held tasks: %d, such as %q: %v", len(held), held[0], s.held[held[0]]),
			"Restore the time zone, have the task's group update its schedule, or run authority tasks cancel.")
	}
	return health
}

// FindHeld lets Health name the held tasks even if the service is stopped. It
// then reads every task, which only doctor needs.
func (s *Scheduler) FindHeld() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gate.CheckOn() != nil || s.held != nil {
		return nil
	}
	return s.core.DB.Read(s.findHeld)
}

// Probe implements gate.Power. Tasks depend on nothing outside the stores.
func (s *Scheduler) Probe(context.Context) gate.Findings { return nil }
