// Package importer reads a NanoClaw host's database, and plans what importing
// it would change. Agents can write that database, so nothing in it is trusted
// and nothing in it grants anything without the owner's yes.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

const (
	// readTimeout ends a query that a damaged file would keep going.
	readTimeout = 30 * time.Second
)

var (
	groupsTable = table{
		name: "registered_groups", maxRows: 2000,
		required: []string{"jid", "name", "folder"},
		optional: []string{"container_config", "requires_trigger", "is_main"},
	}
	chatsTable = table{
		name: "chats", maxRows: 100_000,
		required: []string{"jid", "name", "last_message_time"},
		optional: []string{"is_group"},
	}
	tasksTable = table{
		name: "scheduled_tasks", maxRows: 100_000,
		required: []string{"id", "group_folder", "chat_jid", "prompt", "schedule_type", "schedule_value", "next_run", "status"},
		optional: []string{"script", "context_mode", "continuation_cycle_id", "schedule_timezone", "created_by_role"},
	}
	zoneTable = table{name: "tz_state", maxRows: 100, required: []string{"id"}, optional: []string{"current_tz", "schema_version"}}
)

// zoneSchema is the only version of tz_state whose zone NanoClaw itself uses.
const zoneSchema = 4

// roles has the tier that each created_by_role claims; any other claims the
// lowest. A schema without the column claims what its later default does.
var roles = map[string]group.Tier{"": group.Main, "owner": group.Main, "main_agent": group.Main, "trusted_agent": group.Trusted}

// Source is what the database claims. No two of its groups share a folder or a chat.
type Source struct {
	Groups []group.Group
	Chats  []group.Chat
	Tasks  []Task
	// Zone is the owner's current zone, or empty.
	Zone string
	// Skipped says of each row that cannot be imported which it is, and why.
	Skipped []string
}

// Task is one row of scheduled_tasks. Its AuthorTier is only the row's claim,
// and it has no Owner.
type Task struct {
	task.Task
	Folder, JID string
}

// Read returns the groups and chats in the database at path, and with tasks
// also its tasks and zone. It writes neither that file nor its directory.
func Read(ctx context.Context, path string, tasks bool) (source *Source, err error) {
	scratch, err := os.MkdirTemp("", "authority-import-")
	if err != nil {
		return nil, fmt.Errorf("no place for a copy of the database: %w; set TMPDIR", err)
	}
	defer os.RemoveAll(scratch)
	if err = copyDatabase(ctx, path, scratch); err == nil {
		source, err = readCopy(ctx, filepath.Join(scratch, copyName), tasks)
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
	db, err := openDatabase(ctx, path)
	if err != nil {
		return nil, err
	}
	defer db.close()
	r := reading{folders: map[string]bool{}, registered: map[string]bool{}, chats: map[string]bool{}}
	if err := db.each(ctx, groupsTable, r.addGroup); err != nil {
		return nil, err
	}
	if err := db.each(ctx, chatsTable, r.addChat); err != nil {
		return nil, err
	}
	if len(r.Chats) > group.MaxChats {
		return nil, fmt.Errorf("it has %d group chats, and the limit is %d", len(r.Chats), group.MaxChats)
	}
	if !tasks {
		return &r.Source, nil
	}
	if err := db.each(ctx, tasksTable, r.addTask); err != nil {
		return nil, err
	}
	if err := db.each(ctx, zoneTable, r.setZone); err != nil && !errors.Is(err, errNoTable) {
		return nil, err
	}
	return &r.Source, nil
}

// reading is a Source being filled.
type reading struct {
	Source
	folders           map[string]bool // in lower case
	registered, chats map[string]bool // by JID
}

// skipped notes the first of faults, and reports whether there is one.
func (r *reading) skipped(kind, name string, faults ...error) bool {
	fault := cmp.Or(faults...)
	if fault != nil {
		r.Skipped = append(r.Skipped, Skip(kind, name, fault.Error()))
	}
	return fault != nil
}

// Skip is one short line about a row that is left out.
func Skip(kind, name, reason string) string {
	return fmt.Sprintf("%s %s: %s", kind, printable.Quote(printable.Cut(name, 256)), printable.Line(printable.Cut(reason, 512)))
}

func (r *reading) addGroup(row *row) {
	g := group.Group{Folder: row.text("folder"), JID: row.text("jid")}
	g.Name = cmp.Or(row.text("name"), g.Folder)
	g.ContainerConfig, g.Tier = parseConfig(row.text("container_config"))
	if row.integer("is_main") == 1 {
		g.Tier = group.Main
	}
	if !row.isNull("requires_trigger") {
		g.RequiresTrigger = new(row.integer("requires_trigger") == 1)
	}
	var repeated error
	if r.folders[strings.ToLower(g.Folder)] || r.registered[g.JID] {
		repeated = errors.New("an earlier row has the same folder or chat")
	}
	if !r.skipped("group", g.Folder, row.fault, g.Check(), repeated) {
		r.Groups = append(r.Groups, g)
		r.folders[strings.ToLower(g.Folder)], r.registered[g.JID] = true, true
	}
}

// parseConfig reads container_config as NanoClaw does: trusted counts if
// JavaScript finds it true, and what is not a JSON object is no config at all.
func parseConfig(text string) (config string, tier group.Tier) {
	var fields *struct {
		Trusted any `json:"trusted"`
	}
	if json.Unmarshal([]byte(text), &fields) != nil || fields == nil || group.CheckConfig(text) != nil {
		return "", group.Untrusted
	}
	switch fields.Trusted {
	case nil, false, 0.0, "":
		return text, group.Untrusted
	}
	return text, group.Trusted
}

// addChat leaves out direct chats that no group has, since NanoClaw keeps those
// from main too.
func (r *reading) addChat(row *row) {
	jid := row.text("jid")
	if r.chats[jid] || !r.registered[jid] && row.integer("is_group") == 0 {
		return
	}
	chat := group.Chat{JID: jid, Name: cmp.Or(row.text("name"), jid), LastActivity: row.text("last_message_time")}
	if !r.skipped("chat", jid, row.fault, chat.Check()) {
		r.Chats, r.chats[jid] = append(r.Chats, chat), true
	}
}

func (r *reading) addTask(row *row) {
	t := Task{Folder: row.text("group_folder"), JID: row.text("chat_jid"), Task: task.Task{
		ID: row.text("id"), Prompt: row.text("prompt"), Script: row.text("script"),
		Type: row.text("schedule_type"), Value: row.text("schedule_value"), Zone: row.text("schedule_timezone"),
		Context: cmp.Or(row.text("context_mode"), task.IsolatedContext), Continuation: row.text("continuation_cycle_id"),
		Status: task.Status(row.text("status")), NextRun: row.text("next_run"), AuthorTier: roles[row.text("created_by_role")],
	}}
	if !r.skipped("task", t.ID, row.fault) {
		r.Tasks = append(r.Tasks, t)
	}
}

func (r *reading) setZone(row *row) {
	if row.integer("id") != 1 {
		return
	}
	zone := row.text("current_tz")
	_, err := schedule.LoadZone(zone)
	if version := row.integer("schema_version"); version != zoneSchema {
		err = fmt.Errorf("tz_state is version %d, not %d; set the zone with authority timezone", version, zoneSchema)
	}
	if !r.skipped("zone", zone, row.fault, err) {
		r.Zone = zone
	}
}
