package taskproof

import (
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/ipc"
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

// version is the record's, if it may appear in an inventory of that version.
func (r *record) version(inventory int) (int, bool) {
	switch {
	case inventory != Legacy:
		return inventory, r.Version.isVersion(digits[inventory : inventory+1])
	case r.Version.isVersion("1"):
		return 1, true
	}
	return 0, r.Version.absent() || r.Version.isVersion("0")
}

func (r *record) task(version int, known forms) (Task, error) {
	t := Task{
		Version: version, ID: r.ID.text, Folder: r.Folder.text, Prompt: r.Prompt.text,
		ScheduleType: r.ScheduleType.text, ScheduleValue: r.ScheduleValue.text, Status: r.Status.text,
	}
	if r.Prompt.kind == jsontext.KindBeginObject { // as old hosts stored some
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
	_, hasNextRun := r.NextRun.instant()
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
	retained, err := known.historical(&t)
	if t.Historical = retained || tombstone; err == nil && t.Historical && version != Current {
		err = fmt.Errorf("its status or schedule is a historical form, which version %d does not allow", version)
	}
	return t, err
}
