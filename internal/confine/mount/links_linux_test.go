package mount_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// linkedHome is a host whose home is /home/owner, where /home is a link to
// /var/home. Every protected path lies under that home, and is named through the link.
type linkedHome struct {
	*testbed.Host
	t      *testing.T
	target string // of the link /home
	home   string // the same home as the test sees it
}

func newLinkedHome(t *testing.T, target string) *linkedHome {
	h := &linkedHome{Host: testbed.New(t), t: t, target: target}
	h.home = expect.Mkdir(t, h.Root+"/var/home/owner")
	notes := expect.Must(sample.Install(h.home + "/tools"))
	expect.WriteFile(t, notes.Entry.Command, "#!/bin/sh\n. /home/owner"+strings.TrimPrefix(notes.Script, h.home)+"\n")
	notes.Entry.Command = strings.Replace(notes.Entry.Command, h.home, "/home/owner", 1)
	notes.Entry.Wheel = strings.Replace(notes.Entry.Wheel, h.home, "/home/owner", 1)
	expect.OK(t, notes.WriteRegistry())
	expect.WriteFile(t, h.home+"/keys/onecli", "key")
	expect.WriteFile(t, h.home+"/lists/allowlist.json", allowing("/", true))
	h.DataDir, h.IPCDir = "/home/owner/data", "/home/owner/nanoclaw/ipc"
	h.HarnessRegistry, h.MountAllowlist = "/home/owner/tools/cli-anything.json", "/home/owner/lists/allowlist.json"
	h.OneCLI.APIKeyFile = "/home/owner/keys/onecli"
	h.RunDir = expect.Symlink(t, h.Root+"/links/run", expect.Mkdir(t, h.Root+"/run"))
	return h
}

// authority prepares a command in a root file system that has the link.
func (h *linkedHome) authority(args ...string) *exec.Cmd {
	program := testbed.Binary(h.t, "authority")
	options := []string{"bwrap", "--die-with-parent", "--symlink", h.target, "/home", "--bind", h.Root + "/var", "/var"}
	for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/tmp", h.Root, filepath.Dir(program)} {
		options = append(options, "--dev-bind-try", dir, dir)
	}
	cmd := h.CommandUnder(options, "authority", args...)
	cmd.Env = append(cmd.Env, "HOME=/home/owner")
	return cmd
}

func TestHomeBehindALink(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"var/home", "/var/home"} {
		h := newLinkedHome(t, target)
		h.Start(h.authority("serve"))
		expect.Eventually(t, "the authority serves", h.Serving)
		h.AddGroup("main", "main")
		expect.WriteFile(t, h.home+"/docs/file", "found")
		wantOutput(t, h.authority("exec", "main", "--mount", "/var/home/owner/docs:docs:rw", "--", "cat", "/workspace/extra/docs/file"), "found")

		questions := expect.Must(h.Admin.WatchApprovals(t.Context(), &pb.WatchApprovalsRequest{}))
		go func() {
			if question, err := questions.Recv(); err == nil {
				_, _ = h.Admin.AnswerApproval(t.Context(), &pb.AnswerApprovalRequest{Id: question.GetApproval().GetId(), Answer: pb.Answer_ANSWER_ONCE})
			}
		}()
		ran, err := h.Agent.RunHarness(t.Context(), &pb.RunHarnessRequest{Group: "main", RequestId: "a", Name: sample.Name, Subcommand: "echo", Args: []string{"x"}})
		if err != nil || ran.GetStdout() != "[x]\n" {
			t.Errorf("with /home a link to %s, the harness gave %v, %v", target, ran, err)
		}

		for source, reason := range map[string]string{
			"/var/home/owner/tools/venv": "part of a harness",
			"/var/home/owner/lists":      "the mount allowlist",
			"/var/home/owner/keys":       "the gateway key file",
			"/var/home/owner/nanoclaw":   "the IPC root",
			"/var/home/owner/data":       "the data directory",
			h.Root + "/links":            "the socket directory",
		} {
			if got := testbed.Finish(t, h.authority("mounts", "main", "--mount", source+":x:rw")); got.Code != 1 || !strings.Contains(got.Stderr, reason) {
				t.Errorf("%s: got %+v, want %q", source, got, reason)
			}
		}
	}
}

func TestNoContainerCanReplaceALinkToSomethingProtected(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// through names a path by way of two links, each in a directory of its own that may be mounted.
	through := func(name, path string) string {
		second := expect.Symlink(t, h.Root+"/shared/"+name+"-2/link", h.Root)
		return expect.Symlink(t, h.Root+"/shared/"+name+"-1/link", second) + strings.TrimPrefix(path, h.Root)
	}
	notes := expect.Must(sample.Install(h.Root + "/tools"))
	notes.Entry.Command, notes.Entry.Wheel = through("command", notes.Entry.Command), through("wheel", notes.Entry.Wheel)
	expect.OK(t, notes.WriteRegistry())
	h.DataDir, h.IPCDir, h.RunDir = through("data", h.DataDir), through("ipc", h.IPCDir), through("run", h.RunDir)
	h.HarnessRegistry, h.MountAllowlist = through("registry", notes.Registry), through("allowlist", h.MountAllowlist)
	h.OneCLI.APIKeyFile = through("key", expect.WriteFile(t, h.Root+"/keys/onecli", "key"))
	links := expect.Must(os.ReadDir(h.Root + "/shared"))

	h.Run("mounts", "main", "--mount", expect.Mkdir(t, h.Root+"/shared/docs")+":x:rw")
	for _, dir := range links {
		source := h.Root + "/shared/" + dir.Name()
		h.Run("mounts", "main", "--mount", source+":x")
		if got := h.Try("mounts", "main", "--mount", source+":x:rw"); got.Code != 1 || !strings.Contains(got.Stderr, "would let the container change") {
			t.Errorf("%s: got %+v", source, got)
		}
	}
}

func TestEnvFileBesideALinkToTheDataIsMasked(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.DataDir = expect.Symlink(t, h.Root+"/nanoclaw/data", h.DataDir)
	expect.WriteFile(t, h.Root+"/nanoclaw/.env", "secret")
	expect.WriteFile(t, h.Root+"/nanoclaw/README", "public")
	wantOutput(t, inside(h, "cd /workspace/extra/x; cat .env README", "main", "--mount", h.Root+"/nanoclaw:x"), "public")
}

func TestSecretsBehindALinkAreNoHarness(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.HarnessRegistry = expect.Must(sample.Install(h.Root + "/real/.config/tools")).Registry
	cmd := h.Command("authority", "harness", "list")
	cmd.Env = append(cmd.Env, "HOME="+expect.Symlink(t, h.Root+"/home", "real"))
	unwrapped := strings.Join(strings.Fields(testbed.Finish(t, cmd).Stdout), " ")
	expect.Says(t, unwrapped, "no sandbox may see")
}
