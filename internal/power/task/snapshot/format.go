package snapshot

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	taskVersion  = 3
	groupVersion = 1
	separator    = ",\n"
	// maxGroupBytes keeps the group snapshot within what a reader takes.
	maxGroupBytes = 15 << 20
)

// Task is one record of the task snapshot. An empty Script, Zone or NextRun is null.
type Task struct {
	Version int      `json:"schema_version"`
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

// Append appends a separator and the task's record.
func (t Task) Append(records []byte) []byte {
	t.Version = taskVersion
	// Only text that is not UTF-8 could fail, and one damaged row must not cost a group its snapshot.
	encoded, _ := json.Marshal(&t, jsontext.AllowInvalidUTF8(true))
	return append(append(records, separator...), encoded...)
}

// encodeTasks joins lists of records into a snapshot. A folder's name and a time need no escaping.
func encodeTasks(folder string, lists [][]byte, at time.Time) []byte {
	head := fmt.Appendf(nil, `{"schema_version":%d,"group_folder":"%s","generated_at":"%s",`+
		`"capabilities":{"floating_once":true,"floating_cron":true},"tasks":[`,
		taskVersion, folder, schedule.Format(at))
	if first := slices.IndexFunc(lists, func(records []byte) bool { return len(records) > 0 }); first >= 0 {
		lists[first] = lists[first][len(","):]
	}
	return bytes.Join(slices.Concat([][]byte{head}, lists, [][]byte{[]byte("]}\n")}), nil)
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
			records = append(records,
				groupRecord{Version: groupVersion, JID: chat.JID, Name: chat.Name, LastActivity: lastActivity(chat)})
			continue
		}
		record.LastActivity = lastActivity(chat)
		if record.Name == record.Folder && chat.Name != "" {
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
