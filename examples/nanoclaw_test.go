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

// nanoClaw is an authority beside a directory that is laid out as NanoClaw's is.
type nanoClaw struct {
	*testbed.Host
	project, script string
}

func newNanoClaw(t *testing.T) *nanoClaw {
	t.Parallel()
	examples, err := os.Getwd()
	n := &nanoClaw{Host: testbed.New(t), script: examples + "/typescript/dist/nanoclaw/test-host.js"}
	n.project, n.TasksEnabled = n.Root+"/nanoclaw", true
	n.IPCDir = n.project + "/data/ipc"
	expect.OK(t, err, os.MkdirAll(n.project+"/store", 0o700), os.MkdirAll(n.project+"/groups/a,b", 0o700),
		os.Symlink(filepath.Dir(examples)+"/proto", n.project+"/proto"))
	return n
}

func (n *nanoClaw) node(args ...string) *exec.Cmd {
	cmd := exec.Command("node", append([]string{n.script}, args...)...)
	cmd.Dir, cmd.Env = n.project, n.Environ()
	return cmd
}

func TestNanoClawLeavesTheBridgeItsFiles(t *testing.T) {
	n := newNanoClaw(t)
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
		expect.OK(t, os.WriteFile(n.project+"/"+name, []byte(`{"type": "`+name+`"}`), 0o600))
	}
	expect.OK(t, os.WriteFile(n.project+"/partial", []byte(`{"type": "regis`), 0o600))
	for enabled, want := range map[string][]string{"true": all, "false": others} {
		cmd := n.node(append([]string{"files", "partial"}, names...)...)
		cmd.Env = append(cmd.Env, "TASKS_ENABLED="+enabled)
		expect.Equal(t, strings.Fields(testbed.Finish(t, cmd).Stdout), append([]string{"partial"}, want...))
	}
}

func TestNanoClawContainersGetThePlan(t *testing.T) {
	n := newNanoClaw(t)
	n.Serve()
	n.AddGroup("home", "main")
	n.AddGroup("family", "trusted")
	store := n.project + "/store:/workspace/store"
	plan := func(folder, chat string, mounts ...string) testbed.Result {
		return testbed.Finish(t, n.node(append([]string{"plan", folder, chat + "@chat.test"}, mounts...)...))
	}

	main := plan("home", "home", n.project+":/workspace/project", store).Stdout
	expect.Says(t, main, "--env NANOCLAW_IS_MAIN=1", `"target=/workspace/project/data/ipc",readonly`, `/store","target=/workspace/store"`)

	expect.OK(t, os.WriteFile(n.project+"/.env", nil, 0o600), os.WriteFile(n.project+"/keys", nil, 0o600))
	main = plan("home", "home", n.project+":/workspace/project", "/dev/null:/workspace/project/keys").Stdout
	expect.Says(t, main, `"source=/dev/null","target=/workspace/project/keys"`, `/store","target=/workspace/project/store",readonly`)
	expect.Equal(t, strings.Count(main, `"target=/workspace/project/keys"`), 1)

	family := plan("family", "family", store, n.IPCDir+"/family:/workspace/ipc", n.project+"/groups/a,b:/workspace/group").Stdout
	expect.Says(t, family, "--env NANOCLAW_GROUP_FOLDER=family", "--env NANOCLAW_SESSION_NAME=default",
		`/copies/family","target=/workspace/store",readonly`, `"target=/workspace/ipc",readonly`, `/a,b","target=/workspace/group" `)
	expect.Equal(t, []int{strings.Count(family, n.project+"/store"), strings.Count(family, `"target=/workspace/ipc"`)}, []int{0, 1})

	for reason, refused := range map[string]testbed.Result{
		"belongs to another chat":            plan("family", "home"),
		"would show " + n.project + "/store": plan("family", "family", n.project+"/store:/elsewhere"),
		"would show " + n.IPCDir:             plan("home", "home", n.project+"/data:/elsewhere"),
		"stranger":                           plan("stranger", "stranger"),
	} {
		expect.Equal(t, refused.Stdout, "")
		expect.Says(t, refused.Stderr, reason)
	}
}

func TestNanoClawRunsDueTasks(t *testing.T) {
	n := newNanoClaw(t)
	authority := n.Serve()
	n.AddGroup("family", "trusted")
	authority.Stop()
	host := n.Start(n.node("run"))
	n.Serve()

	expect.Equal(t, runTask(t, n.Host, "bins", "Bins out<internal>\nweekly</internal>", "").GetOutcome(), "succeeded")
	expect.Says(t, host.Output(), `--env NANOCLAW_TASK_OCCURRENCE={"taskId":"bins"`, "--env NANOCLAW_SESSION_NAME=maintenance",
		"closed family@chat.test maintenance\n", "sent family@chat.test Bins out\n")
	expect.Equal(t, runTask(t, n.Host, "check", "Check", "the precheck failed").GetDetail(), "the precheck failed")
	expect.Says(t, runTask(t, n.Host, "lost", "Undeliverable", "").GetDetail(), "the channel is down")
	expect.Equal(t, strings.Contains(host.Output(), "stored"), false)

	for _, id := range []string{"first", "second"} {
		_, err := n.Agent.ScheduleTask(t.Context(), &pb.ScheduleTaskRequest{
			Group: "family", RequestId: id, Prompt: id, ContextMode: "group", ScheduleType: "once", ScheduleValue: "2020-01-01T00:00:00Z",
		})
		expect.OK(t, err)
		testbed.Eventually(t, id+" is sent", func() bool { return strings.Contains(host.Output(), "test "+id) })
	}
	expect.Says(t, host.Output(), "stored family maintenance s1", "resumed s1 with")

	// Only the authority trusts lobby, and only NanoClaw trusts family.
	n.AddGroup("lobby", "trusted")
	n.Run("group", "set", "family", "--tier", "untrusted")
	for _, folder := range []string{"family", "lobby"} {
		plantTask(t, n.Host, folder)
		expect.Says(t, awaitReport(t, n.Host, folder).GetDetail(), "is below its group's, trusted")
	}
	expect.Equal(t, strings.Contains(host.Output(), "Planted"), false)
}
