package taskproof

import (
	"errors"
	"io/fs"
	"maps"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// object is JSON whose values are written out, so that they can be of the wrong type.
type object map[string]string

// with sets keys to values. An empty value removes the key.
func (o object) with(pairs ...string) object {
	changed := maps.Clone(o)
	for i := 0; i < len(pairs); i += 2 {
		changed[pairs[i]] = pairs[i+1]
	}
	return changed
}

func (o object) String() string {
	var members []string
	for key, value := range o {
		if value != "" {
			members = append(members, strconv.Quote(key)+": "+value)
		}
	}
	return "{" + strings.Join(members, ", ") + "}"
}

func array(rows ...object) string {
	texts := make([]string, len(rows))
	for i, row := range rows {
		texts[i] = row.String()
	}
	return "[" + strings.Join(texts, ",\n") + "]"
}

var (
	published = time.Date(2025, 3, 9, 5, 30, 0, 500e6, time.UTC)
	before    = published.Add(-time.Second)

	row3 = object{
		"schema_version": "3", "id": `"t1"`, "groupFolder": `"family"`, "prompt": `"check"`, "script": `"true"`,
		"schedule_type": `"interval"`, "schedule_value": `"60000"`, "context_mode": `"isolated"`,
		"schedule_timezone": "null", "status": `"active"`, "next_run": `"2025-03-09T05:31:00.000Z"`,
	}
	row2 = row3.with("schema_version", "2")
	row1 = row3.with("schema_version", "1", "schedule_timezone", "")
	row0 = row1.with("schema_version", "", "context_mode", "")

	intended = Intent{ID: "t1", Definition: Definition{
		Prompt: "check", Script: "true", ScheduleType: "interval", ScheduleValue: "60000", ContextMode: "isolated",
	}}
)

func scheduled(row object, kind, value, zone string) object {
	if zone != "" {
		row = row.with("schedule_timezone", strconv.Quote(zone))
	}
	return row.with("schedule_type", strconv.Quote(kind), "schedule_value", strconv.Quote(value))
}

func envelope3(rows ...object) object {
	return object{
		"schema_version": "3", "group_folder": `"family"`, "generated_at": strconv.Quote(schedule.Format(published)),
		"capabilities": `{"floating_once": true, "floating_cron": false}`, "tasks": array(rows...),
	}
}

func v3(rows ...object) string { return envelope3(rows...).String() }
func v2(rows ...object) string { return envelope3(rows...).with("schema_version", "2").String() }

// container stands for what a Reader finds once its reads have succeeded.
type container struct {
	env           object
	tasks, groups file
}

func trusted(snapshot string) *container {
	return &container{
		env:   object{"NANOCLAW_GROUP_FOLDER": "family", "NANOCLAW_IS_MAIN": "0"},
		tasks: file{data: []byte(snapshot), modified: published, readOnly: true},
	}
}

// setButEmpty is the value for a variable that is present and empty, since set removes an empty one.
const setButEmpty = "\x00"

func (c *container) set(pairs ...string) *container {
	c.env = c.env.with(pairs...)
	return c
}

func (c *container) reader() Reader {
	return Reader{
		lookupEnv: func(name string) (string, bool) {
			return strings.TrimPrefix(c.env[name], setButEmpty), c.env[name] != ""
		},
		read: func(name string, _ int64) (file, error) {
			f := c.groups
			if name == ipc.TaskSnapshot {
				f = c.tasks
			}
			if f.data == nil {
				return f, holdFor(fs.ErrNotExist)
			}
			return f, nil
		},
	}
}

// accepted is the Reason of no error.
const accepted Reason = ""

func expectReason(t *testing.T, what string, err error, want Reason) {
	t.Helper()
	got := accepted
	if hold, ok := errors.AsType[*Hold](err); ok {
		got = hold.Reason
	} else if err != nil {
		t.Errorf("%s: %v is not a hold", what, err)
	}
	if got != want {
		t.Errorf("%s: got %v, want the reason %q", what, err, want)
	}
}
