package ipc

import (
	"crypto/rand"
	"encoding/hex"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxRequestBytes bounds a task file.
const MaxRequestBytes = 1 << 20

// RequestSuffix ends the name of every task file. A file is written under a
// name that does not end in it, and then renamed.
const RequestSuffix = ".json"

// Type is a task file's type.
type Type string

// The types that the bridge carries. Any other is the host's business.
const (
	TypeTessie       Type = "tessie_request"
	TypeHarness      Type = "cli_anything"
	TypeScheduleTask Type = "schedule_task"
	TypeUpdateTask   Type = "update_task"
	TypePauseTask    Type = "pause_task"
	TypeResumeTask   Type = "resume_task"
	TypeCancelTask   Type = "cancel_task"
)

// IsTaskOperation reports whether t is one of the five task operations.
func (t Type) IsTaskOperation() bool {
	return slices.Contains([]Type{TypeScheduleTask, TypeUpdateTask, TypePauseTask, TypeResumeTask, TypeCancelTask}, t)
}

// IsCarried reports whether t is one of the types above.
func (t Type) IsCarried() bool { return t == TypeTessie || t == TypeHarness || t.IsTaskOperation() }

// Request is one task file.
type Request struct {
	// ID names the reply. Only a task operation may go without one, and then
	// gets no reply.
	ID      string
	Session Session
	Body    Body
}

// Body is what a request asks for: a Policy, Vehicle, ListHarnesses,
// RunHarness, ScheduleTask, UpdateTask, PauseTask, ResumeTask or CancelTask.
type Body interface {
	Type() Type
	// members is the struct that holds the file's keys beside the envelope's.
	members() any
}

// Policy asks for the caller's own role and vehicles.
type Policy struct{}

// Vehicle reads from or controls a vehicle.
type Vehicle struct {
	Method string            `json:"method"`
	Path   string            `json:"path"`
	Query  map[string]string `json:"query"`
	// Body is a JSON object, or empty for none.
	Body         jsontext.Value `json:"body"`
	Confirmation *string        `json:"confirmation"`
}

// ListHarnesses asks which harnesses the caller may run.
type ListHarnesses struct{}

// RunHarness asks to run a harness.
type RunHarness struct {
	Name        string   `json:"name"`
	Subcommand  string   `json:"subcommand"`
	Args        []string `json:"args,omitempty"`
	GlobalFlags []string `json:"global_flags,omitempty"`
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

// Type implements Body.
func (Policy) Type() Type { return TypeTessie }

// Type implements Body.
func (Vehicle) Type() Type { return TypeTessie }

// Type implements Body.
func (ListHarnesses) Type() Type { return TypeHarness }

// Type implements Body.
func (RunHarness) Type() Type { return TypeHarness }

// Type implements Body.
func (ScheduleTask) Type() Type { return TypeScheduleTask }

// Type implements Body.
func (UpdateTask) Type() Type { return TypeUpdateTask }

// Type implements Body.
func (PauseTask) Type() Type { return TypePauseTask }

// Type implements Body.
func (ResumeTask) Type() Type { return TypeResumeTask }

// Type implements Body.
func (CancelTask) Type() Type { return TypeCancelTask }

// The payloads that are a bare word.
const (
	policyWord = "policy"
	listWord   = "list"
)

type withPayload[T any] struct {
	Payload T `json:"payload"`
}

type vehiclePayload struct {
	SchemaVersion int `json:"schema_version"`
	Vehicle
}

func (Policy) members() any         { return withPayload[string]{policyWord} }
func (ListHarnesses) members() any  { return withPayload[string]{listWord} }
func (v Vehicle) members() any      { return withPayload[vehiclePayload]{vehiclePayload{SchemaVersion, v}} }
func (r RunHarness) members() any   { return withPayload[RunHarness]{r} }
func (t ScheduleTask) members() any { return t }
func (t UpdateTask) members() any   { return t }
func (t PauseTask) members() any    { return t }
func (t ResumeTask) members() any   { return t }
func (t CancelTask) members() any   { return t }

// Encode is the task file that asks for r. It fails on text that is not UTF-8.
func (r Request) Encode() ([]byte, error) {
	file := struct {
		Type     Type    `json:"type"`
		ID       string  `json:"requestId,omitempty"`
		CancelID string  `json:"request_id,omitempty"`
		Session  Session `json:"sessionName,omitempty"`
	}{Type: r.Body.Type(), ID: r.ID, Session: r.Session}
	if file.Type == TypeCancelTask {
		file.ID, file.CancelID = "", r.ID
	}
	envelope, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	members, err := json.Marshal(r.Body.members(), json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	// Two objects become one.
	return slices.Concat(envelope[:len(envelope)-1], []byte(","), members[1:]), nil
}

// NewID is a fresh request id that suits every type.
func NewID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
