package scenario_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestADemotedContainerCanAskForNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	r.Bridge()
	r.grantEcho()
	agent := r.container(family)
	requests := []string{
		"vehicles", "read battery", "control unlock", "harness list", "harness run notes echo",
		"tasks schedule --cron '0 7 1 1 *' --prompt another",
		"tasks update kept --prompt changed", "tasks pause kept", "tasks resume kept", "tasks cancel kept",
	}
	expect.OK(t, r.schedule(family, "kept", "first"))
	for _, request := range requests {
		agent.run("ipc-bridge agent " + request)
	}
	agent.run("ipc-bridge agent tasks schedule --id kept --cron '0 7 1 1 *' --prompt 'a private prompt'")
	expect.Says(t, agent.run("cat /workspace/ipc/*.json"), "a private prompt")

	r.Run("group", "set", family, "--tier", "untrusted")
	sent, tasks := len(r.sim.Requests()), r.Run("tasks", "list", "--json")
	for _, request := range requests {
		output, code := agent.try("ipc-bridge agent " + request)
		if code == 0 || !strings.Contains(output, string(refusal.Denied)) {
			t.Errorf("%s: exit %d\n%s", request, code, output)
		}
	}
	if output, _ := agent.try("cat /workspace/ipc/*.json"); strings.Contains(output, "a private prompt") {
		t.Errorf("the container still has its snapshot: %s", output)
	}
	expect.Equal(t, len(r.sim.Requests()), sent)
	expect.Equal(t, r.Run("tasks", "list", "--json"), tasks)
}

// leaveFiles puts a reply and a note where family's agent would have left them.
func (r *rig) leaveFiles() (paths []string) {
	r.t.Helper()
	paths = []string{r.ReplyPath(family, "old"), r.data("workspaces", family, "old-note")}
	for _, path := range paths {
		expect.OK(r.t, os.WriteFile(path, []byte("of the earlier chat"), 0o600))
	}
	return paths
}

// expectNextChatInheritsNothing registers family's folder for another chat.
func (r *rig) expectNextChatInheritsNothing(left []string) {
	r.t.Helper()
	r.Run("group", "add", family, "--jid", "next@chat.test", "--tier", "trusted")
	for _, path := range left {
		if expect.Exists(path) {
			r.t.Errorf("the next chat inherits %s", path)
		}
	}
	expect.Equal(r.t, len(r.rules()), 0)
	expect.Equal(r.t, len(expect.JSON[[]identified](r.t, r.Run("tasks", "list", "--json"))), 0)
}

func TestAnAgentCannotPreventItsRemovalWithChmod(t *testing.T) {
	t.Parallel()
	inNamespace(t, asUser, func() {
		r := newRig(t)
		t.Cleanup(func() { makeRemovable(r.Root) })
		r.start()
		r.grantEcho()
		expect.OK(t, r.schedule(family, "kept", "first"))
		left := r.leaveFiles()
		agent := r.container(family)
		agent.run("mkdir /workspace/harness/deep && chmod -R a-w /workspace/harness")
		agent.try("chmod -R a-rwx /workspace/ipc")
		if os.WriteFile(r.data("workspaces", family, "probe"), nil, 0o600) == nil {
			t.Fatal("file modes do not count here")
		}

		expect.Says(t, r.Run("group", "remove", family), ".removed")
		r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
		r.expectNextChatInheritsNothing(left)
	})
}

// makeRemovable undoes an agent's chmod, so that the test's directory can be deleted.
func makeRemovable(root string) {
	_ = filepath.WalkDir(root, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
}

func TestARemovalHoldsWhenTheFilesCannotBeMoved(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		blocked          string
		deletesWorkspace bool
	}{
		"workspace":            {blocked: "workspaces"},
		"ipc":                  {blocked: "ipc"},
		"ipc_and_no_workspace": {blocked: "ipc", deletesWorkspace: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			service := r.start()
			expect.OK(t, r.schedule(family, "kept", "first"))
			left, obstacle := r.leaveFiles(), r.data(test.blocked, ".removed")
			expect.OK(t, os.WriteFile(obstacle, nil, 0o600))

			expect.Says(t, r.Run("group", "remove", family), "not set aside")
			r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
			if test.deletesWorkspace {
				expect.OK(t, os.RemoveAll(r.data("workspaces", family)))
			}
			service.Kill()
			r.Serve()
			r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
			tooSoon := r.Try("group", "add", family, "--jid", "next@chat.test", "--tier", "trusted")
			expect.Says(t, tooSoon.Stderr, "cannot be set aside")

			expect.OK(t, os.Remove(obstacle))
			r.expectNextChatInheritsNothing(left)
		})
	}
}

// inBareShell runs a command that knows the data directory and no other setting.
func (r *rig) inBareShell(args ...string) {
	r.t.Helper()
	cmd := r.Command("authority", args...)
	cmd.Env = []string{"DATA_DIR=" + r.DataDir, "HOME=" + r.Root, "XDG_RUNTIME_DIR=" + filepath.Join(r.Root, "xdg")}
	result := testbed.Finish(r.t, cmd)
	if result.Code != 0 {
		r.t.Fatalf("authority %s: exit %d\n%s", strings.Join(args, " "), result.Code, result.Stderr)
	}
}

func TestAShellWithoutTheServicesSettings(t *testing.T) {
	t.Parallel()
	ipcElsewhere := func(h *testbed.Host) { h.IPCDir = filepath.Join(h.Root, "elsewhere") }
	t.Run("stopped", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, ipcElsewhere)
		expect.Equal(t, r.start().Stop(), 0)
		left := r.leaveFiles()
		r.inBareShell("group", "remove", family)
		expect.Equal(t, slices.ContainsFunc(left, expect.Exists), false)
		r.inBareShell("group", "add", "work", "--jid", "work@chat.test", "--tier", "trusted")
		expect.Equal(t, expect.Exists(r.TaskPath("work", "")), true)
		expect.Equal(t, expect.Exists(r.data("ipc")), false)
		r.expectNextChatInheritsNothing(left)
	})
	t.Run("running", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, ipcElsewhere)
		r.start()
		left := r.leaveFiles()
		r.inBareShell("pause")
		r.expectRefused(r.control(ipc.NewID(), "unlock"), refusal.Paused)
		r.inBareShell("approvals", "list")
		r.inBareShell("group", "remove", family)
		r.expectNextChatInheritsNothing(left)
	})
}

func TestRevocationsAreStoredWhileTheIPCRootIsUnusable(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	service := r.start()
	r.AddGroup("demoted", "trusted")
	rule, left := r.grantEcho(), r.leaveFiles()
	expect.Equal(t, service.Stop(), 0)
	expect.OK(t, os.Rename(r.IPCDir, r.IPCDir+".away"), os.WriteFile(r.IPCDir, nil, 0o600))

	r.Run("pause")
	r.Run("rules", "revoke", rule)
	r.Run("group", "set", "demoted", "--tier", "untrusted")
	expect.Says(t, r.Run("group", "remove", family), "not set aside")
	for _, line := range []string{
		"serve", "init", "doctor", "group add next --jid next@chat.test --tier main", "mounts demoted",
	} {
		command := r.Start(r.Command("authority", strings.Fields(line)...))
		expect.Equal(t, r.awaitExit(command), 1)
		expect.Says(t, command.Output(), "the IPC directory "+r.IPCDir+" is unusable")
	}

	expect.OK(t, os.Remove(r.IPCDir), os.Rename(r.IPCDir+".away", r.IPCDir))
	r.Serve()
	expect.Equal(t, r.isPaused(), true)
	expect.Equal(t, r.tiers(), map[string]string{"demoted": "untrusted"})
	expect.Equal(t, expect.Exists(filepath.Join(r.IPCDir, "demoted", ipc.TaskSnapshot)), false)
	expect.Equal(t, slices.ContainsFunc(left, expect.Exists), false)
	expect.Equal(t, len(r.effects(audit.KindRule, "revoke")), 1)
}
