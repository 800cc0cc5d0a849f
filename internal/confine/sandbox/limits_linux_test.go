package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func init() {
	if slices.Contains(os.Args, "orphan") {
		runtime.LockOSThread() // so that use runs on the first thread
	}
}

// use is a harness that reserves or fills that many MiB. An orphan fills them after its first thread has ended.
func use(how string, mib int) {
	if how == "orphan" {
		time.AfterFunc(50*time.Millisecond, func() { use("fill", mib) })
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	}
	flags := map[string]int{"reserve": unix.MAP_PRIVATE | unix.MAP_NORESERVE, "fill": unix.MAP_PRIVATE, "share": unix.MAP_SHARED}
	memory := expect.Must(unix.Mmap(-1, 0, mib<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|flags[how]))
	if how == "reserve" {
		time.Sleep(100 * time.Millisecond)
		return
	}
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	time.Sleep(time.Minute)
}

func wantStopped(t *testing.T, spec sandbox.Spec, why string) {
	t.Helper()
	spec.Timeout = 30 * time.Second
	got := run(t, spec)
	if got.RC != 137 || got.TimedOut || !strings.Contains(got.Stderr, "sandbox: the run was stopped: ") || !strings.Contains(got.Stderr, why) {
		t.Fatalf("got %+v, want it stopped for %q", got, why)
	}
}

func TestMemoryIsBoundedForTheWholeRun(t *testing.T) {
	t.Parallel()
	self := expect.Must(os.Executable())
	limited := func(script string) sandbox.Spec {
		spec := newSpec(t, shell(script, self))
		spec.ReadPaths, spec.MemoryMiB = []string{self}, 24
		return spec
	}
	for _, script := range []string{
		`$1 use fill 25`, `$1 use share 25`, `$1 use orphan 25`, `for i in 1 2 3; do $1 use fill 9 & done; wait`,
		`head -c 16000000 /dev/zero >/tmp/file; $1 use fill 10`,
		`head -c 22000000 /dev/zero >/tmp/file; cd /tmp; seq 4000 | xargs touch; sleep 60`,
	} {
		wantStopped(t, limited(script), "24 MiB of memory")
	}
	wantOutput(t, limited(`$1 use reserve 1500 && echo done`), "done\n")
	// Twelve processes share the pages of one long string.
	wantOutput(t, limited(`x=$(head -c 2500000 /dev/zero | tr '\0' x)
		for i in $(seq 12); do (sleep 0.2; :) & done; wait; echo done`), "done\n")
}

func TestAHarnessIsTheFirstToBeKilledForMemory(t *testing.T) {
	t.Parallel()
	own := string(expect.Must(os.ReadFile("/proc/self/oom_score_adj")))
	wantOutput(t, newSpec(t, shell("echo 0 >/proc/self/oom_score_adj; cat /proc/self/oom_score_adj")), "1000\n")
	expect.Equal(t, string(expect.Must(os.ReadFile("/proc/self/oom_score_adj"))), own)
}

const forkLoop = `i=0; while [ $i -lt 500 ]; do sleep 60 & i=$((i+1)); echo $i; done; wait`

func TestProcessesAreBounded(t *testing.T) {
	t.Parallel()
	spec := newSpec(t, shell(forkLoop))
	spec.Processes = 12
	if os.Getuid() == 0 {
		wantStopped(t, spec, "12 processes")
	} else if got := run(t, spec); got.RC == 0 || strings.Contains(got.Stdout, "\n11\n") {
		t.Errorf("got %+v", got)
	}
}

// The authority here is an ordinary user's, with a cap of 100 tasks, of which a run gets a fifth.
func TestARunLeavesTasksToTheAuthority(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		t.Skip("only root can become a user who has no other tasks")
	}
	dir := filepath.Dir(socketPath(t))
	self := expect.WriteProgram(t, dir+"/test", string(expect.Must(os.ReadFile(expect.Must(os.Executable())))))
	const user = 54321
	expect.OK(t, os.Chown(dir, user, user), os.Chown(self, user, user))
	cmd := exec.Command("prlimit", "--nproc=100", self, "run", dir, forkLoop, "/usr", "")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.HasSuffix(string(output), "\n17\n18\n") { // after the sandbox's first process and the shell
		t.Errorf("got %v: %s", err, output)
	}
}

func TestRoomUnderACgroup(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	for dir, tasks := range map[string][2]string{
		"user": {"300", "250"}, "user/service": {"100", "20"}, "user/service/leaf": {"max", "3"}, "pids/old": {"40", "10"},
	} {
		expect.WriteFile(t, filepath.Join(root, dir, "pids.max"), tasks[0]+"\n")
		expect.WriteFile(t, filepath.Join(root, dir, "pids.current"), tasks[1]+"\n")
	}
	expect.Equal(t, sandbox.CgroupRoom(root, "0::/user/service/leaf\n"), 50)
	expect.Equal(t, sandbox.CgroupRoom(root, "8:pids:/old\n4:memory:/user\n0::/\n"), 30)
}

func withHome(t *testing.T, home, script string) sandbox.Spec {
	spec := newSpec(t, shell(script))
	spec.Home = expect.Must(heldfs.Open(home))
	t.Cleanup(spec.Home.Close)
	return spec
}

func TestAHomeOutlastsItsRunWithinBounds(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	wantOutput(t, withHome(t, home, `echo kept >~/session; ls ~/..; ls /proc/$$/fd`), "sandbox\n0\n1\n2\n")
	wantOutput(t, withHome(t, home, `cat ~/session`), "kept\n")
	for _, script := range []string{
		"truncate -s 65M big", "touch empty; fallocate --keep-size -l 65M empty", "mkdir -p " + strings.Repeat("d/", 40),
	} {
		wantStopped(t, withHome(t, t.TempDir(), fmt.Sprintf("cd; %s; sleep 60", script)), "at most 64 MiB in 10000 files")
	}
}

func TestAHomeHoldsTenThousandFiles(t *testing.T) {
	t.Parallel()
	home := expect.Must(heldfs.Open(t.TempDir()))
	defer home.Close()
	file := expect.WriteFile(t, home.Join("0"), "")
	for i := 1; i < 10_000; i++ { // a link is much quicker to make than a file
		expect.OK(t, os.Link(file, home.Join(fmt.Sprint(i))))
	}
	expect.OK(t, sandbox.CheckHome(home), os.Link(file, home.Join("more")))
	expect.Says(t, sandbox.CheckHome(home), "in 10000 files")
}

func TestZoneAndPath(t *testing.T) {
	t.Parallel()
	app := filepath.Dir(expect.WriteProgram(t, t.TempDir()+"/app", "#!/bin/sh\necho $TZ"))
	spec := newSpec(t, shell("app"))
	spec.ReadPaths, spec.Path, spec.Zone = []string{app}, app, "Asia/Tokyo"
	wantOutput(t, spec, "Asia/Tokyo\n")
}

// The stand-in is the installed bubblewrap, less the options that came after 0.6.3.
func TestAnOlderBubblewrapConfinesAsStrictly(t *testing.T) {
	installed := expect.Must(exec.LookPath("bwrap"))
	older := expect.WriteProgram(t, t.TempDir()+"/bwrap", `#!/bin/sh
		for a; do case $a in
			--) break ;;
			--help) `+installed+` --help | grep -v -e --size -e disable-userns; exit ;;
			--size|--disable-userns) echo "bwrap: Unknown option $a" >&2; exit 1 ;;
		esac; done
		exec `+installed+` "$@"`)
	t.Setenv("PATH", filepath.Dir(older))
	wantOutput(t, newSpec(t, shell(`unshare --user true && echo nested; bwrap --unshare-user --bind / / true && echo cloned
		(echo "$@"); ls /proc/$$/fd`, "--size", "1")), "--size 1\n0\n1\n2\n")
	wantStopped(t, newSpec(t, shell("head -c 70000000 /dev/zero >/dev/shm/file; sleep 60")), "/dev/shm holds at most 64 MiB")
}
