package taskproof

import (
	"bytes"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// The versions of an Inventory, besides 2.
const (
	// Legacy is a bare array of version-0 and version-1 records.
	Legacy  = 0
	Current = 3
)

// Capabilities is what a host declares that its scheduler can do.
type Capabilities struct {
	FloatingOnce bool `json:"floating_once"`
	FloatingCron bool `json:"floating_cron"`
}

// Inventory is a task snapshot whose every record is valid, with no id twice.
// A Legacy one has only Tasks.
type Inventory struct {
	Version      int
	Folder       string
	GeneratedAt  time.Time
	Capabilities Capabilities
	Tasks        []Task
}

type envelope struct {
	Version      member `json:"schema_version"`
	Folder       member `json:"group_folder"`
	GeneratedAt  member `json:"generated_at"`
	Capabilities struct {
		FloatingOnce member         `json:"floating_once"`
		FloatingCron member         `json:"floating_cron"`
		Unknown      jsontext.Value `json:",embed"`
	} `json:"capabilities"`
	Tasks   records        `json:"tasks"`
	Unknown jsontext.Value `json:",embed"`
}

// records is an array of rows as it lies in the file. The rows are read once
// the envelope's version is known, wherever that key stands.
type records struct{ start, end int64 }

func (r *records) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	r.end = decoder.InputOffset()
	r.start = r.end - int64(len(value))
	return err
}

// Parse reads the bytes of current_tasks.json, each version by its own grammar.
func Parse(data []byte) (*Inventory, error) {
	if isArray(data) {
		if !jsontext.Value(data).IsValid() {
			return nil, Malformed.holdf("the task snapshot is not valid JSON")
		}
		return withTasks(&Inventory{Version: Legacy}, data)
	}
	var e envelope
	err := json.Unmarshal(data, &e)
	inventory := &Inventory{
		Version: Current, Folder: e.Folder.text,
		Capabilities: Capabilities{e.Capabilities.FloatingOnce.isTrue(), e.Capabilities.FloatingCron.isTrue()},
	}
	if e.Version.isVersion("2") {
		inventory.Version = 2
	}
	var dated bool
	inventory.GeneratedAt, dated = e.GeneratedAt.canonicalInstant()
	rows := data[e.Tasks.start:e.Tasks.end]

	switch {
	case err != nil:
		return nil, Malformed.holdf("the task snapshot is not an envelope or an array: %v", err)
	case !e.Version.isVersion("2") && !e.Version.isVersion("3"):
		return nil, Unsupported.holdf("the envelope's schema_version must be the integer 2 or 3")
	case len(e.Unknown) > 0:
		return nil, Malformed.holdf("the envelope has keys besides its five: %s", quote(string(e.Unknown)))
	case !e.Folder.isFolder():
		return nil, Malformed.holdf("group_folder must be a folder name")
	case !dated:
		return nil, Malformed.holdf("generated_at must be a time in UTC with milliseconds")
	case !e.Capabilities.FloatingOnce.isBool() || !e.Capabilities.FloatingCron.isBool() || len(e.Capabilities.Unknown) > 0:
		return nil, Malformed.holdf("capabilities must have exactly the booleans floating_once and floating_cron")
	case !isArray(rows):
		return nil, Malformed.holdf("tasks must be an array")
	}
	return withTasks(inventory, rows)
}

func isArray(data []byte) bool { return jsontext.Value(data).Kind() == jsontext.KindBeginArray }

// withTasks reads rows, an array whose syntax has been checked.
func withTasks(inventory *Inventory, rows []byte) (*Inventory, error) {
	// That check also ruled out repeated keys.
	decoder := jsontext.NewDecoder(bytes.NewBuffer(rows), jsontext.AllowDuplicateNames(true))
	_, _ = decoder.ReadToken()
	known, ids := forms{}, map[string]bool{}
	var row record
	for index := 0; decoder.PeekKind() != jsontext.KindEndArray; index++ {
		row = record{}
		if decoder.PeekKind() != jsontext.KindBeginObject || json.UnmarshalDecode(decoder, &row) != nil {
			return nil, Malformed.holdf("tasks[%d] is not an object", index)
		}
		version, ok := row.version(inventory.Version)
		if !ok {
			return nil, Unsupported.holdf("tasks[%d] has a schema_version that does not belong in this snapshot", index)
		}
		task, err := row.task(version, known)
		if err != nil {
			return nil, Malformed.holdf("tasks[%d] (id %s): %v", index, quote(task.ID), err)
		}
		if ids[task.ID] {
			return nil, Malformed.holdf("the id %s appears twice", quote(task.ID))
		}
		ids[task.ID] = true
		inventory.Tasks = append(inventory.Tasks, task)
	}
	return inventory, nil
}
