package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/power/harness/pin"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
)

func (e *examination) harnesses(ctx context.Context) {
	health := e.Harnesses.Check(ctx)
	if errors.Is(health.Registry, registry.ErrOff) {
		e.add("harnesses", Off, "TALOS_CLI_ANYTHING_REGISTRY is not set", "")
		return
	}
	e.judge("sandbox", "it starts with the real flags", health.Sandbox, "Do as the cause says; until then every run is refused.")
	e.judge("registry", fmt.Sprintf("entries: %d", len(health.Entries)), health.Registry,
		"Correct the file, or make it with authority harness add. No restart is needed.")
	for _, entry := range health.Entries {
		switch check := "harness " + entry.Name; {
		case entry.Unusable != nil:
			e.add(check, Fail, entry.Unusable, "Correct the entry or its installation. No restart is needed.")
		case errors.Is(entry.Pin, pin.ErrNoWheel):
			e.add(check, Warn, entry.Pin, "Add it again with authority harness add, so that its pin can be checked.")
		default:
			e.judge(check, "installed as pinned", entry.Pin, "Find out what changed it, then install it again from the pinned wheel.")
		}
	}
	if pending := e.Harnesses.PendingApprovals(); pending > 0 {
		e.add("approvals", Warn, fmt.Sprintf("runs that wait for you: %d", pending), "Run authority approvals.")
	}
}

func (e *examination) tasks() {
	if !e.Core.Settings.TasksEnabled {
		e.add("tasks", Off, "TASKS_ENABLED is not true", "")
		return
	}
	const startRunner = "Start one: authority tasks dispatch -- COMMAND, or a host plugin."
	switch summary, err := e.Tasks.Summary(); {
	case err != nil:
		e.add("tasks", Fail, err, StoresFix)
	case summary.Runners == 0 && summary.Due > 0:
		e.add("tasks", Fail, fmt.Sprintf("no runner is connected; due: %d, since %s", summary.Due, summary.DueSince.Format(time.RFC3339)), startRunner)
	case summary.Uncertain > 0:
		e.add("tasks", Warn, fmt.Sprintf("runs that were dispatched and never reported: %d", summary.Uncertain),
			"See authority tasks list, and check what became of them. They are not run again.")
	case summary.Runners == 0 && summary.Stored > 0:
		e.add("tasks", Warn, fmt.Sprintf("no runner is connected; stored: %d", summary.Stored), startRunner)
	default:
		e.add("tasks", OK, fmt.Sprintf("stored: %d; runners: %d", summary.Stored, summary.Runners), "")
	}
}
