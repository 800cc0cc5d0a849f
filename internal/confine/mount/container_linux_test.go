package mount_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/kballard/go-shellquote"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// newHost has one group of each tier, named for it, and no server. Its data
// directory is Root/project/data, and Root/shared may be mounted for writing.
func newHost(t *testing.T) *testbed.Host {
	h := testbed.New(t)
	h.DataDir, h.IPCDir = h.Root+"/project/data", h.Root+"/project/data/ipc"
	expect.WriteFile(t, h.MountAllowlist, fmt.Sprintf(`{"allowedRoots": [{"path": %q, "allowReadWrite": true}, {"path": "/"}], "blockedPatterns": [], "nonMainReadOnly": false}`,
		expect.Mkdir(t, h.Root+"/shared")))
	c, shut := coretest.Open(t, h.Settings)
	defer shut()
	for tier := range group.Main + 1 {
		coretest.AddGroup(t, c, tier.String(), tier)
	}
	return h
}

func inside(h *testbed.Host, script string, options ...string) *exec.Cmd {
	return h.Command("authority", slices.Concat([]string{"exec"}, options, []string{"--", "sh", "-c", script})...)
}

func wantOutput(t *testing.T, cmd *exec.Cmd, want ...string) {
	t.Helper()
	if got := testbed.Finish(t, cmd); strings.TrimSuffix(got.Stdout, "\n") != strings.Join(want, "\n") {
		t.Errorf("%q:\ngot %+v\nwant %q", cmd.Args, got, want)
	}
}

func TestContainerOfEachTier(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.TasksEnabled = true
	project := h.Root + "/project"
	for _, private := range []string{"/data/tessie-authority/policy.json", "/data/authority/note", "/.env"} {
		expect.WriteFile(t, project+private, "marker")
	}
	expect.WriteFile(t, project+"/README", "marker")
	for _, folder := range []string{"main", "trusted", "untrusted"} {
		expect.WriteFile(t, h.IPCDir+"/"+folder+"/messages/"+folder, "marker")
		expect.WriteFile(t, h.DataDir+"/workspaces/"+folder+"/"+folder, "marker")
	}
	h.Serve()

	const (
		readable = `grep -rlsD skip marker /workspace /tmp /home | LC_ALL=C sort; `
		writable = `echo writable:; find /workspace -writable ! -name .env -prune | LC_ALL=C sort; ` // .env is /dev/null
		sockets  = `find / /dev/shm \( -path /usr -o -path /proc \) -prune -o -type s -print`
	)
	both := []string{"writable:", "/workspace/harness", "/workspace/ipc/input", "/workspace/ipc/messages", "/workspace/ipc/tasks"}
	wantOutput(t, inside(h, readable+writable+sockets, "main", "--project", project, "--mount", project+":alias"), append([]string{
		"/workspace/extra/alias/README", "/workspace/harness/main", "/workspace/ipc/messages/main", "/workspace/project/README",
	}, both...)...)
	wantOutput(t, inside(h, readable+writable+sockets, "trusted"), append([]string{"/workspace/harness/trusted", "/workspace/ipc/messages/trusted"}, both...)...)
	wantOutput(t, inside(h, readable+writable+sockets+"; ls /workspace /workspace/ipc; command -v ipc-bridge", "untrusted"),
		"/workspace/ipc/messages/untrusted", "writable:", "/workspace/ipc/messages", "/workspace:", "ipc", "", "/workspace/ipc:", "input", "messages")

	// The masks read as empty, and stay.
	wantOutput(t, inside(h, `cd /workspace/project/data; umount authority; unshare -Um umount authority; find . -mindepth 1 | LC_ALL=C sort`, "main", "--project", project),
		"./authority", "./ipc", "./tessie-authority", "./workspaces")
	wantOutput(t, inside(h, "echo reply >/workspace/ipc/input/file; cat /workspace/ipc/input-maintenance/file", "trusted", "--session", "maintenance"), "reply")

	// The same program reaches both sockets from the host.
	dial := []string{"dial", h.AgentSocket(), h.AdminSocket()}
	self := expect.Must(os.Executable())
	wantOutput(t, exec.Command(self, dial...), "true", "true")
	for _, folder := range []string{"main", "trusted", "untrusted"} {
		expect.OK(t, os.WriteFile(h.IPCDir+"/"+folder+"/messages/agent", expect.Must(os.ReadFile(self)), 0o700))
		script := "/workspace/ipc/messages/agent " + shellquote.Join(dial...)
		expect.Eventually(t, "no fork holds the new program open", func() bool { return exec.Command(h.IPCDir+"/"+folder+"/messages/agent", "dial").Run() == nil })
		wantOutput(t, inside(h, script, folder, "--network"), "false", "false")
	}
}

func TestSnapshotsCannotBeWrittenThroughAnyPath(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	snapshot := expect.WriteFile(t, h.IPCDir+"/main/current_tasks.json", "genuine")
	wantOutput(t, inside(h, `cd /workspace/ipc; echo forged >tasks/new; ln -s ../current_tasks.json tasks/soft; ln current_tasks.json tasks/hard
		mount -o remount,rw,bind /workspace/ipc; chmod 666 current_tasks.json
		for f in current_tasks.json tasks/soft tasks/hard tasks/../current_tasks.json /proc/1/root/workspace/ipc/current_tasks.json \
			/workspace/project/data/ipc/main/current_tasks.json /workspace/harness/../../ipc/main/current_tasks.json; do
			cp tasks/new $f; done
		mv -f tasks/new current_tasks.json; rm -f current_tasks.json; cat current_tasks.json`, "main", "--project", h.Root+"/project"), "genuine")
	if got := expect.Must(os.ReadFile(snapshot)); string(got) != "genuine" {
		t.Errorf("the snapshot holds %q", got)
	}
}

func TestBindMountRoutesAreRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	alias := expect.Mkdir(t, h.Root+"/shared/alias")
	refused := func(source, boundAt, asked, reason string) {
		bwrap := []string{"bwrap", "--dev-bind", "/", "/", "--bind", source, boundAt}
		cmd := h.CommandUnder(bwrap, "authority", "mounts", "main", "--mount", asked+":x:rw")
		if got := testbed.Finish(t, cmd); got.Code != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, reason) {
			t.Errorf("%s bound in %s: got %+v, want %q", source, asked, got, reason)
		}
	}
	for source, reason := range map[string]string{
		h.DataDir:                                    "round its mask",
		h.DataDir + "/tessie-authority":              "round its mask",
		h.IPCDir + "/trusted/tasks":                  "round its mask",
		expect.Mkdir(t, h.RunDir+"/admin"):           "socket directory",
		filepath.Dir(testbed.Binary(t, "authority")): "change the program",
	} {
		for _, asked := range []string{alias, h.Root + "/shared"} {
			refused(source, alias, asked, reason)
		}
	}
	expect.Symlink(t, h.Root+"/shared/planted", expect.Mkdir(t, h.Root+"/other"))
	refused(h.Root+"/shared", expect.Mkdir(t, h.Root+"/view"), h.Root+"/view/planted", "could have planted")
}

// converse starts a container that echoes lines, and waits for its first echo.
func converse(t *testing.T, h *testbed.Host, options ...string) (*exec.Cmd, io.WriteCloser, io.Reader) {
	cmd := inside(h, "cat; exit 7", options...)
	input, output := expect.Must(cmd.StdinPipe()), bufio.NewReader(expect.Must(cmd.StdoutPipe()))
	expect.OK(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	expect.Must(io.WriteString(input, "ping\n"))
	if got := expect.Must(output.ReadString('\n')); got != "ping\n" {
		t.Fatalf("got %q", got)
	}
	return cmd, input, output
}

func TestExecPassesStdioAndHoldsNoLock(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	cmd, input, _ := converse(t, h, "trusted")
	h.Serve()
	expect.OK(t, input.Close())
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		t.Errorf("ended with %v", cmd.ProcessState)
	}
}

func TestContainerEndsWithExec(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		cmd, _, output := converse(t, h, "trusted")
		expect.OK(t, cmd.Process.Signal(signal))
		if rest, err := io.ReadAll(output); err != nil || len(rest) > 0 { // it returns once cat is gone
			t.Errorf("%v: got %q, %v", signal, rest, err)
		}
	}
}

func TestNoPathIsPrintedBeneathARunningWriter(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	shared, inner := h.Root+"/shared", expect.Mkdir(t, h.Root+"/shared/inner")
	converse(t, h, "trusted", "--mount", shared+":x")
	h.Run("mounts", "main", "--mount", inner)

	h.Run("mounts", "main")
	converse(t, h, "trusted", "--mount", shared+":x:rw")
	h.Run("mounts", "trusted") // so that its last plan no longer tells
	if got := h.Try("mounts", "main", "--mount", inner); got.Code != 1 || !strings.Contains(got.Stderr, "a running container") {
		t.Errorf("got %+v", got)
	}
	h.Run("mounts", "main", "--mount", shared)
	wantOutput(t, inside(h, "ls /workspace/extra", "main", "--mount", inner), "inner")
}

func TestExecEnvironment(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.OneCLI.APIKey = "oc_marker"
	cmd := inside(h, `all=$(cat /proc/[0-9]*/environ | tr '\0' '\n'); echo "$all" | LC_ALL=C sort -u`, "trusted", "--env", "PASSED", "--env", "GIVEN=a=b", "--env", "UNSET")
	cmd.Env = append(cmd.Env, "PASSED=yes", "NANOCLAW_IS_MAIN=1", "NANOCLAW_TASK_DISPATCH=inherited")
	wantOutput(t, cmd, "AUTHORITY_GROUP_TIER=trusted", "GIVEN=a=b", "HOME=/home/sandbox", "LANG=C.UTF-8", "NANOCLAW_CHAT_JID=trusted@chat.test", "NANOCLAW_GROUP_FOLDER=trusted",
		"NANOCLAW_IS_MAIN=0", "NANOCLAW_SESSION_NAME=default", "PASSED=yes", "PATH=/opt/host-authority/bin:/usr/local/bin:/usr/bin:/bin",
		"PWD=/workspace/harness", "TZ=UTC")
}

func TestExecThatNeverStarts(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.OneCLI.APIKey = "oc_marker"
	for args, reason := range map[string]string{
		"stranger -- true":                         "no group is registered",
		"main -- absent":                           "execvp absent",
		"main --env ONECLI_API_KEY -- env":         "gateway key",
		"main --env COPY=Bearer:oc_marker -- env":  "gateway key",
		"main --env AUTHORITY_HOME_ADDRESS -- env": "home address",
		"trusted --env NANOCLAW_IS_MAIN=1 -- env":  "registration",
	} {
		got := h.Try(append([]string{"exec"}, strings.Fields(args)...)...)
		if got.Code != 125 || got.Stdout != "" || !strings.Contains(got.Stderr, reason) || strings.Contains(got.Stderr, "oc_marker") {
			t.Errorf("%s: got %+v, want %q", args, got, reason)
		}
	}
}

func TestPrintedArgumentsKeepOddPaths(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	const name = `a b,readonly=false,"c" 'd' $(e) \` + "é"
	source := filepath.Dir(expect.WriteFile(t, h.Root+"/shared/x:rw:"+name+"/file", "found"))
	printed := func(format string) string {
		return h.Run("mounts", "main", "--mount", source+":"+name, "--format", format)
	}
	wantOutput(t, exec.Command("sh", "-c", `eval "bwrap $1 sh -c \"\$2\""`, "sh", strings.TrimSpace(printed("bwrap")),
		`cd /workspace/extra/*; cat file; echo; pwd; test -w . && echo writable; echo $NANOCLAW_IS_MAIN; command -v ipc-bridge`),
		"found", "/workspace/extra/"+name, "1", "/opt/host-authority/bin/ipc-bridge")

	quoted := func(field string) string { return `"` + strings.ReplaceAll(field, `"`, `""`) + `"` }
	want := "type=bind," + quoted("source="+source) + "," + quoted("target=/workspace/extra/"+name) + ",readonly"
	if words := expect.Must(shellquote.Split(printed("docker"))); !slices.Contains(words, want) || !slices.Contains(words, "NANOCLAW_GROUP_FOLDER=main") {
		t.Errorf("got %q, want %q", words, want)
	}

	var plan struct {
		Mounts []struct {
			Source string `json:"source"`
		} `json:"mounts"`
	}
	expect.OK(t, json.Unmarshal([]byte(printed("json")), &plan))
	if got := plan.Mounts[groupMounts].Source; got != source {
		t.Errorf("got %q, want %q", got, source)
	}
}

func TestSnapshotReaderTrustsOnlyAReadOnlyMount(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.TasksEnabled = true
	h.Serve()
	reader := []string{"--", "ipc-bridge", "agent", "tasks", "capabilities"}
	for _, folder := range []string{"main", "trusted"} {
		if got := h.Try(append([]string{"exec", folder}, reader...)...); got.Code != 0 {
			t.Errorf("%s: got %+v", folder, got)
		}
		args := expect.Must(shellquote.Split(h.Run("mounts", folder, "--format", "bwrap")))
		args[slices.Index(args, h.IPCDir+"/"+folder)-1] = "--bind"
		if got := testbed.Finish(t, exec.Command("bwrap", append(args, reader...)...)); got.Code == 0 || !strings.Contains(got.Stderr, "not on a read-only mount") {
			t.Errorf("%s, writable: got %+v", folder, got)
		}
	}
}

func TestAContainerStartsWithAFreshSnapshot(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.TasksEnabled = true
	h.Serve()
	h.Run("exec", "trusted", "--", "ipc-bridge", "agent", "tasks", "capabilities")
	h.Run("exec", "trusted", "--", "ipc-bridge", "agent", "tasks", "capabilities", "--since", time.Now().Add(time.Millisecond).Format(time.RFC3339Nano))
}

func TestASecretFileStaysHiddenWhenTheHostReplacesIt(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	project := h.Root + "/project"
	expect.WriteFile(t, project+"/.env", "secret")
	expect.WriteFile(t, project+"/.env.swp", "secret")
	expect.Symlink(t, project+"/README", "src/notes")
	expect.WriteFile(t, project+"/src/notes", "old")
	expect.Symlink(t, h.DataDir+"/.env", "../.env")
	printed := func(script string) *exec.Cmd {
		plan := expect.Must(shellquote.Split(h.Run("mounts", "main", "--project", project, "--format", "bwrap")))
		return exec.Command("bwrap", append(plan, "sh", "-c", script)...)
	}
	const script = `echo ready; read _; cd /workspace/project; grep -rs secret .; cat README; touch new && echo wrote`
	var outputs []io.Reader
	var inputs []io.Closer
	for _, cmd := range []*exec.Cmd{inside(h, script, "main", "--project", project), printed(script)} {
		input, output := expect.Must(cmd.StdinPipe()), bufio.NewReader(expect.Must(cmd.StdoutPipe()))
		expect.OK(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
		expect.Equal(t, expect.Must(output.ReadString('\n')), "ready\n")
		inputs, outputs = append(inputs, input), append(outputs, output)
	}

	for file, content := range map[string]string{"/.env": "secret", "/data/.env": "secret", "/src/notes": "new"} {
		expect.OK(t, os.Rename(expect.WriteFile(t, h.Root+"/saved", content), project+file))
	}
	wantOutput(t, printed("cat /workspace/project/README"), "new") // a later plan disturbs no running container
	for i, output := range outputs {
		expect.OK(t, inputs[i].Close())
		expect.Equal(t, string(expect.Must(io.ReadAll(output))), "new")
	}
}
