package task_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestAFailedJobIsSeenByTheOwnerAndItsGroup(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.AddGroup("garden", "trusted")
	r.Bridge()
	const script = `ipc-bridge agent tasks claim --per-date >&2 || exit; echo '{"wakeAgent":true}'`
	expect.Says(t, r.Run("tasks", "add", "--group", "family", "--id", "a", "--interval", "1h", "--prompt", "p", "--script", script), "Added a. Next run: 20")
	expect.Says(t, r.Run("tasks", "list"), "every 1h: p")
	expect.Says(t, r.Try("tasks", "add", "--group", "family", "--interval", "5s", "--prompt", "p").Stderr, "from 60000")
	named := r.Command("authority", "tasks", "add", "--group", "family", "--interval", "1h", "--prompt", "p", "--script", "low.sh")
	named.Dir = t.TempDir()
	expect.OK(t, os.WriteFile(named.Dir+"/low.sh", []byte(script), 0o600))
	said, _ := named.CombinedOutput()
	expect.Says(t, string(said), `pass "$(cat low.sh)"`)
	expect.Equal(r.t, r.Run("tasks", "pause", "a"), "Paused a.\n")
	expect.Says(t, r.Run("tasks", "run", "a"), "waits for a runner to connect")
	r.Start(r.Command("authority", "tasks", "runner", "--", "sh", "-c", `printf 'no \033[2Jkey\n'; exit 7`))
	r.awaitRuns("a:failed")

	ending := []string{"failed after ", "the agent: exit status 7\n", "  | a: claimed 20", `  | no \x1b[2Jkey`}
	expect.Says(t, r.Run("tasks", "show", "a"), append(ending, "Status    paused")...)
	expect.Says(t, r.Run("status"), "1 FAILED")
	expect.Says(t, r.Try("doctor").Stdout, "tasks whose last run failed: 1")
	expect.Says(t, r.Run("exec", "family", "--", "ipc-bridge", "agent", "tasks", "history", "a"), ending...)
	stranger := r.Try("exec", "garden", "--", "ipc-bridge", "agent", "tasks", "history", "a")
	expect.Equal(r.t, []any{stranger.Code, stranger.Stdout}, []any{4, ""})
	expect.Says(t, r.Run("tasks", "resume", "a"), "Resumed a. Next run: 20")
	r.authority.Stop()
	expect.Says(t, r.Run("tasks", "show", "a"), ending...)
}

func TestAPrechecksSecondClaimIsAHold(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.Bridge()
	r.Run("tasks", "add", "--group", "family", "--id", "a", "--once", "2020-01-01 00:00", "--prompt", "p",
		"--script", "ipc-bridge agent tasks claim && ipc-bridge agent tasks claim")
	r.Start(r.Command("authority", "tasks", "runner", "--", "true"))
	r.awaitRuns("a:failed")
	expect.Says(t, r.Run("tasks", "show", "a"), "the precheck: exit status 5", "a: claimed 2020-01-01T00:00:00.000Z", "hold (already_claimed)")
	expect.Says(t, r.Try("tasks", "pause", "a").Stderr, `task "a" is completed`)
	expect.Says(t, r.Try("exec", "family", "--", "ipc-bridge", "agent", "tasks", "resume", "a").Stderr, "task_completed")
}

func TestAOnceValueWithNoZoneCanBeProved(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.Bridge()
	tasks := func(args ...string) testbed.Result {
		return r.Try(append([]string{"exec", "family", "--", "ipc-bridge", "agent", "tasks"}, append(args, "--once", "2040-01-31 09:00:00", "--prompt", "p")...)...)
	}
	for id, zone := range map[string]string{"bare": "", "elsewhere": "Asia/Tokyo"} {
		expect.Says(t, tasks("schedule", "--id", id, "--timezone", zone).Stdout, "next run 2040-01-31")
	}
	expect.Equal(r.t, tasks("verify", "created", "bare", "--since", "2020-01-01T00:00:00Z").Stdout, "bare: verified created\n")
	expect.Says(t, tasks("verify", "created", "elsewhere", "--since", "2020-01-01T00:00:00Z").Stderr, "hold (mismatch)")
}

func TestARequestWithNoIDIsStoredOrReachesTheOwner(t *testing.T) {
	t.Parallel()
	r := newHostRig(t)
	r.Bridge()
	r.WriteTaskFile("family", "1.json", []byte(`{"type":"schedule_task","prompt":"Party \ud83c","schedule_type":"cron","schedule_value":"0 9 * * *"}`))
	expect.Eventually(t, "it is stored", func() bool {
		return strings.Contains(r.read(r.IPCDir, "family", ipc.TaskSnapshot), "\"Party \uFFFD\"")
	})
	for name, c := range map[string]struct{ file, want string }{
		"2.json": {`{"type":"schedule_task","prompt":"p","schedule_type":"cron","schedule_value":"soon"}`, "A request to schedule_task from family was refused as invalid_schedule."},
		"3.json": {`{"type":"update_task","taskId":7}`, "A request to update_task from family was refused as invalid_request."},
		"4.json": {`not JSON`, "A request from family was refused as invalid_request."},
	} {
		r.WriteTaskFile("family", name, []byte(c.file))
		expect.Eventually(t, "the owner is told of "+name, func() bool { return strings.Contains(r.Run("notices", "list", "--json"), c.want) })
	}
	r.Ask("family", ipc.PauseTask{TaskID: "absent"})
	expect.Equal(r.t, strings.Count(r.Run("notices", "list", "--json"), "lost_request"), 3)
}

func TestTheManualsClaimFailsARunThatCannotClaim(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../../docs/tasks.md")
	expect.OK(t, err)
	line := regexp.MustCompile(`(?m)^ipc-bridge agent tasks claim .*\n`).FindString(string(manual))
	r := newHostRig(t)
	r.AddGroup("lobby", "untrusted") // which has no ipc-bridge
	r.Bridge()
	for _, folder := range []string{"family", "lobby"} {
		r.Run("tasks", "add", "--group", folder, "--id", folder, "--once", "2020-01-01 00:00", "--prompt", "p", "--script", line+line)
	}
	r.Start(r.Command("authority", "tasks", "runner", "--", "false"))
	r.awaitRuns("family:succeeded lobby:failed")
	expect.Says(t, r.Run("tasks", "show", "family"), "claimed 2020-01-01", "already_claimed", "did not wake the agent")
}
