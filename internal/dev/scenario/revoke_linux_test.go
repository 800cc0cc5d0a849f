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
	h := newHost(t)
	h.start()
	h.Bridge()
	h.grantEcho()
	agent := h.container(family)
	requests := []string{
		"vehicles", "read battery", "control unlock", "harness list", "harness run notes echo",
		"tasks schedule --cron '0 7 1 1 *' --prompt another",
		"tasks update kept --prompt changed", "tasks pause kept", "tasks resume kept", "tasks cancel kept",
	}
	expect.OK(t, h.schedule(family, "kept", "first"))
	for _, request := range requests {
		agent.run("ipc-bridge agent " + request)
	}
	agent.run("ipc-bridge agent tasks schedule --id kept --cron '0 7 1 1 *' --prompt 'a private prompt'")
	expect.Says(t, agent.run("cat /workspace/ipc/*.json"), "a private prompt")

	h.Run("group", "set", family, "--tier", "untrusted")
	sent, tasks := len(h.sim.Requests()), h.Run("tasks", "list", "--json")
	for _, request := range requests {
		output, code := agent.try("ipc-bridge agent " + request)
		if code == 0 || !strings.Contains(output, string(refusal.Denied)) {
			t.Errorf("%s: exit %d\n%s", request, code, output)
		}
	}
	if output, _ := agent.try("cat /workspace/ipc/*.json"); strings.Contains(output, "a private prompt") {
		t.Errorf("the container still has its snapshot: %s", output)
	}
	expect.Equal(t, len(h.sim.Requests()), sent)
	expect.Equal(t, h.Run("tasks", "list", "--json"), tasks)
}

// leaveFiles puts a reply and a note where family's agent would have left them.
func (h *host) leaveFiles() (paths []string) {
	h.t.Helper()
	paths = []string{h.ReplyPath(family, "old"), h.data("workspaces", family, "old-note")}
	for _, path := range paths {
		expect.OK(h.t, os.WriteFile(path, []byte("of the earlier chat"), 0o600))
	}
	return paths
}

// expectNextChatInheritsNothing registers family's folder for another chat.
func (h *host) expectNextChatInheritsNothing(left []string) {
	h.t.Helper()
	h.Run("group", "add", family, "--jid", "next@chat.test", "--tier", "trusted")
	for _, path := range left {
		if exists(path) {
			h.t.Errorf("the next chat inherits %s", path)
		}
	}
	expect.Equal(h.t, len(h.rules()), 0)
	expect.Equal(h.t, len(decode[[]identified](h.t, h.Run("tasks", "list", "--json"))), 0)
}

func TestAnAgentCannotPreventItsRemovalWithChmod(t *testing.T) {
	t.Parallel()
	inNamespace(t, asUser, func() {
		h := newHost(t)
		t.Cleanup(func() { makeRemovable(h.Root) })
		h.start()
		h.grantEcho()
		expect.OK(t, h.schedule(family, "kept", "first"))
		left := h.leaveFiles()
		agent := h.container(family)
		agent.run("mkdir /workspace/harness/deep && chmod -R a-w /workspace/harness")
		agent.try("chmod -R a-rwx /workspace/ipc")
		if os.WriteFile(h.data("workspaces", family, "probe"), nil, 0o600) == nil {
			t.Fatal("file modes do not count here")
		}

		expect.Says(t, h.Run("group", "remove", family), ".removed")
		h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
		h.expectNextChatInheritsNothing(left)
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
			h := newHost(t)
			service := h.start()
			expect.OK(t, h.schedule(family, "kept", "first"))
			left, obstacle := h.leaveFiles(), h.data(test.blocked, ".removed")
			expect.OK(t, os.WriteFile(obstacle, nil, 0o600))

			expect.Says(t, h.Run("group", "remove", family), "not set aside")
			h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
			if test.deletesWorkspace {
				expect.OK(t, os.RemoveAll(h.data("workspaces", family)))
			}
			service.Kill()
			h.Serve()
			h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.UnknownGroup)
			tooSoon := h.Try("group", "add", family, "--jid", "next@chat.test", "--tier", "trusted")
			expect.Says(t, tooSoon.Stderr, "cannot be set aside")

			expect.OK(t, os.Remove(obstacle))
			h.expectNextChatInheritsNothing(left)
		})
	}
}

// inBareShell runs a command that knows the data directory and no other setting.
func (h *host) inBareShell(args ...string) {
	h.t.Helper()
	cmd := h.Command("authority", args...)
	cmd.Env = []string{"DATA_DIR=" + h.DataDir, "HOME=" + h.Root, "XDG_RUNTIME_DIR=" + filepath.Join(h.Root, "xdg")}
	result := testbed.Finish(h.t, cmd)
	if result.Code != 0 {
		h.t.Fatalf("authority %s: exit %d\n%s", strings.Join(args, " "), result.Code, result.Stderr)
	}
}

func TestAShellWithoutTheServicesSettings(t *testing.T) {
	t.Parallel()
	ipcElsewhere := func(h *testbed.Host) { h.IPCDir = filepath.Join(h.Root, "elsewhere") }
	t.Run("stopped", func(t *testing.T) {
		t.Parallel()
		h := newHost(t, ipcElsewhere)
		expect.Equal(t, h.start().Stop(), 0)
		left := h.leaveFiles()
		h.inBareShell("group", "remove", family)
		expect.Equal(t, slices.ContainsFunc(left, exists), false)
		h.inBareShell("group", "add", "work", "--jid", "work@chat.test", "--tier", "trusted")
		expect.Equal(t, exists(h.TaskPath("work", "")), true)
		expect.Equal(t, exists(h.data("ipc")), false)
		h.expectNextChatInheritsNothing(left)
	})
	t.Run("running", func(t *testing.T) {
		t.Parallel()
		h := newHost(t, ipcElsewhere)
		h.start()
		left := h.leaveFiles()
		h.inBareShell("pause")
		h.expectRefused(h.control(ipc.NewID(), "unlock"), refusal.Paused)
		h.inBareShell("approvals", "list")
		h.inBareShell("group", "remove", family)
		h.expectNextChatInheritsNothing(left)
	})
}

func TestRevocationsAreStoredWhileTheIPCRootIsUnusable(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	service := h.start()
	h.AddGroup("demoted", "trusted")
	rule, left := h.grantEcho(), h.leaveFiles()
	expect.Equal(t, service.Stop(), 0)
	expect.OK(t, os.Rename(h.IPCDir, h.IPCDir+".away"), os.WriteFile(h.IPCDir, nil, 0o600))

	h.Run("pause")
	h.Run("rules", "revoke", rule)
	h.Run("group", "set", "demoted", "--tier", "untrusted")
	expect.Says(t, h.Run("group", "remove", family), "not set aside")
	for _, line := range []string{
		"serve", "init", "doctor", "group add next --jid next@chat.test --tier main", "mounts demoted",
	} {
		command := h.Start(h.Command("authority", strings.Fields(line)...))
		expect.Equal(t, h.awaitExit(command), 1)
		expect.Says(t, command.Output(), "the IPC directory "+h.IPCDir+" is unusable")
	}

	expect.OK(t, os.Remove(h.IPCDir), os.Rename(h.IPCDir+".away", h.IPCDir))
	h.Serve()
	expect.Equal(t, h.isPaused(), true)
	expect.Equal(t, h.tiers(), map[string]string{"demoted": "untrusted"})
	expect.Equal(t, exists(filepath.Join(h.IPCDir, "demoted", ipc.TaskSnapshot)), false)
	expect.Equal(t, slices.ContainsFunc(left, exists), false)
	expect.Equal(t, len(h.effects(audit.KindRule, "revoke")), 1)
}
