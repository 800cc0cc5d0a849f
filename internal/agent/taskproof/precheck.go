package taskproof

import (
	"time"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Due is the occurrence that the host dispatched. It is no claim: the caller
// keeps its own durable record of the occurrences that it has acted on.
type Due struct {
	TaskID string `json:"task_id"`
	// ScheduledFor is in UTC with milliseconds.
	ScheduledFor string `json:"scheduled_for"`
	// Timezone is the zone that was in force at dispatch, and Date is the day of
	// ScheduledFor there. Only CronDue gives them.
	Timezone string `json:"timezone,omitempty"`
	Date     string `json:"date,omitempty"`
}

// OnceDue binds this run to the group's own floating once task. It consults no
// zone, so a change of zone after dispatch cannot discard the run.
func (r Reader) OnceDue(intent Intent) (Due, error) {
	d, task, err := r.dispatched(intent, schedule.Once, "completed")
	if err != nil {
		return Due{}, err
	}
	if nextRun, _ := schedule.ParseInstant(task.NextRun); !nextRun.Equal(d.scheduledFor) {
		return Due{}, Mismatch.holdf("the next_run of the task %s is %s, not the dispatched %s", quote(task.ID), quote(task.NextRun), schedule.Format(d.scheduledFor))
	}
	return Due{TaskID: task.ID, ScheduledFor: schedule.Format(d.scheduledFor)}, nil
}

// CronDue binds this run to the group's own floating cron task, and dates it in
// the zone that the host captured at dispatch.
func (r Reader) CronDue(intent Intent) (Due, error) {
	d, task, err := r.dispatched(intent, schedule.Cron, "active")
	if err != nil {
		return Due{}, err
	}
	if d.zone == nil {
		return Due{}, BadDispatch.holdf("NANOCLAW_TASK_DISPATCH is not set, so the zone of this run is unknown")
	}
	return Due{
		TaskID: task.ID, ScheduledFor: schedule.Format(d.scheduledFor),
		Timezone: d.zone.String(), Date: d.scheduledFor.In(d.zone).Format(time.DateOnly),
	}, nil
}

func (r Reader) dispatched(intent Intent, scheduleType, status string) (dispatch, Task, error) {
	if intent.ScheduleType != scheduleType || intent.Timezone != schedule.Local {
		return dispatch{}, Task{}, Mismatch.holdf("this precheck is for a %s task with the zone local", scheduleType)
	}
	d, err := parseDispatch(r.getenv(ipc.OccurrenceVariable), r.getenv(ipc.DispatchVariable))
	if err != nil {
		return d, Task{}, err
	}
	if d.taskID != intent.ID {
		return d, Task{}, BadDispatch.holdf("this run is of the task %s", quote(d.taskID))
	}
	v, err := r.evidence(d.scheduledFor)
	if err != nil {
		return d, Task{}, err
	}
	if v.Version != Current {
		return d, Task{}, Unsupported.holdf("a precheck needs a version-3 snapshot")
	}
	task, err := v.match(intent, status)
	return d, task, err
}

// dispatch is what the host's environment says of this run.
type dispatch struct {
	taskID       string
	scheduledFor time.Time
	// zone is nil if the host gave only the occurrence.
	zone *time.Location
}

type occurrence struct {
	TaskID       member `json:"taskId"`
	ScheduledFor member `json:"scheduledFor"`
}

func parseDispatch(occurrenceJSON, dispatchJSON string) (dispatch, error) {
	var o occurrence
	err := jsondoc.Unmarshal([]byte(occurrenceJSON), &o)
	scheduledFor, dated := o.ScheduledFor.canonicalInstant()
	if err != nil || !o.TaskID.isID() || !dated {
		return dispatch{}, BadDispatch.holdf("NANOCLAW_TASK_OCCURRENCE must hold exactly a taskId and a scheduledFor in UTC with milliseconds")
	}
	d := dispatch{taskID: o.TaskID.text, scheduledFor: scheduledFor}
	if dispatchJSON == "" {
		return d, nil
	}
	var captured struct {
		occurrence
		Version  member `json:"schema_version"`
		Timezone member `json:"timezone"`
	}
	err = jsondoc.Unmarshal([]byte(dispatchJSON), &captured)
	if err != nil || !captured.Version.isVersion("1") || captured.occurrence != o || !captured.Timezone.isString() {
		return dispatch{}, BadDispatch.holdf("NANOCLAW_TASK_DISPATCH must hold exactly schema_version 1, the occurrence's taskId and scheduledFor, and a timezone")
	}
	if d.zone, err = schedule.LoadZone(captured.Timezone.text); err != nil {
		return dispatch{}, BadDispatch.holdf("the timezone %s in NANOCLAW_TASK_DISPATCH is not an IANA name", quote(captured.Timezone.text))
	}
	return d, nil
}
