package importer

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	// readTimeout ends a query that a damaged file would keep going.
	readTimeout = 30 * time.Second
	// maxLoadedBytes bounds what SQLite loads for itself, such as a schema entry.
	maxLoadedBytes = 1 << 20
	// zoneSchema is the only version of tz_state whose zone NanoClaw itself uses.
	zoneSchema = 4
)

// Nothing is imported from a database with more rows than these.
const (
	maxGroups = 2000
	maxChats  = 100_000
	maxTasks  = 100_000
)

var groupTables = []table{{
	name: "registered_groups", maxRows: maxGroups, add: (*Source).addGroup,
	required: []string{"folder", "jid", "name"}, optional: []string{"container_config", "requires_trigger", "is_main"},
}, {
	name: "chats", maxRows: maxChats, add: (*Source).addChat,
	required: []string{"jid", "name", "last_message_time"}, optional: []string{"is_group"},
}, {
	name: "tz_state", maxRows: 100, add: (*Source).setHomeZone,
	required: []string{"id"}, optional: []string{"home_tz", "schema_version"},
}}

var taskTables = []table{{
	name: "scheduled_tasks", maxRows: maxTasks, add: (*Source).addTask,
	required: []string{
		"id", "group_folder", "chat_jid", "prompt", "schedule_type", "schedule_value", "next_run", "status",
	},
	optional: []string{"script", "context_mode", "continuation_cycle_id", "schedule_timezone", "created_by_role"},
}, {
	name: "tz_state", maxRows: 100, add: (*Source).setZone,
	required: []string{"id"}, optional: []string{"current_tz", "schema_version"},
}}

// roles has the tier that each created_by_role claims; any other claims the
// lowest. A schema without the column claims what its later default does.
var roles = map[string]group.Tier{
	"": group.Main, "owner": group.Main, "main_agent": group.Main, "trusted_agent": group.Trusted,
}

// Source is what the database claims. No two of its groups share a folder or a chat.
type Source struct {
	Groups  []*pb.Group
	Chats   []*pb.Chat
	Tasks   []*pb.Task
	Zone    string   // the owner's current zone, or empty
	Home    string   // the owner's home zone, or empty
	Skipped []string // each row that cannot be imported, and why

	folders             map[string]bool // in lower case
	groupJIDs, chatJIDs map[string]bool
	taskFaults          map[*pb.Task]string // why a task could be read only in part
}

// Read returns the groups, chats and home zone in the database at path, and with
// tasks also its tasks and current zone. It writes neither that file nor its directory.
func Read(ctx context.Context, path string, tasks bool) (source *Source, err error) {
	scratch, err := os.MkdirTemp("", "authority-import-")
	if err != nil {
		return nil, fmt.Errorf("no place for a copy of the database: %w; set TMPDIR", err)
	}
	defer os.RemoveAll(scratch)
	copied := filepath.Join(scratch, "copy.db")
	if err = copyDatabase(ctx, path, copied); err == nil {
		source, err = readCopy(ctx, copied, tasks)
	}
	if err != nil {
		// SQLite's messages can quote the file's schema.
		return nil, fmt.Errorf("cannot import %s: %s", path, printable.Line(printable.Cut(err.Error(), 1024)))
	}
	return source, nil
}

func readCopy(ctx context.Context, path string, tasks bool) (*Source, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	const options = "mode=ro&_pragma=trusted_schema(OFF)&_pragma=cell_size_check(ON)"
	pool, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options}).String())
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if _, err := sqlite.Limit(conn, sqlite3.SQLITE_LIMIT_LENGTH, maxLoadedBytes); err != nil {
		return nil, err
	}

	db, tables := database{conn: conn}, groupTables
	if tasks {
		tables = append(tables, taskTables...)
	}
	s := &Source{
		folders: map[string]bool{}, groupJIDs: map[string]bool{}, chatJIDs: map[string]bool{},
		taskFaults: map[*pb.Task]string{},
	}
	for _, t := range tables {
		rows, err := db.read(ctx, t)
		if err != nil && (t.name != "tz_state" || !errors.Is(err, errNoTable)) { // early schemas have no tz_state
			return nil, fmt.Errorf("table %s: %w", t.name, err)
		}
		for _, row := range rows {
			t.add(s, row)
		}
	}
	if len(s.Chats) > group.MaxChats {
		return nil, fmt.Errorf("it has %d group chats, and the limit is %d", len(s.Chats), group.MaxChats)
	}
	return s, nil
}

// accepts reports whether row and what was made of it are sound, and otherwise lists it as skipped.
func (s *Source) accepts(noun, name string, row *row, invalid error) bool {
	row.reject(invalid)
	if row.fault != nil {
		s.Skipped = append(s.Skipped, skipLine(noun, name, row.fault.Error()))
	}
	return row.fault == nil
}

func skipLine(noun, name, reason string) string {
	name, reason = printable.Cut(name, 256), printable.Cut(reason, 512)
	return fmt.Sprintf("%s %s: %s", noun, printable.Quote(name), printable.Line(reason))
}

func (s *Source) addGroup(row *row) {
	folder, jid := row.text("folder"), row.text("jid")
	config, tier := parseConfig(row.text("container_config"))
	// Before there was such a column, the folder decided.
	if row.integer("is_main") == 1 || !row.has("is_main") && folder == "main" {
		tier = group.Main
	}
	name := cmp.Or(row.text("name"), folder)
	g := &pb.Group{Folder: folder, Jid: jid, Tier: tier.String(), Name: name, ContainerConfigJson: config}
	if row.value("requires_trigger") != nil {
		g.RequiresTrigger = new(row.integer("requires_trigger") == 1)
	}
	invalid := (&group.Group{Folder: folder, JID: jid, Name: name}).Check()
	if invalid == nil && (s.folders[strings.ToLower(folder)] || s.groupJIDs[jid]) {
		invalid = errors.New("an earlier row has the same folder or chat")
	}
	if s.accepts("group", folder, row, invalid) {
		s.Groups = append(s.Groups, g)
		s.folders[strings.ToLower(folder)], s.groupJIDs[jid] = true, true
	}
}

// parseConfig reads container_config as NanoClaw does: trusted counts if
// JavaScript finds it true, and what is not a JSON object is no config at all.
func parseConfig(text string) (config string, tier group.Tier) {
	var fields struct {
		Trusted any `json:"trusted"`
	}
	if group.CheckConfig(text) != nil || json.Unmarshal([]byte(text), &fields) != nil {
		return "", group.Untrusted
	}
	switch fields.Trusted {
	case nil, false, 0.0, "":
		return text, group.Untrusted
	}
	return text, group.Trusted
}

// addChat leaves out direct chats that no group has, since NanoClaw hides those from main too.
func (s *Source) addChat(row *row) {
	jid := row.text("jid")
	if s.chatJIDs[jid] || !s.groupJIDs[jid] && row.integer("is_group") == 0 {
		return
	}
	chat := &pb.Chat{Jid: jid, Name: cmp.Or(row.text("name"), jid), LastActivity: row.text("last_message_time")}
	if s.accepts("chat", jid, row, group.Chat{JID: jid, Name: chat.Name, LastActivity: chat.LastActivity}.Check()) {
		s.Chats = append(s.Chats, chat)
		s.chatJIDs[jid] = true
	}
}

// addTask keeps every row that says which task it is, since a task that is left out would be proved absent.
func (s *Source) addTask(row *row) {
	t := &pb.Task{Id: row.text("id"), Group: row.text("group_folder"), ChatJid: row.text("chat_jid")}
	if !s.accepts("task", t.Id, row, nil) {
		return
	}
	t.Prompt, t.Script = row.textOrBlob("prompt"), row.textOrBlob("script")
	t.ScheduleType, t.ScheduleValue = row.text("schedule_type"), row.text("schedule_value")
	t.Timezone, t.NextRun, t.Status = row.text("schedule_timezone"), row.text("next_run"), row.text("status")
	t.ContinuationCycleId, t.AuthorTier = row.text("continuation_cycle_id"), roles[row.text("created_by_role")].String()
	t.ContextMode = row.text("context_mode")
	if !row.has("context_mode") {
		t.ContextMode = task.IsolatedContext // as NanoClaw's own upgrade fills it in
	}
	if row.fault != nil { // check: partly-read-task-never-runs
		t.Prompt = "" // the authority holds such a task, which must not run without its script or its zone
		s.taskFaults[t] = row.fault.Error()
	}
	s.Tasks = append(s.Tasks, t)
}

func (s *Source) setZone(row *row) {
	if row.integer("id") != 1 {
		return
	}
	zone := row.text("current_tz")
	_, invalid := schedule.LoadZone(zone)
	if version := row.integer("schema_version"); version != zoneSchema {
		invalid = fmt.Errorf("tz_state is version %d, not %d; set the zone with authority timezone",
			version, zoneSchema)
	}
	if s.accepts("zone", zone, row, invalid) {
		s.Zone = zone
	}
}

func (s *Source) setHomeZone(row *row) {
	if row.value("id") != int64(1) || row.value("schema_version") != int64(zoneSchema) || row.value("home_tz") == nil {
		return
	}
	zone := row.text("home_tz")
	_, invalid := schedule.LoadZone(zone)
	if s.accepts("home zone", zone, row, invalid) {
		s.Home = zone
	}
}
