//go:build node

package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// rig is an authority beside a directory that is laid out as NanoClaw's is.
type rig struct {
	*testbed.Host
	project, script string
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	examples, err := os.Getwd()
	r := &rig{Host: testbed.New(t), script: examples + "/typescript/dist/nanoclaw/test-host.js"}
	r.project, r.TasksEnabled = r.Root+"/nanoclaw", true
	r.IPCDir = r.project + "/data/ipc"
	expect.OK(t, err, os.MkdirAll(r.project+"/store", 0o700), os.MkdirAll(r.project+"/groups/a,b", 0o700),
		os.Symlink(filepath.Dir(examples)+"/proto", r.project+"/proto"))
	return r
}

func (r *rig) node(args ...string) *exec.Cmd {
	cmd := exec.Command("node", append([]string{r.script}, args...)...)
	cmd.Dir, cmd.Env = r.project, r.Environ()
	return cmd
}

func TestNanoClawLeavesTheBridgeItsFiles(t *testing.T) {
	r := newRig(t)
	// The types are read from the bridge's source, so that a new one cannot be forgotten here.
	sources, err := filepath.Glob("../internal/wire/ipc/*.go")
	expect.OK(t, err)
	var all, others []string
	for _, file := range sources {
		source, err := os.ReadFile(file)
		expect.OK(t, err)
		for _, match := range regexp.MustCompile(` Type = "(\w+)"`).FindAllStringSubmatch(string(source), -1) {
			all = append(all, match[1])
			if !strings.Contains(match[1], "task") {
				others = append(others, match[1])
			}
		}
	}
	expect.Says(t, strings.Join(all, " "), "tessie_request", "cancel_task")
	names := append([]string{"register_group"}, all...)
	for _, name := range names {
		expect.OK(t, os.WriteFile(r.project+"/"+name, []byte(`{"type": "`+name+`"}`), 0o600))
	}
	expect.OK(t, os.WriteFile(r.project+"/partial", []byte(`{"type": "regis`), 0o600))
	for enabled, want := range map[string][]string{"true": all, "false": others} {
		cmd := r.node(append([]string{"files", "partial"}, names...)...)
		cmd.Env = append(cmd.Env, "TASKS_ENABLED="+enabled)
		expect.Equal(t, strings.Fields(testbed.Finish(t, cmd).Stdout), append([]string{"partial"}, want...))
	}
}

func TestNanoClawContainersGetThePlan(t *testing.T) {
	r := newRig(t)
	r.Serve()
	r.AddGroup("home", "main")
	r.AddGroup("family", "trusted")
	store := r.project + "/store:/workspace/store"
	plan := func(folder, chat string, mounts ...string) testbed.Result {
		return testbed.Finish(t, r.node(append([]string{"plan", folder, chat + "@chat.test"}, mounts...)...))
	}

	main := plan("home", "home", r.project+":/workspace/project", store).Stdout
	expect.Says(t, main, "--env NANOCLAW_IS_MAIN=1", `"target=/workspace/project/data/ipc",readonly`, `/store","target=/workspace/store"`)

	expect.OK(t, os.WriteFile(r.project+"/.env", nil, 0o600), os.WriteFile(r.project+"/keys", nil, 0o600))
	main = plan("home", "home", r.project+":/workspace/project", "/dev/null:/workspace/project/keys").Stdout
	expect.Says(t, main, `"source=/dev/null","target=/workspace/project/keys"`, `/store","target=/workspace/project/store",readonly`)
	expect.Equal(t, strings.Count(main, `"target=/workspace/project/keys"`), 1)

	family := plan("family", "family", store, r.IPCDir+"/family:/workspace/ipc", r.project+"/groups/a,b:/workspace/group").Stdout
	expect.Says(t, family, "--env NANOCLAW_GROUP_FOLDER=family", "--env NANOCLAW_SESSION_NAME=default",
		`/copies/family","target=/workspace/store",readonly`, `"target=/workspace/ipc",readonly`, `/a,b","target=/workspace/group" `)
	expect.Equal(t, []int{strings.Count(family, r.project+"/store"), strings.Count(family, `"target=/workspace/ipc"`)}, []int{0, 1})

	for reason, refused := range map[string]testbed.Result{
		"belongs to another chat":            plan("family", "home"),
		"would show " + r.project + "/store": plan("family", "family", r.project+"/store:/elsewhere"),
		"would show " + r.IPCDir:             plan("home", "home", r.project+"/data:/elsewhere"),
		"stranger":                           plan("stranger", "stranger"),
	} {
		expect.Equal(t, refused.Stdout, "")
		expect.Says(t, refused.Stderr, reason)
	}
}

func TestNanoClawRunsDueTasks(t *testing.T) {
	r := newRig(t)
	authority := r.Serve()
	r.AddGroup("family", "trusted")
	authority.Stop()
	host := r.Start(r.node("run"))
	r.Serve()

	expect.Equal(t, runTask(t, r.Host, "bins", "Bins out<internal>\nweekly</internal>", "").GetOutcome(), "succeeded")
	expect.Says(t, host.Output(), `--env NANOCLAW_TASK_OCCURRENCE={"taskId":"bins"`, "--env NANOCLAW_SESSION_NAME=maintenance",
		"closed family@chat.test maintenance\n", "sent family@chat.test Bins out\n")
	expect.Equal(t, runTask(t, r.Host, "check", "Check", "the precheck failed").GetDetail(), "the precheck failed")
	expect.Says(t, runTask(t, r.Host, "lost", "Undeliverable", "").GetDetail(), "the channel is down")
	expect.Equal(t, strings.Contains(host.Output(), "stored"), false)

	for _, id := range []string{"first", "second"} {
		_, err := r.Agent.ScheduleTask(t.Context(), &pb.ScheduleTaskRequest{
			Group: "family", RequestId: id, Prompt: id, ContextMode: "group", ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
		})
		expect.OK(t, err)
		expect.Eventually(t, id+" is sent", func() bool { return strings.Contains(host.Output(), "test "+id) })
	}
	expect.Says(t, host.Output(), "stored family maintenance s1", "resumed s1 with")

	// Only the authority trusts lobby, and only NanoClaw trusts family.
	r.AddGroup("lobby", "trusted")
	r.Run("group", "set", "family", "--tier", "untrusted")
	for _, folder := range []string{"family", "lobby"} {
		plantTask(t, r.Host, folder)
		expect.Says(t, awaitReport(t, r.Host, folder).GetDetail(), "is below its group's, trusted")
	}
	expect.Equal(t, strings.Contains(host.Output(), "Planted"), false)
}
