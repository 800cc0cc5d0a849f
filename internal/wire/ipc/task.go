package ipc

import (
	"errors"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

// The file types of the task operations.
const (
	TypeScheduleTask Type = "schedule_task"
	TypeUpdateTask   Type = "update_task"
	TypePauseTask    Type = "pause_task"
	TypeResumeTask   Type = "resume_task"
	TypeCancelTask   Type = "cancel_task"
)

func init() {
	parsers[TypeScheduleTask] = parseScheduleTask
	parsers[TypeUpdateTask] = parseUpdateTask
	parsers[TypePauseTask] = fromKeys[PauseTask]
	parsers[TypeResumeTask] = fromKeys[ResumeTask]
	parsers[TypeCancelTask] = fromKeys[CancelTask]
}

// ScheduleTask stores a new task.
type ScheduleTask struct {
	TaskID              string `json:"taskId,omitempty"`
	Prompt              string `json:"prompt"`
	Script              string `json:"script,omitempty"`
	ScheduleType        string `json:"schedule_type"`
	ScheduleValue       string `json:"schedule_value"`
	Timezone            string `json:"timezone,omitempty"`
	ContextMode         string `json:"context_mode,omitempty"`
	TargetJID           string `json:"targetJid,omitempty"`
	ContinuationCycleID string `json:"continuation_cycle_id,omitempty"`
}

// UpdateTask changes the fields that are not nil. An empty Script or Timezone
// clears it.
type UpdateTask struct {
	TaskID        string  `json:"taskId"`
	Prompt        *string `json:"prompt,omitzero"`
	Script        *string `json:"script,omitzero"`
	ScheduleType  *string `json:"schedule_type,omitzero"`
	ScheduleValue *string `json:"schedule_value,omitzero"`
	Timezone      *string `json:"timezone,omitzero"`
}

// PauseTask keeps a task from being dispatched.
type PauseTask struct {
	TaskID string `json:"taskId"`
}

// ResumeTask undoes PauseTask.
type ResumeTask PauseTask

// CancelTask removes a task. Its reply is a Receipt.
type CancelTask PauseTask

// ChangedTask is the data that answers every task operation but CancelTask.
type ChangedTask struct {
	TaskID  string  `json:"task_id"`
	NextRun *string `json:"next_run"`
}

// Receipt is the whole reply to a CancelTask that was not refused.
type Receipt struct {
	SchemaVersion int    `json:"schema_version"`
	RequestID     string `json:"request_id"`
	TaskID        string `json:"task_id"`
	// Outcome is cancelled, absent, denied, failed or uncertain.
	Outcome    string `json:"outcome"`
	ObservedAt string `json:"observed_at"`
}

func (t ScheduleTask) encode() (Type, any) { return TypeScheduleTask, t }
func (t UpdateTask) encode() (Type, any)   { return TypeUpdateTask, t }
func (t PauseTask) encode() (Type, any)    { return TypePauseTask, t }
func (t ResumeTask) encode() (Type, any)   { return TypeResumeTask, t }
func (t CancelTask) encode() (Type, any)   { return TypeCancelTask, t }

// mendText reads what is not Unicode as U+FFFD. JavaScript writes half of a
// surrogate pair wherever a program cuts a prompt in the middle of an emoji.
var mendText = jsontext.AllowInvalidUTF8(true)

func parseScheduleTask(data []byte) (Body, error) {
	var file struct {
		ScheduleTask
		Prompt longText `json:"prompt"`
		Script longText `json:"script"`
	}
	err := json.Unmarshal(data, &file, mendText)
	task := file.ScheduleTask
	task.Prompt, task.Script = string(file.Prompt), string(file.Script)
	return task, err
}

func parseUpdateTask(data []byte) (Body, error) {
	var file struct {
		UpdateTask
		Prompt   *longText               `json:"prompt"`
		Script   jsondoc.Field[longText] `json:"script"`
		Timezone jsondoc.Field[string]   `json:"timezone"`
	}
	err := json.Unmarshal(data, &file, mendText)
	update := file.UpdateTask
	update.Prompt = (*string)(file.Prompt)
	update.Script, update.Timezone = clearedByNull(file.Script), clearedByNull(file.Timezone)
	return update, err
}

func clearedByNull[T ~string](field jsondoc.Field[T]) *string {
	if !field.Present {
		return nil
	}
	return new(string(field.Value))
}

// longText is a prompt or script: a string, or a Buffer as Node serializes one.
type longText string

func (t *longText) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if decoder.PeekKind() != jsontext.KindBeginObject {
		return json.UnmarshalDecode(decoder, (*string)(t))
	}
	err := json.UnmarshalDecode(decoder, (*NodeBuffer)(t))
	if err == nil && !utf8.ValidString(string(*t)) {
		return errors.New("a Buffer that is not UTF-8")
	}
	return err
}

// NodeBuffer is the bytes of a Buffer, as Node serializes one.
type NodeBuffer string

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (b *NodeBuffer) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	type octet byte // a []byte would be read as base64
	var buffer struct {
		Type string  `json:"type"`
		Data []octet `json:"data"`
	}
	if err := json.UnmarshalDecode(decoder, &buffer); err != nil {
		return err
	}
	*b = NodeBuffer(buffer.Data)
	if buffer.Type != "Buffer" || buffer.Data == nil {
		return errors.New("neither a string nor a Buffer")
	}
	return nil
}
