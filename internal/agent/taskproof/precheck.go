package taskproof

import (
	"time"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Due is the occurrence that the host dispatched. It reserves nothing: a caller
// that must act only once also claims the occurrence from the host.
type Due struct {
	TaskID string `json:"task_id"`
	// ScheduledFor is in UTC with milliseconds.
	ScheduledFor string `json:"scheduled_for"`
	// Timezone is the zone that was in force at dispatch, and Date is the day of
	// ScheduledFor there. Only a cron task has them.
	Timezone string `json:"timezone,omitempty"`
	Date     string `json:"date,omitempty"`
}

// Due proves that this run is the host's dispatch of the group's own once or cron
// task in the zone local. It never consults the owner's present zone, so a change
// of zone after the dispatch cannot discard or redate the run.
func (r Reader) Due(intent Intent) (*Due, error) {
	kind, status := schedule.Cron, "active"
	if intent.ScheduleType == schedule.Once {
		kind, status = schedule.Once, "completed"
	}
	if intent.ScheduleType != kind || intent.Timezone != schedule.Local {
		return nil, Mismatch.holdf("this precheck is for a %s task with the zone local", kind)
	}
	d, err := r.readDispatch()
	if err != nil {
		return nil, err
	}
	if d.taskID != intent.ID {
		return nil, BadDispatch.holdf("this run is of the task %s", quote(d.taskID))
	}
	c, err := r.evidence(d.scheduledFor)
	if err != nil {
		return nil, err
	}
	if c.Version != Current {
		return nil, Unsupported.holdf("a precheck needs a version-3 snapshot")
	}
	if err := c.match(intent, status); err != nil {
		return nil, err
	}
	due := &Due{TaskID: intent.ID, ScheduledFor: schedule.Format(d.scheduledFor)}
	if kind == schedule.Once {
		task, _ := c.find(intent.ID)
		if nextRun, _ := schedule.ParseInstant(task.NextRun); !nextRun.Equal(d.scheduledFor) {
			return nil, Mismatch.holdf("the next_run of the task %s is %s, not the dispatched %s",
				quote(task.ID), quote(task.NextRun), due.ScheduledFor)
		}
		return due, nil
	}
	if d.zone == nil {
		return nil, BadDispatch.holdf("NANOCLAW_TASK_DISPATCH is not set, so the zone of this run is unknown")
	}
	due.Timezone, due.Date = d.zone.String(), d.scheduledFor.In(d.zone).Format(time.DateOnly)
	return due, nil
}

// dispatch is what the host's environment says of this run.
type dispatch struct {
	taskID       string
	scheduledFor time.Time
	zone         *time.Location // nil if the host gave only the occurrence
}

type occurrence struct {
	TaskID       member `json:"taskId"`
	ScheduledFor member `json:"scheduledFor"`
}

func (r Reader) readDispatch() (dispatch, error) {
	var o occurrence
	err := jsondoc.Unmarshal([]byte(r.getenv(ipc.OccurrenceVariable)), &o)
	scheduledFor, dated := o.ScheduledFor.canonicalInstant()
	if err != nil || !o.TaskID.isID() || !dated {
		return dispatch{}, BadDispatch.holdf(
			"NANOCLAW_TASK_OCCURRENCE must hold exactly a taskId and a scheduledFor in UTC with milliseconds")
	}
	d := dispatch{taskID: o.TaskID.text, scheduledFor: scheduledFor}
	dispatchJSON, present := r.lookupEnv(ipc.DispatchVariable)
	if !present {
		return d, nil
	}
	var captured struct {
		occurrence
		Version  member `json:"schema_version"`
		Timezone member `json:"timezone"`
	}
	err = jsondoc.Unmarshal([]byte(dispatchJSON), &captured)
	if err != nil || !captured.Version.isVersion(1) || captured.occurrence != o || !captured.Timezone.isString() {
		return dispatch{}, BadDispatch.holdf("NANOCLAW_TASK_DISPATCH must hold exactly schema_version 1, " +
			"the occurrence's taskId and scheduledFor, and a timezone")
	}
	d.zone, err = schedule.LoadZone(captured.Timezone.text)
	if err != nil {
		return dispatch{}, BadDispatch.holdf("the timezone %s in NANOCLAW_TASK_DISPATCH is not an IANA name",
			quote(captured.Timezone.text))
	}
	return d, nil
}
