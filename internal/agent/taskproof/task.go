package taskproof

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Task is one record of a snapshot, with every value as the host wrote it.
type Task struct {
	// Version is the record's, from 0 to 3.
	Version       int    `json:"schema_version"`
	ID            string `json:"id"`
	Folder        string `json:"groupFolder"`
	Prompt        string `json:"prompt"`
	Script        string `json:"script,omitempty"`
	ScheduleType  string `json:"schedule_type"`
	ScheduleValue string `json:"schedule_value"`
	// Timezone is empty for null, and before version 2, where it is unknown.
	Timezone string `json:"schedule_timezone,omitempty"`
	// ContextMode is empty in version 0, where it is unknown.
	ContextMode string `json:"context_mode,omitempty"`
	Status      string `json:"status"`
	// NextRun is empty for null.
	NextRun string `json:"next_run,omitempty"`
	// Historical marks a row that is only retained. Its id is present, and it
	// proves nothing else.
	Historical bool `json:"historical,omitzero"`

	// bufferPrompt marks a Prompt that was decoded for display.
	bufferPrompt bool
	// unprovenZone marks a record that names a zone, though its version has none.
	unprovenZone bool
}

// record is a row before its version's rules are applied. Keys that the
// contract does not name are ignored.
type record struct {
	Version       member `json:"schema_version"`
	ID            member `json:"id"`
	Folder        member `json:"groupFolder"`
	Prompt        member `json:"prompt"`
	Script        member `json:"script"`
	ScheduleType  member `json:"schedule_type"`
	ScheduleValue member `json:"schedule_value"`
	Timezone      member `json:"schedule_timezone"`
	ContextMode   member `json:"context_mode"`
	Status        member `json:"status"`
	NextRun       member `json:"next_run"`
}

// version returns the record's version, and whether a snapshot of that version may hold it.
func (r *record) version(snapshot int) (int, bool) {
	switch {
	case snapshot != Legacy:
		return snapshot, r.Version.isVersion(snapshot)
	case r.Version.isVersion(1):
		return 1, true
	}
	return 0, r.Version.absent() || r.Version.isVersion(0)
}

func (r *record) task(version int, forms formCache) (Task, error) {
	t := Task{
		Version: version, ID: r.ID.text, Folder: r.Folder.text, Prompt: r.Prompt.text,
		ScheduleType: r.ScheduleType.text, ScheduleValue: r.ScheduleValue.text, Status: r.Status.text,
	}
	if r.Prompt.kind == jsontext.KindBeginObject { // old hosts stored some prompts as a Node Buffer
		var buffer ipc.NodeBuffer
		t.bufferPrompt = json.Unmarshal([]byte(r.Prompt.text), &buffer) == nil
		t.Prompt = strings.ToValidUTF8(string(buffer), "\ufffd")
	}
	if r.Script.isString() {
		t.Script = r.Script.text
	}
	if version >= 1 {
		t.ContextMode = r.ContextMode.text
	}
	if version >= 2 && r.Timezone.isString() {
		t.Timezone = r.Timezone.text
	}
	t.unprovenZone = version < 2 && !r.Timezone.absent() && !r.Timezone.isNull()
	hasNextRun := r.NextRun.isInstant()
	if hasNextRun {
		t.NextRun = r.NextRun.text
	}
	tombstone := t.Status == "cancelled"

	switch {
	case !r.ID.isID():
		return t, errors.New("id must be a string that is not empty")
	case !r.Folder.isFolder():
		return t, errors.New("groupFolder must be a folder name")
	case !r.Prompt.isString() && !t.bufferPrompt:
		return t, errors.New("prompt must be a string")
	case !r.Script.isString() && !r.Script.isNull() && !r.Script.absent():
		return t, errors.New("script must be a string or null")
	case !r.ScheduleValue.isString():
		return t, errors.New("schedule_value must be a string")
	case version >= 1 && t.ContextMode != "group" && t.ContextMode != "isolated":
		return t, errors.New("context_mode must be group or isolated")
	case version >= 2 && t.Timezone == "" && !r.Timezone.isNull():
		return t, errors.New("schedule_timezone must be null, local or an IANA name")
	case t.Status != "active" && t.Status != "paused" && t.Status != "completed" && !tombstone:
		return t, errors.New("status must be active, paused or completed")
	case !hasNextRun && !r.NextRun.isNull():
		return t, errors.New("next_run must be an ISO 8601 time or null")
	}
	f, err := forms.of(t.ScheduleType, t.ScheduleValue, t.Timezone)
	if err != nil {
		return t, err
	}
	t.Historical = tombstone || f == historical || f == hostLocal && version >= 2
	if t.Historical && version != Current {
		return t, fmt.Errorf("its status or schedule is a historical form, which version %d does not allow", version)
	}
	return t, nil
}

// form is how a schedule that version 3 allows was written.
type form int

const (
	usable form = iota
	// hostLocal is a once with neither offset nor zone. Legacy arrays have no
	// other way to give a wall time; from version 2 on it is historical.
	hostLocal
	historical
)

// formCache remembers the schedules of one snapshot, since many rows share one
// and parsing a cron expression costs more than the rest of a row.
type formCache map[[3]string]form

// of fails for a schedule that no version allows.
func (cache formCache) of(kind, value, zone string) (form, error) {
	key := [3]string{kind, value, zone}
	if _, known := cache[key]; !known {
		if _, err := schedule.ParseRetained(kind, inSchedulableYear(value), zone); err != nil {
			return 0, err
		}
		cache[key] = formOf(kind, value, zone)
	}
	return cache[key], nil
}

func formOf(kind, value, zone string) form {
	schedulable := func(zone string) bool {
		_, err := schedule.Parse(kind, inSchedulableYear(value), zone)
		return err == nil
	}
	switch {
	// Any decimal interval is usable, even one that our host would find too short.
	case kind == schedule.Interval && strings.Trim(value, "0123456789") != "":
		return historical
	case kind == schedule.Once && !schedulable(zone):
		return historical
	// Only a value without an offset can take a zone.
	case kind == schedule.Once && zone == "" && schedulable(schedule.Local):
		return hostLocal
	}
	return usable
}
