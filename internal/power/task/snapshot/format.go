package snapshot

import (
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	taskVersion  = 3
	groupVersion = 1
	// maxGroupBytes keeps the group snapshot within what a reader takes.
	maxGroupBytes = 15 << 20
)

// Task is one record of the task snapshot. An empty Script, Zone or NextRun is null.
type Task struct {
	ID      string   `json:"id"`
	Folder  string   `json:"groupFolder"`
	Prompt  string   `json:"prompt"`
	Script  Nullable `json:"script"`
	Type    string   `json:"schedule_type"`
	Value   string   `json:"schedule_value"`
	Zone    Nullable `json:"schedule_timezone"`
	Context string   `json:"context_mode"`
	Status  string   `json:"status"`
	NextRun Nullable `json:"next_run"`
}

// Nullable is a string that is null in JSON when it is empty.
type Nullable string

// MarshalJSONTo implements json.MarshalerTo.
func (n Nullable) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if n == "" {
		return encoder.WriteToken(jsontext.Null)
	}
	return encoder.WriteToken(jsontext.String(string(n)))
}

// Row is a Task, encoded once for every view that shows it.
type Row struct {
	id      string
	encoded []byte // after a separator
}

// separator comes before every row, and is cut from a view's first.
const separator = ",\n"

// Encode fails only for text that is not UTF-8.
func Encode(t Task) (Row, error) {
	encoded, err := json.Marshal(&struct {
		Version int `json:"schema_version"`
		Task
	}{taskVersion, t})
	return Row{id: t.ID, encoded: append([]byte(separator), encoded...)}, err
}

// Size is how many bytes the row adds to a snapshot.
func (r Row) Size() int { return len(r.encoded) }

// appendEnvelope wraps the rows of the views. A folder's name and a time need
// no escaping.
func appendEnvelope(out []byte, folder string, at time.Time, views ...*view) []byte {
	out = append(out, `{"schema_version":3,"group_folder":"`+folder+`","generated_at":"`+schedule.Format(at)+
		`","capabilities":{"floating_once":true,"floating_cron":true},"tasks":[`...)
	skip := len(",")
	for _, v := range views {
		if len(v.encoded) > 0 {
			out, skip = append(out, v.encoded[skip:]...), 0
		}
	}
	return append(out, "]}\n"...)
}

type groupRecord struct {
	Version         int            `json:"schema_version"`
	JID             string         `json:"jid"`
	Name            string         `json:"name"`
	LastActivity    string         `json:"lastActivity"`
	Registered      bool           `json:"isRegistered"`
	Folder          string         `json:"folder,omitzero"`
	ContainerConfig jsontext.Value `json:"containerConfig,omitzero"`
	RequiresTrigger *bool          `json:"requiresTrigger,omitzero"`
}

// encodeGroups lists the groups, and then as many of the other chats as fit.
func encodeGroups(groups []*group.Group, chats []group.Chat, at time.Time) ([]byte, error) {
	records := make([]groupRecord, len(groups), len(groups)+len(chats))
	registered := map[string]*groupRecord{}
	for i, g := range groups {
		records[i] = groupRecord{
			Version: groupVersion, JID: g.JID, Name: g.Name, LastActivity: schedule.Format(g.AddedAt),
			Registered: true, Folder: g.Folder, RequiresTrigger: g.RequiresTrigger,
		}
		if g.ContainerConfig != "" {
			records[i].ContainerConfig = jsontext.Value(g.ContainerConfig)
		}
		registered[g.JID] = &records[i]
	}
	for _, chat := range chats {
		record := registered[chat.JID]
		if record == nil {
			records = append(records, groupRecord{Version: groupVersion, JID: chat.JID, Name: chat.Name, LastActivity: lastActivity(chat)})
			continue
		}
		if record.LastActivity = lastActivity(chat); record.Name == record.Folder && chat.Name != "" {
			record.Name = chat.Name
		}
	}
	for {
		encoded, err := json.Marshal(&struct {
			Version  int           `json:"schema_version"`
			Groups   []groupRecord `json:"groups"`
			LastSync string        `json:"lastSync"`
		}{groupVersion, records, schedule.Format(at)})
		if err != nil || len(encoded) <= maxGroupBytes || len(records) == len(groups) {
			return append(encoded, '\n'), err
		}
		records = records[:(len(groups)+len(records))/2]
	}
}

// lastActivity is the host's own text, unless that is one of the forms, such as
// a one-digit hour, which Go reads and ISO 8601 does not allow.
func lastActivity(chat group.Chat) string {
	if _, strict := schedule.ParseInstant(chat.LastActivity); strict {
		return chat.LastActivity
	}
	at, _ := time.Parse(time.RFC3339, chat.LastActivity) // checked when it was reported
	if _, ok := schedule.ParseInstant(schedule.Format(at)); !ok {
		at = time.Unix(0, 0)
	}
	return schedule.Format(at)
}
