package taskproof

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// The versions of a Snapshot that have a name. There is also version 2.
const (
	Legacy  = 0 // a bare array of version-0 and version-1 records
	Current = 3
)

// Capabilities is what a host declares that its scheduler can do.
type Capabilities struct {
	FloatingOnce bool `json:"floating_once"`
	FloatingCron bool `json:"floating_cron"`
}

// Snapshot is a task snapshot whose every record is valid, with no id twice.
// A Legacy one has only Tasks.
type Snapshot struct {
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
	Tasks   jsontext.Value `json:"tasks"`
	Unknown jsontext.Value `json:",embed"`
}

// Parse reads the bytes of current_tasks.json, each version by its own grammar.
func Parse(data []byte) (*Snapshot, error) {
	if isArray(data) {
		return withTasks(&Snapshot{Version: Legacy}, data)
	}
	var e envelope
	err := json.Unmarshal(data, &e)
	generatedAt, dated := e.GeneratedAt.canonicalInstant()
	once, cron := e.Capabilities.FloatingOnce, e.Capabilities.FloatingCron
	switch {
	case err != nil:
		return nil, Malformed.holdf("the task snapshot is not an envelope or an array: %v", err)
	case !e.Version.isVersion(2) && !e.Version.isVersion(Current):
		return nil, Unsupported.holdf("the envelope's schema_version must be the integer 2 or 3")
	case len(e.Unknown) > 0:
		return nil, Malformed.holdf("the envelope has keys besides its five: %s", quote(string(e.Unknown)))
	case !e.Folder.isFolder():
		return nil, Malformed.holdf("group_folder must be a folder name")
	case !dated:
		return nil, Malformed.holdf("generated_at must be a time in UTC with milliseconds")
	case !once.isBool() || !cron.isBool() || len(e.Capabilities.Unknown) > 0:
		return nil, Malformed.holdf("capabilities must have exactly the booleans floating_once and floating_cron")
	case !isArray(e.Tasks):
		return nil, Malformed.holdf("tasks must be an array")
	}
	snapshot := &Snapshot{Current, e.Folder.text, generatedAt, Capabilities{once.isTrue(), cron.isTrue()}, nil}
	if e.Version.isVersion(2) {
		snapshot.Version = 2
	}
	return withTasks(snapshot, e.Tasks)
}

func isArray(data []byte) bool { return jsontext.Value(data).Kind() == jsontext.KindBeginArray }

// withTasks adds an array of records to the snapshot. One bad record is a hold for all.
func withTasks(snapshot *Snapshot, array []byte) (*Snapshot, error) {
	var rows []*record
	if err := json.Unmarshal(array, &rows); err != nil {
		return nil, Malformed.holdf("the tasks are not a valid JSON array of objects: %v", err)
	}
	forms, ids := formCache{}, map[string]bool{}
	for index, row := range rows {
		if row == nil {
			return nil, Malformed.holdf("tasks[%d] is not an object", index)
		}
		version, ok := row.version(snapshot.Version)
		if !ok {
			return nil, Unsupported.holdf("tasks[%d] has a schema_version that does not belong in this snapshot", index)
		}
		task, err := row.task(version, forms)
		if err != nil {
			return nil, Malformed.holdf("tasks[%d] (id %s): %v", index, quote(task.ID), err)
		}
		if ids[task.ID] {
			return nil, Malformed.holdf("the id %s appears twice", quote(task.ID))
		}
		ids[task.ID] = true
		snapshot.Tasks = append(snapshot.Tasks, task)
	}
	return snapshot, nil
}

// member is the value of one key, of any JSON type, because the types that a
// record allows depend on its version. The zero member is a key that is absent.
type member struct {
	kind jsontext.Kind
	// text is a string's value, and any other value as it was written.
	text string
}

func (m *member) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	m.kind = decoder.PeekKind()
	if m.kind == jsontext.KindString {
		token, err := decoder.ReadToken()
		m.text = token.String()
		return err
	}
	value, err := decoder.ReadValue()
	m.text = string(value)
	return err
}

func (m member) absent() bool   { return m.kind == jsontext.KindInvalid }
func (m member) isNull() bool   { return m.kind == jsontext.KindNull }
func (m member) isString() bool { return m.kind == jsontext.KindString }
func (m member) isTrue() bool   { return m.kind == jsontext.KindTrue }
func (m member) isBool() bool   { return m.isTrue() || m.kind == jsontext.KindFalse }
func (m member) isID() bool     { return m.isString() && m.text != "" }

// isVersion is false for "3" and for 3.0.
func (m member) isVersion(version int) bool {
	return m.kind == jsontext.KindNumber && m.text == strconv.Itoa(version)
}

// isFolder also accepts the name "errors", which the contract allows and only our host reserves.
func (m member) isFolder() bool {
	return m.isString() && (ipc.CheckFolder(m.text) == nil || strings.EqualFold(m.text, ipc.ErrorsDir))
}

// instant reads an ISO 8601 time with an offset.
func (m member) instant() (time.Time, bool) { return schedule.ParseInstant(m.text) }

// isInstant is instant for a time that is only shown, and so may lie in any year.
func (m member) isInstant() bool {
	_, ok := schedule.ParseInstant(inSchedulableYear(m.text))
	return ok
}

var extremeYear = regexp.MustCompile(`^(0\d{3}|9999)-\d\d-\d\d`)

// inSchedulableYear moves a date that a snapshot may hold, but our host would
// not schedule, to a year with the same calendar. Any other text is unchanged.
func inSchedulableYear(text string) string {
	const calendarCycleYears = 400
	if !extremeYear.MatchString(text) {
		return text
	}
	year, _ := strconv.Atoi(text[:4])
	return strconv.Itoa(2000+year%calendarCycleYears) + text[4:]
}

func (m member) utcInstant() (time.Time, bool) {
	t, ok := m.instant()
	return t, ok && (strings.HasSuffix(m.text, "Z") || strings.HasSuffix(m.text, "+00:00"))
}

// canonicalInstant reads a time in UTC with exactly three decimals.
func (m member) canonicalInstant() (time.Time, bool) {
	t, ok := m.instant()
	return t, ok && schedule.Format(t) == m.text
}
