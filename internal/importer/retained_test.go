package importer_test

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func TestAnOlderDatabaseOffersTheFolderMainAsMain(t *testing.T) {
	r := newRig(t, "UPDATE registered_groups SET folder = 'main', is_main = 0 WHERE folder = 'home'")
	expect.Equal(t, r.read().Groups[0].Tier, "untrusted")

	r.exec("ALTER TABLE registered_groups DROP is_main", "ALTER TABLE scheduled_tasks DROP context_mode")
	expect.Equal(t, r.read().Tasks[0].ContextMode, "isolated")
	expect.Says(t, r.imports().Stdout, `? add as main: main (chat "tg:1")`)
	r.has("lobby/tg:3/untrusted", "")
	expect.Equal(t, r.imports("--yes").Code, 0)
	r.has("choir/tg:2/trusted lobby/tg:3/untrusted main/tg:1/main", "")
}

func TestNoImportedTaskIsProvedAbsent(t *testing.T) {
	r := newRig(t, `
		UPDATE scheduled_tasks SET prompt = CAST('Grüße' AS BLOB) WHERE id = 'wake';
		UPDATE scheduled_tasks SET schedule_type = 'once', schedule_value = '9999-12-31',
			next_run = '9999-12-31T00:00:00.000Z' WHERE id = 'rest';
		UPDATE scheduled_tasks SET script = x'ff' WHERE id = 'greet';
		UPDATE scheduled_tasks SET context_mode = NULL WHERE id = 'sing'`)
	r.Serve()
	since := schedule.Format(time.Now())
	result := r.imports("--tasks", "--yes")
	expect.Equal(t, result.Code, 1)
	expect.Says(t, result.Stdout, `prompt "Grüße"`, `? task "greet": script is not UTF-8`, `? task "sing": context mode ""`)
	expect.Says(t, result.Stderr, "held tasks will not run")

	listed, err := r.Admin.ListTasks(t.Context(), &pb.ListTasksRequest{})
	expect.OK(t, err)
	stored := map[string]string{}
	for _, task := range listed.GetTasks() {
		stored[task.GetId()] = task.GetPrompt() + "|" + task.GetContextMode() + "|" + task.GetNextRun()
	}
	expect.Equal(t, stored, map[string]string{
		"wake": "Grüße|isolated|2090-01-01T07:00:00.000Z", "rest": "Say hello.|isolated|9999-12-31T00:00:00.000Z",
		"greet": "|isolated|", "sing": "Say hello.||", "done": "Say hello.|isolated|2090-01-01T07:00:00.000Z",
	})

	verifyAbsent := func(id string) string {
		return r.Try("exec", "home", "--", "ipc-bridge", "agent", "tasks", "verify", "absent", id, "--since", since).Stderr
	}
	expect.Says(t, verifyAbsent("sing"), "hold (malformed)", "context_mode")
	r.Run("tasks", "cancel", "sing")
	expect.Equal(t, verifyAbsent("sing"), "")
	for _, id := range []string{"wake", "rest", "greet"} {
		expect.Says(t, verifyAbsent(id), "hold (present)")
	}
}
