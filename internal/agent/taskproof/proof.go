package taskproof

import (
	"cmp"
	"slices"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// Intent is what a task was meant to be. Every field must match exactly; an
// empty Script or Timezone means that there is none.
type Intent struct {
	ID string
	// Folder is the reader's own if empty. Only Created takes another.
	Folder        string
	Prompt        string
	Script        string
	ScheduleType  string
	ScheduleValue string
	Timezone      string
	ContextMode   string
}

// Created proves that the operation made at since left the intended task active.
func (r Reader) Created(intent Intent, since time.Time) (Task, error) {
	v, err := r.evidence(since)
	if err != nil {
		return Task{}, err
	}
	if intent.Folder != "" && r.getenv(ipc.MainVariable) == "1" {
		v.own = intent.Folder
	}
	return v.match(intent, "active")
}

// Watcher proves that the group's own task, bound at since, is active and runs
// the intended script in an isolated context.
func (r Reader) Watcher(intent Intent, since time.Time) (Task, error) {
	if intent.ContextMode != "isolated" || intent.Script == "" {
		return Task{}, Mismatch.holdf("a watcher has a script and the context mode isolated")
	}
	v, err := r.evidence(since)
	if err != nil {
		return Task{}, err
	}
	return v.match(intent, "active")
}

// Absent proves that no task that the group can see has the id, as of since.
func (r Reader) Absent(id string, since time.Time) error {
	if id == "" {
		return Mismatch.holdf("no task id was given")
	}
	v, err := r.evidence(since)
	if err != nil {
		return err
	}
	if task, found := v.find(id); found {
		return Present.holdf("the task %s is still there, with the status %s", quote(id), task.Status)
	}
	return nil
}

// evidence is a view that is fit to prove the effect of an operation made at since.
func (r Reader) evidence(since time.Time) (view, error) {
	if since.IsZero() {
		return view{}, Stale.holdf("the time of the operation is unknown, so no snapshot is known to be newer")
	}
	v, err := r.view(since)
	if err != nil {
		return view{}, err
	}
	if i := slices.IndexFunc(v.Tasks, func(t Task) bool { return t.bufferPrompt }); i >= 0 {
		return view{}, Malformed.holdf("the prompt of the task %s is a serialized Buffer, not a string", quote(v.Tasks[i].ID))
	}
	return v, nil
}

func (v view) find(id string) (Task, bool) {
	i := slices.IndexFunc(v.Tasks, func(t Task) bool { return t.ID == id })
	if i < 0 {
		return Task{}, false
	}
	return v.Tasks[i], true
}

// match returns the group's own task if it is as intended, in one of the statuses.
func (v view) match(intent Intent, statuses ...string) (Task, error) {
	t, found := v.find(intent.ID)
	id := quote(intent.ID)
	switch {
	case !found:
		return Task{}, NotFound.holdf("the snapshot has no task %s", id)
	case t.Folder != v.own || t.Folder != cmp.Or(intent.Folder, v.own):
		return Task{}, Scope.holdf("the task %s belongs to the group %s", id, t.Folder)
	case t.Historical && t.Status != "cancelled" && formOf(t.ScheduleType, t.ScheduleValue, t.Timezone) == hostLocal:
		return Task{}, Unusable.holdf("the task %s is there, but its time has neither an offset nor a zone, so the instant cannot be proved; do not schedule it again, but update it with a time zone", id)
	case t.Historical:
		return Task{}, Unusable.holdf("the task %s is a historical record, which proves only that its id is present", id)
	case t.Version < 1:
		return Task{}, Unusable.holdf("the task %s is a version-0 record, which does not show its context mode", id)
	case t.Version < 2 && intent.Timezone != "":
		return Task{}, Unusable.holdf("the task %s is a version-1 record, which does not show its zone", id)
	case !slices.Contains(statuses, t.Status):
		return Task{}, Mismatch.holdf("the task %s is %s, not %s", id, t.Status, statuses[0])
	}
	for _, field := range []struct{ name, got, want string }{
		{"schedule_type", t.ScheduleType, intent.ScheduleType},
		{"schedule_value", t.ScheduleValue, intent.ScheduleValue},
		{"schedule_timezone", t.Timezone, intent.Timezone},
		{"context_mode", t.ContextMode, intent.ContextMode},
		{"script", t.Script, intent.Script},
		{"prompt", t.Prompt, intent.Prompt},
	} {
		if field.got != field.want {
			return Task{}, Mismatch.holdf("the %s of the task %s is %s, not %s", field.name, id, quote(field.got), quote(field.want))
		}
	}
	return t, nil
}
