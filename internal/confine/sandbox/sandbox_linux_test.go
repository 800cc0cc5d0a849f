package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// TestMain lets the test program play more parts: a harness that dials an address,
// one that makes system calls, and an authority that runs a script in a sandbox.
func TestMain(m *testing.M) {
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "dial":
		_, err := net.DialTimeout(args[1], args[2], 5*time.Second)
		fmt.Print(err == nil)
	case len(args) == 1 && args[0] == "calls":
		// With these arguments, a call that is let through fails too, but otherwise.
		for _, call := range []uintptr{unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_IO_URING_SETUP} {
			_, _, errno := unix.Syscall(call, 0, 0, 0)
			fmt.Println(unix.ErrnoName(errno))
		}
		for _, family := range []uintptr{unix.AF_VSOCK, unix.AF_PACKET} {
			_, _, errno := unix.Syscall(unix.SYS_SOCKET, family, unix.SOCK_RAW, 0)
			fmt.Println(unix.ErrnoName(errno))
		}
	case len(args) == 3 && args[0] == "use":
		use(args[1], expect.Must(strconv.Atoi(args[2])))
	case len(args) == 1 && args[0] == "sleep":
		options := append(expect.Must(sandbox.BaseArguments(sandbox.Spec{})), "/bin/sleep", "60")
		options = slices.DeleteFunc(options, func(o string) bool { return o == "--die-with-parent" }) // as before it holds
		expect.Must(sandbox.Bubblewrap{Args: options, Stdout: os.Stdout}.Run(context.Background()))
	case len(args) == 5 && args[0] == "run":
		workspace, _ := heldfs.Open(args[1])
		spec := sandbox.Spec{Workspace: workspace, Argv: shell(args[2]), ReadPaths: args[3:4], Hidden: args[4:]}
		if err := sandbox.Probe(context.Background(), spec); err != nil {
			fmt.Print(refusal.CodeOf(err), ": ", err)
			break
		}
		result, _ := sandbox.Run(context.Background(), spec)
		fmt.Print(result.Stdout)
	default:
		m.Run()
		return
	}
	syscall.Exit(0) // os.Exit dawdles under the race detector
}

func shell(script string, args ...string) []string {
	return append([]string{"/bin/sh", "-c", script, "sh"}, args...)
}

func newSpec(t testing.TB, argv []string) sandbox.Spec {
	workspace := expect.Must(heldfs.Open(t.TempDir()))
	t.Cleanup(workspace.Close)
	return sandbox.Spec{Workspace: workspace, Argv: argv}
}

func run(t *testing.T, spec sandbox.Spec) sandbox.Result {
	t.Helper()
	result, err := sandbox.Run(t.Context(), spec)
	expect.OK(t, err)
	return result
}

func wantOutput(t *testing.T, spec sandbox.Spec, want string) {
	t.Helper()
	if got := run(t, spec); got.Stdout != want {
		t.Errorf("got %+v, want output %q", got, want)
	}
}

func TestResultAndWorkspace(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell("pwd; echo kept >file; echo oh >&2; exit 1"))
	if got, want := run(t, spec), (sandbox.Result{RC: 1, Stdout: "/workspace/harness\n", Stderr: "oh\n"}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := expect.Must(os.ReadFile(spec.Workspace.Join("file"))); string(got) != "kept\n" {
		t.Errorf("the workspace holds %q", got)
	}
}

func TestWorkspaceIsTheHeldDirectory(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell("cat name"))
	expect.WriteFile(t, spec.Workspace.Join("name"), "held")
	expect.OK(t, os.Rename(spec.Workspace.Path(), filepath.Join(t.TempDir(), "moved")))
	expect.Symlink(t, spec.Workspace.Path(), filepath.Dir(expect.WriteFile(t, filepath.Join(t.TempDir(), "name"), "swapped")))
	wantOutput(t, spec, "held")
}

func TestArgumentsArriveWhole(t *testing.T) {
	t.Parallel()
	args := []string{"; rm -rf x", "--bind", "", "$HOME `id`", "two\nlines"}
	wantOutput(t, newSpec(t, append([]string{"/usr/bin/printf", "[%s]"}, args...)), "["+strings.Join(args, "][")+"]")
}

func TestOnlyWorkspaceAndThrowawaySpaceAreWritable(t *testing.T) {
	t.Parallel()
	shown := t.TempDir()
	spec := newSpec(t, shell(`for d in / /usr /etc /dev /home /workspace /proc/sys/kernel/hostname "$1" . /tmp /dev/shm "$HOME"; do
		if test -w $d; then echo $d; fi; done; touch "$1/new"; ls -A /dev/shm; ls -A "$HOME"; touch /dev/shm/left "$HOME/left"`, shown))
	spec.ReadPaths = []string{shown}
	for range 2 { // the second run finds nothing of the first
		wantOutput(t, spec, ".\n/tmp\n/dev/shm\n/home/sandbox\n")
	}
	if left := expect.Must(os.ReadDir(shown)); len(left) > 0 {
		t.Errorf("the sandbox wrote %v", left)
	}
}

func TestThrowawaySpaceIsBounded(t *testing.T) {
	t.Parallel()
	wantOutput(t, newSpec(t, shell(`for d in /tmp /dev/shm "$HOME"; do echo $(($(stat -f -c '%b*%S' $d) >> 20)); done`)), "256\n64\n64\n")
}

func TestHostFilesAreOutOfSight(t *testing.T) {
	t.Parallel()
	outside := expect.WriteFile(t, filepath.Join(t.TempDir(), "outside"), "secret")
	spec := newSpec(t, shell(`cat "$1" planted; ls /run /var /root /etc/shadow`, outside))
	expect.Symlink(t, spec.Workspace.Join("planted"), outside)
	wantOutput(t, spec, "")
}

func TestHiddenPathsWinOverReadPaths(t *testing.T) {
	t.Parallel()
	app := t.TempDir()
	expect.WriteFile(t, app+"/plain", "plain")
	expect.WriteFile(t, app+"/data/store/policy", "secret")
	key := expect.WriteFile(t, app+"/key", "secret")
	spec := newSpec(t, shell(`cd "$1"; cat plain key data/store/policy; ls -A data/store; touch data/store/x && echo wrote; ls -A /usr/share`, app))
	spec.ReadPaths = []string{app}
	spec.Hidden = []string{expect.Symlink(t, t.TempDir()+"/store", app+"/data/store"), app + "/data/store/policy", key, app + "/absent", "", "/usr/share"}
	wantOutput(t, spec, "plain")
}

func TestAHiddenFileStaysHiddenWhenTheHostReplacesIt(t *testing.T) {
	t.Parallel()
	app := t.TempDir()
	key, inner := expect.WriteFile(t, app+"/key", "secret"), expect.WriteFile(t, app+"/lib/key", "secret")
	expect.Symlink(t, app+"/plain", filepath.Base(expect.WriteFile(t, app+"/text", "plain")))
	spec := newSpec(t, shell(`mkfifo saved; cat saved; cd "$1"; cat plain key lib/key; touch new && echo wrote`, app))
	spec.ReadPaths, spec.Hidden = []string{app}, []string{inner, key}
	saved := spec.Workspace.Join("saved")
	replacements := map[string]string{key: expect.WriteFile(t, t.TempDir()+"/new", "secret"), inner: expect.WriteFile(t, t.TempDir()+"/new", "secret")}
	go func() {
		for _, err := os.Stat(saved); err != nil && t.Context().Err() == nil; _, err = os.Stat(saved) {
			time.Sleep(5 * time.Millisecond)
		}
		for path, replacement := range replacements {
			expect.Must(0, os.Rename(replacement, path))
		}
		_ = os.WriteFile(saved, []byte("saved "), 0o600) // the output tells
	}()
	wantOutput(t, spec, "saved plain")
}

func TestHomeSecretsAreHidden(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	expect.WriteFile(t, home+"/notes", "notes")
	expect.WriteFile(t, home+"/.ssh/id_ed25519", "secret")
	expect.WriteFile(t, home+"/.netrc", "secret")
	expect.WriteFile(t, home+"/dotfiles/aws/credentials", "secret")
	expect.Symlink(t, home+"/.aws", "dotfiles/aws")
	spec := newSpec(t, shell(`cd "$1"; cat notes .ssh/* .netrc .aws/* dotfiles/aws/*`, home))
	spec.ReadPaths = []string{home}
	wantOutput(t, spec, "notes")
}

// within runs the "run" part inside an outer bubblewrap that shapes the host.
func within(t *testing.T, outer []string, script, readPath, hidden string) string {
	t.Helper()
	args := slices.Concat([]string{"--unshare-user", "--dev-bind", "/", "/"}, outer, []string{expect.Must(os.Executable()), "run", t.TempDir(), script, readPath, hidden})
	output, err := exec.Command("bwrap", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

func TestHiddenPathStaysHiddenBehindBindMount(t *testing.T) {
	t.Parallel()
	store, app := t.TempDir(), t.TempDir()
	expect.WriteFile(t, store+"/policy", "secret")
	expect.WriteFile(t, app+"/alias/plain", "")
	outer, script := []string{"--bind", store, app + "/alias"}, "echo ran; cat "+app+"/alias/policy"
	if got := within(t, outer, script, app, ""); got != "ran\nsecret" {
		t.Fatalf("unhidden, got %q", got)
	}
	if got := within(t, outer, script, app, store); got != "ran\n" {
		t.Errorf("hidden, got %q", got)
	}
}

func TestRefusedReadPaths(t *testing.T) {
	t.Parallel()
	store := t.TempDir()
	inside := expect.WriteFile(t, store+"/inside", "")
	for path, want := range map[string]string{
		inside: "no sandbox may see",
		expect.Symlink(t, t.TempDir()+"/l", inside): "no sandbox may see",
		listen(t, "unix", socketPath(t)):            "another process",
		"/proc":                                     "another process",
		"/":                                         "would cover",
		"relative":                                  "not an absolute path",
		store + "-absent":                           "no such file",
	} {
		spec := newSpec(t, shell("touch ran"))
		spec.ReadPaths, spec.Hidden = []string{path}, []string{store}
		_, err := sandbox.Run(t.Context(), spec)
		if refusal.CodeOf(err) != refusal.HarnessFailed || !strings.Contains(err.Error(), want) || len(expect.Must(spec.Workspace.Names())) > 0 {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}

func TestEnvironmentIsTheAllowlist(t *testing.T) {
	t.Setenv("ONECLI_API_KEY", "marker")
	got := run(t, newSpec(t, shell(`cat /proc/[0-9]*/environ | tr '\0' '\n'`))).Stdout
	allowed := append(sandbox.Spec{}.Environment(), "PWD="+sandbox.WorkspacePath)
	for variable := range strings.FieldsSeq(got) {
		if !slices.Contains(allowed, variable) {
			t.Errorf("the sandbox sees %s", variable)
		}
	}
	if !strings.Contains(got, "HOME=/home/sandbox") {
		t.Errorf("got %q", got)
	}
}

func TestNoInputPrivilegeOrSharedSession(t *testing.T) {
	t.Parallel()
	wantOutput(t, newSpec(t, shell(`readlink /proc/self/fd/0; grep -E 'CapEff|CapPrm|NoNewPrivs' /proc/self/status | cut -f2
		unshare --user true && echo nested; bwrap --unshare-user --bind / / true && echo cloned; cut -d' ' -f6 /proc/self/stat; uname -n`)),
		"/dev/null\n0000000000000000\n0000000000000000\n1\n1\nsandbox\n")
}

func TestKeyringsAndOddSocketsAreOutOfReach(t *testing.T) {
	t.Parallel()
	wantOutput(t, newSpec(t, []string{expect.Must(os.Executable()), "calls"}), strings.Repeat("ENOSYS\n", 4)+strings.Repeat("EAFNOSUPPORT\n", 2))
	wantOutput(t, newSpec(t, shell("test -f /proc/keys && echo listed")), "")
}

func TestNoDescriptorIsInherited(t *testing.T) {
	t.Parallel()
	dir := expect.Must(os.Open(t.TempDir()))
	defer dir.Close()
	cmd := exec.Command(expect.Must(os.Executable()), "run", t.TempDir(), "ls /proc/$$/fd", "/usr", "")
	cmd.ExtraFiles = slices.Repeat([]*os.File{dir}, 8)
	if got := string(expect.Must(cmd.Output())); got != "0\n1\n2\n" {
		t.Errorf("the sandbox has descriptors %q", got)
	}
}

func socketPath(t *testing.T) string {
	dir := expect.Must(os.MkdirTemp("", "s")) //nolint:usetesting // t.TempDir is too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir + "/socket"
}

func listen(t *testing.T, network, address string) string {
	listener := expect.Must(net.Listen(network, address))
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestOpenNetworkKnowsServicesByName(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell("cat /etc/services"))
	spec.Network = true
	services, _ := os.ReadFile("/etc/services") // a small host has none
	expect.Says(t, run(t, spec).Stdout, string(services[:min(len(services), 100)]))
}

func TestSockets(t *testing.T) {
	t.Parallel()
	tcp, path := listen(t, "tcp", "127.0.0.1:0"), listen(t, "unix", socketPath(t))
	abstract := listen(t, "unix", "@"+path)
	dir := []string{filepath.Dir(path)}
	for _, c := range []struct {
		name, kind, address string
		network             bool
		shown, hidden       []string
		connects            bool
	}{
		{name: "closed network", kind: "tcp", address: tcp},
		{name: "open network", kind: "tcp", address: tcp, network: true, connects: true},
		{name: "abstract, closed network", kind: "unix", address: abstract},
		{name: "abstract, open network", kind: "unix", address: abstract, network: true, connects: !sandbox.ClosesAbstractSockets()},
		{name: "path", kind: "unix", address: path, network: true},
		{name: "path under a read path", kind: "unix", address: path, shown: dir, connects: true},
		{name: "hidden path under a read path", kind: "unix", address: path, shown: dir, hidden: []string{path}},
	} {
		spec := newSpec(t, []string{expect.Must(os.Executable()), "dial", c.kind, c.address})
		spec.Network, spec.ReadPaths, spec.Hidden = c.network, c.shown, c.hidden
		if got := run(t, spec); got.Stdout != fmt.Sprint(c.connects) {
			t.Errorf("%s: got %+v, want %v", c.name, got, c.connects)
		}
	}
	for range 32 { // on whichever thread
		conn, err := net.Dial("unix", abstract)
		if err != nil {
			t.Fatalf("the restriction stayed on this process: %v", err)
		}
		_ = conn.Close()
	}
}

// lingering leaves a detached process that ignores signals and holds a lock.
const lingering = `exec 9>lock; flock 9; (trap '' TERM HUP; exec setsid sleep 100 >/dev/null 2>&1) & echo started; touch started; `

func started(workspace string) func() bool {
	return func() bool { _, err := os.Stat(workspace + "/started"); return err == nil }
}

func allDead(workspace string) func() bool {
	return func() bool {
		lock := expect.Must(os.OpenFile(workspace+"/lock", os.O_CREATE, 0o600))
		defer lock.Close()
		return syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil
	}
}

func TestTreeDiesAtTimeout(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell(lingering+"sleep 100"))
	spec.Timeout = 1500 * time.Millisecond
	if got, want := run(t, spec), (sandbox.Result{RC: 137, Stdout: "started\n", TimedOut: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !allDead(spec.Workspace.Path())() {
		t.Error("a process outlived the run")
	}
}

func TestTreeDiesAtShutdown(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell(lingering+"sleep 100"))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		expect.Eventually(t, "it starts", started(spec.Workspace.Path()))
	}()
	got, err := sandbox.Run(ctx, spec)
	if !errors.Is(err, context.Canceled) || got.TimedOut || got.Stdout != "started\n" || !allDead(spec.Workspace.Path())() {
		t.Errorf("got %+v, %v, or a process outlived the run", got, err)
	}
}

func TestTreeDiesAtAnyMomentOfItsStart(t *testing.T) {
	t.Parallel()
	for delay := time.Duration(0); delay < 12*time.Millisecond; delay += 500 * time.Microsecond {
		spec := newSpec(t, shell(lingering+"sleep 100"))
		ctx, cancel := context.WithTimeout(t.Context(), delay)
		_, err := sandbox.Run(ctx, spec)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) || !allDead(spec.Workspace.Path())() {
			t.Errorf("after %v: got %v, or a process outlived the run", delay, err)
		}
	}
}

func TestTreeDiesWithTheProgram(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell(lingering))
	wantOutput(t, spec, "started\n")
	expect.Eventually(t, "all have died", allDead(spec.Workspace.Path()))
}

func TestTreeDiesWithTheAuthority(t *testing.T) {
	t.Parallel()
	workspace := t.TempDir()
	authority := exec.Command(expect.Must(os.Executable()), "run", workspace, lingering+"sleep 100", "/usr", "")
	expect.OK(t, authority.Start())
	expect.Eventually(t, "it starts", started(workspace))
	_ = authority.Process.Kill()
	_ = authority.Wait()
	expect.Eventually(t, "all have died", allDead(workspace))
}

func TestOutput(t *testing.T) {
	t.Parallel()
	wantOutput(t, newSpec(t, shell(`printf 'a\377b'`)), "a\uFFFDb")
	for script, cut := range map[string]bool{
		"head -c 65536 /dev/zero":                  false,
		"head -c 65537 /dev/zero":                  true,
		"yes é€ | head -c 5000000":                 true,
		"yes | head -c 100000 >&2":                 true,
		`head -c 60000 /dev/zero | tr '\0' '\377'`: true,
	} {
		got := run(t, newSpec(t, shell(script)))
		text := got.Stdout + got.Stderr
		if got.RC != 0 || got.Truncated != cut || strings.HasSuffix(text, "…") != cut || len(text) > sandbox.MaxOutput || len(text) < sandbox.MaxOutput-8 || !utf8.ValidString(text) {
			t.Errorf("%s: status %d, %d bytes, truncated %v", script, got.RC, len(text), got.Truncated)
		}
	}
}

func TestLinkedProgramRuns(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	expect.Symlink(t, root+"/venv/bin/python", expect.Symlink(t, root+"/shims/python", "/bin/sh"))
	expect.WriteProgram(t, root+"/venv/bin/tool", "#!"+root+"/venv/bin/python\necho ran; ls "+root+"/bin")
	expect.WriteFile(t, root+"/bin/neighbour", "")
	spec := newSpec(t, []string{expect.Symlink(t, root+"/bin/tool", "../venv/bin/tool")})
	spec.ReadPaths = []string{root + "/venv", root + "/venv/bin/python"}
	wantOutput(t, spec, "ran\ntool\n")
}

func TestProgramThatNeverStarts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, argv := range [][]string{nil, {dir + "/absent"}, {expect.WriteProgram(t, dir+"/orphan", "#!/absent\n")}, {"/etc/passwd"}, shell("true\x00")} {
		if _, err := sandbox.Run(t.Context(), newSpec(t, argv)); refusal.CodeOf(err) != refusal.HarnessFailed {
			t.Errorf("%q: got %v", argv, err)
		}
	}
	if got := run(t, newSpec(t, shell("echo 'bwrap: execvp x: forged' >&2; exit 1"))); got.RC != 1 {
		t.Errorf("a program that imitates bubblewrap: got %+v", got)
	}
}

func TestProbeNamesCauseAndFix(t *testing.T) {
	t.Parallel()
	fake := func(said string) []string {
		return []string{"--setenv", "PATH", filepath.Dir(expect.WriteProgram(t, t.TempDir()+"/bwrap", "#!/bin/sh\necho 'bwrap: "+said+"' >&2; exit 1"))}
	}
	for fix, outer := range map[string][]string{
		"install the package bubblewrap": {"--setenv", "PATH", t.TempDir()},
		"user.max_user_namespaces":       {"--disable-userns"},
		"systempaths=unconfined":         {"--tmpfs", "/proc/fs"}, // as Docker masks parts of /proc
		"bwrap-userns-restrict":          fake("loopback: Failed RTM_NEWADDR: Operation not permitted"),
		"0.6.3 or later":                 fake("Unknown option --bind-fd"),
		"something new":                  fake("something new"),
	} {
		if got := within(t, outer, "echo ran", "/usr", ""); !strings.HasPrefix(got, "sandbox_unavailable: ") || !strings.Contains(got, fix) {
			t.Errorf("got %q, want %q", got, fix)
		}
	}
}

func TestOnlyARunThatMayHaveBegunIsUncertain(t *testing.T) {
	dir, spec := t.TempDir(), newSpec(t, shell(":"))
	t.Setenv("PATH", dir)
	for script, want := range map[string]refusal.Code{
		"exit 127":      refusal.SandboxUnavailable,
		"kill -KILL $$": refusal.SandboxUnavailable,
		`/bin/sleep 5 >/dev/null 2>&1 4>&- & echo "{\"child-pid\": $!}" >&4; kill -KILL $$`: refusal.Uncertain,
	} {
		expect.WriteProgram(t, dir+"/bwrap", "#!/bin/sh\n[ $1 = --help ] && exit 1\n"+script)
		_, err := sandbox.Run(t.Context(), spec)
		expect.Refused(t, err, want)
		expect.Refused(t, sandbox.Probe(t.Context(), spec), refusal.SandboxUnavailable)
	}
}
