package importer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/agent/taskproof"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	allGroups = "choir/tg:2/trusted home/tg:1/main lobby/tg:3/untrusted"
	allTasks  = "sing/trusted wake/main rest/trusted greet/untrusted done/untrusted"
)

func TestUnattendedImportLeavesOutWhatNeedsAYes(t *testing.T) {
	r := newRig(t)
	cmd := r.Command("authority", "import", "nanoclaw", r.path, "--tasks")
	scratch := t.TempDir()
	cmd.Stdin, cmd.Env = strings.NewReader("y\ny\ny\n"), append(cmd.Env, "TMPDIR="+scratch)
	result := testbed.Finish(t, cmd)
	expect.Equal(t, result.Code, 1)
	expect.Says(t, result.Stdout, `? add as main: home (chat "tg:1")`, "scheduler must be off", "Imported 1 group, 3 chats and 1 task.")
	expect.Says(t, result.Stderr, "no terminal", "--yes")
	r.has("lobby/tg:3/untrusted", "done/untrusted")
	expect.OK(t, os.Remove(scratch)) // so the copy is gone

	expect.Equal(t, r.imports("--yes").Code, 0)
	r.has(allGroups, "done/untrusted")
	expect.Equal(t, r.imports("--tasks", "--yes").Code, 0)
	r.has(allGroups, "sing/trusted wake/main rest/trusted done/untrusted greet/untrusted")

	r.Run("tasks", "cancel", "wake")
	expect.Equal(t, r.imports("--tasks"), testbed.Result{Stdout: "Nothing changed.\nLeft alone: 5 tasks imported before.\n"})
}

func TestLaterSchemaImportsLiterallyIntoARunningAuthority(t *testing.T) {
	r := newRig(t, laterSchema, `
		UPDATE scheduled_tasks SET schedule_timezone = 'local', script = 'true', context_mode = 'group', continuation_cycle_id = 'c1' WHERE id = 'sing';
		UPDATE scheduled_tasks SET schedule_type = 'interval', schedule_value = '90000ms', status = 'cancelled', next_run = NULL WHERE id = 'done';
		UPDATE registered_groups SET container_config = '{"a":' || printf('%.9998c', '[') || printf('%.9998c', ']') || '}' WHERE folder = 'lobby'`)
	r.Serve()
	result := r.imports("--tasks", "--yes")
	expect.Equal(t, result.Stderr, "")
	expect.Says(t, result.Stdout, `script "true"`, `"90000ms", author untrusted, historical`, "to Asia/Tokyo")
	expect.Says(t, r.Run("timezone"), "Asia/Tokyo")
	expect.Says(t, r.Run("timezone", "--home"), "America/Chicago")
	// The role column says owner in every row.
	r.has(allGroups, allTasks)

	listed, err := r.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{Group: "choir"})
	expect.OK(t, err)
	sing := listed.GetTasks()[0]
	expect.Equal(t, []string{sing.GetTimezone(), sing.GetScript(), sing.GetContextMode(), sing.GetContinuationCycleId(), sing.GetNextRun()},
		[]string{"local", "true", "group", "c1", "2090-01-01T07:00:00.000Z"})

	expect.Says(t, r.Run("exec", "home", "--", "ipc-bridge", "agent", "tasks", "list"), "wake", "sing", "90000ms")
	data, err := os.ReadFile(filepath.Join(r.IPCDir, "home", ipc.GroupSnapshot))
	expect.OK(t, err)
	groups, err := taskproof.ParseGroups(data)
	expect.OK(t, err)
	expect.Equal(t, len(groups), 4)
}

func TestARoleCanOnlyLowerATask(t *testing.T) {
	r := newRig(t, laterSchema, `
		UPDATE scheduled_tasks SET created_by_role = 'trusted_agent' WHERE id = 'wake';
		UPDATE scheduled_tasks SET created_by_role = 'root' WHERE id = 'sing';
		UPDATE scheduled_tasks SET created_by_role = 'main_agent' WHERE id = 'greet'`)
	r.imports("--tasks", "--yes")
	r.has(allGroups, "sing/untrusted wake/trusted rest/trusted greet/untrusted done/untrusted")
}

func TestOnlyGainsAndRebindingsNeedAYes(t *testing.T) {
	r := newRig(t)
	r.imports("--yes")
	r.Run("group", "add", "mine", "--jid", "tg:7", "--tier", "trusted")
	r.exec("UPDATE registered_groups SET container_config = NULL, name = 'Old choir' WHERE folder = 'choir'")
	result := r.imports()
	expect.Equal(t, result.Code, 0)
	expect.Says(t, result.Stdout, "lower from trusted to untrusted: choir", "group remove:\n  mine")
	expect.Says(t, r.Run("group", "list"), "Old choir")

	r.exec(`UPDATE registered_groups SET is_main = 1 WHERE folder = 'choir';
		UPDATE registered_groups SET jid = iif(jid = 'tg:1', 'tg:3', 'tg:1') WHERE folder != 'choir';
		UPDATE scheduled_tasks SET chat_jid = 'tg:1' WHERE id = 'done'`)
	result = r.imports("--tasks")
	expect.Says(t, result.Stdout, "? raise from untrusted to main: choir", `? rebind as untrusted: lobby (chat "tg:1"), which removes`, "Nothing changed.")
	r.has("choir/tg:2/untrusted home/tg:1/main lobby/tg:3/untrusted mine/tg:7/trusted", "")

	result = r.imports("--tasks", "--yes")
	expect.Says(t, result.Stdout, `task "wake": folder home is not registered to its chat "tg:1"`)
	expect.Says(t, result.Stderr, "3 rows could not be imported")
	r.has("choir/tg:2/main home/tg:3/main lobby/tg:1/untrusted mine/tg:7/trusted", "sing/main done/untrusted")
}

func TestTheDatabaseCannotWriteOnTheTerminal(t *testing.T) {
	const forged = "'x' || char(27, 13, 8238, 10) || 'FORGED'"
	r := newRig(t, laterSchema, strings.ReplaceAll(`
		UPDATE registered_groups SET name = ?; UPDATE scheduled_tasks SET prompt = ?, script = ?; UPDATE tz_state SET current_tz = ?;
		INSERT INTO registered_groups (folder, jid) VALUES (?, 'tg:5'); INSERT INTO chats VALUES (?, ?, 1, ?);
		INSERT INTO scheduled_tasks (id, group_folder, chat_jid, status) VALUES (?, 'home', 'tg:1', 'active'), ('a', ?, ?, 'active'), ('b', 'home', ?, 'active');
		UPDATE scheduled_tasks SET status = ? WHERE id = 'done'; UPDATE scheduled_tasks SET schedule_timezone = ? WHERE id = 'rest';
		UPDATE scheduled_tasks SET schedule_type = 'interval', schedule_value = '90000' || ? WHERE id = 'greet'`, "?", forged))
	result := r.imports("--tasks", "--yes")
	expect.Says(t, result.Stdout, `named "x\x1b\r\u202e\nFORGED"`, `prompt "x\x1b\r\u202e\nFORGED"`)
	if all := result.Stdout + result.Stderr; strings.ContainsAny(all, "\x1b\r\u202e") || strings.Contains(all, "\nFORGED") {
		t.Fatalf("printed %q", all)
	}
}

// dialog is an import on a terminal.
type dialog struct {
	*testbed.Terminal
	t *testing.T
}

// asks waits for the next question, which must hold parts.
func (d dialog) asks(parts ...string) dialog {
	d.t.Helper()
	shown := d.Until("[y/N]")
	expect.Says(d.t, shown[strings.LastIndex(shown, "\r\n\r\n"):], parts...)
	return d
}

func (d dialog) ends(code int, says string) {
	d.t.Helper()
	d.Until(says)
	expect.Equal(d.t, d.Exit(), code)
}

func TestTheOwnerAnswersEachQuestionWithTheLockFree(t *testing.T) {
	r := newRig(t)
	r.Run("group", "add", "choir", "--jid", "tg:2", "--tier", "untrusted")
	d := r.dialog().asks("add as main: home")
	r.Serve()
	r.exec("UPDATE registered_groups SET is_main = 1") // too late to count
	d.Press("YES\n")
	d.asks("raise from untrusted to trusted: choir").Press("\n")
	d.asks("scheduler must be off", "3 active tasks").Press("y\n")
	d.ends(0, "Imported 2 groups, 3 chats and 5 tasks.")
	r.has("choir/tg:2/untrusted home/tg:1/main lobby/tg:3/untrusted", "sing/untrusted wake/main rest/trusted greet/untrusted done/untrusted")
}

func TestAnImportThatIsInterruptedOrOvertakenChangesNothing(t *testing.T) {
	r := newRig(t)
	d := r.dialog()
	d.asks("home").Press("y\n")
	d.asks("choir").Press("\x03")
	d.ends(1, "nothing was changed")
	r.has("", "")

	d = r.dialog()
	d.asks("home").Press("y\n")
	d.asks("choir").Press("n\n")
	d.asks("2 active tasks")
	r.Run("group", "add", "mine", "--jid", "tg:7", "--tier", "trusted")
	d.Press("y\n")
	d.ends(1, "the groups changed")
	r.has("mine/tg:7/trusted", "")
}
