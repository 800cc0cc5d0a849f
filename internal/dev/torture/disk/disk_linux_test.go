package disk_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
)

const scriptVariable = "DISK_TEST_SCRIPT"

// TestMain doubles as the program under test, which follows a script and
// prints the steps that fail.
func TestMain(m *testing.M) {
	script := os.Getenv(scriptVariable)
	if script == "" {
		os.Exit(m.Run())
	}
	for step := range strings.SplitSeq(script, "; ") {
		if err := perform(strings.Fields(step)); err != nil {
			fmt.Printf("%s: %v\n", step, err)
		}
	}
	syscall.Exit(0)
}

func perform(words []string) error {
	switch words[0] {
	case "mkdir":
		return syscall.Mkdir(words[1], 0o700)
	case "rename":
		return syscall.Rename(words[1], words[2])
	case "remove":
		return syscall.Unlink(words[1])
	case "shell":
		return exec.Command("sh", "-c", strings.Join(words[1:], " ")).Run()
	case "sync":
		fd, err := syscall.Open(words[1], syscall.O_RDONLY, 0)
		if err != nil {
			return err
		}
		return syscall.Fsync(fd)
	}
	fd, err := syscall.Open(words[1], syscall.O_WRONLY|syscall.O_CREAT|syscall.O_APPEND, 0o600)
	for rest := []byte(words[2]); len(rest) > 0 && err == nil; {
		var n int
		n, err = syscall.Write(fd, rest)
		rest = rest[max(n, 0):]
	}
	return err
}

type rig struct {
	*disk.Disk
	t    *testing.T
	root string
}

// newRig has the directories a and b, and the file a/f, which holds "old".
func newRig(t *testing.T) rig {
	t.Helper()
	parent, err := filepath.EvalSymlinks(t.TempDir())
	expect.OK(t, err)
	r := rig{t: t, root: filepath.Join(parent, "disk")}
	dir := fs.ModeDir | 0o700
	if r.Disk, err = disk.New(r.root, disk.Image{"a": {Mode: dir}, "b": {Mode: dir}, "a/f": {Mode: 0o600, Data: []byte("old")}}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func (r rig) run(script string, fault disk.Fault) (output string, trace disk.Trace) {
	r.t.Helper()
	self := expect.Must(os.Executable())
	cmd := exec.Command(self)
	cmd.Dir, cmd.Env = r.root, append(os.Environ(), scriptVariable+"="+script)
	program, err := r.Start(cmd, &fault)
	expect.OK(r.t, err)
	_, output = program.Wait()
	return output, program.Trace()
}

// files lists the real files as path=contents.
func (r rig) files() string {
	r.t.Helper()
	var found []string
	tree := os.DirFS(r.root)
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(tree, name)
		found = append(found, name+"="+string(data))
		return err
	})
	expect.OK(r.t, err)
	return strings.Join(found, " ")
}

func TestPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	for _, c := range []struct {
		name, script string
		loss         disk.Loss
		want         string
	}{
		{"both syncs", "write b/g new; sync b/g; sync b", disk.LoseAll, "a/f=old b/g=new"},
		{"the file's sync forgotten", "write b/g new; sync b", disk.LoseAll, "a/f=old b/g="},
		{"the directory's sync forgotten", "write b/g new; sync b/g", disk.LoseAll, "a/f=old"},
		{"the parent's sync forgotten", "mkdir c; write c/g new; sync c/g; sync c", disk.LoseAll, "a/f=old"},
		{"written after the sync", "write a/f 1; sync a/f; write a/f 2", disk.LoseAll, "a/f=old1"},
		{"replaced", "write a/t new; sync a/t; rename a/t a/f; sync a", disk.LoseAll, "a/f=new"},
		{"replaced without the last sync", "write a/t new; sync a/t; rename a/t a/f", disk.LoseAll, "a/f=old"},
		{"replaced without the first sync", "write a/t new; rename a/t a/f", disk.LoseContents, "a/f="},
		{"removed", "remove a/f; sync a", disk.LoseAll, ""},
		{"removed without a sync", "remove a/f; sync b", disk.LoseAll, "a/f=old"},
		{"a new file inherits nothing", "remove a/f; write a/f new; sync a", disk.LoseAll, "a/f="},
		{"moved without a sync", "rename a/f b/g", disk.LoseAll, "a/f=old"},
		{"moved and the source synced", "rename a/f b/g; sync a", disk.LoseAll, "b/g=old"},
		{"moved and the target synced", "rename a/f b/g; sync b", disk.LoseAll, "b/g=old"},
		{"moved, removed and the target synced", "rename a/f b/g; remove b/g; sync b", disk.LoseAll, "a/f=old"},
		{"moved into an unsynced directory", "mkdir c; rename a/f c/g; sync a; sync c", disk.LoseAll, ""},
		{"a directory moved", "rename a b/c; sync b", disk.LoseAll, "b/c/f=old"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			if output, _ := r.run(c.script, disk.Fault{}); output != "" {
				t.Fatal(output)
			}
			expect.OK(t, r.CutPower(c.loss))
			if got := r.files(); got != c.want {
				t.Errorf("%s left %q, want %q", c.script, got, c.want)
			}
		})
	}
}

func TestFaults(t *testing.T) {
	const script = "write b/g 1234; remove a/f; write b/g 56"
	const full = ": no space left on device\n"
	for _, c := range []struct {
		fault        disk.Fault
		output, left string
	}{
		{disk.Fault{Step: 6, Errno: syscall.EIO}, "", "b/g=123456"},
		{disk.Fault{Step: 3, Errno: syscall.EIO}, "remove a/f: input/output error\n", "a/f=old b/g=123456"},
		{disk.Fault{Step: 3, Errno: syscall.EIO, Lasting: true}, "remove a/f: input/output error\nwrite b/g 56: input/output error\n", "a/f=old b/g=1234"},
		{disk.Fault{Step: 2, Errno: syscall.ENOSPC, Lasting: true}, "write b/g 1234" + full + "write b/g 56" + full, "b/g="},
		{disk.Fault{Step: 1, Short: true}, "", "b/g=123456"},
		{disk.Fault{Step: 1, Short: true, Errno: syscall.ENOSPC}, "write b/g 1234" + full, "b/g=1256"},
		{disk.Fault{Step: 3, Halt: true}, "", "a/f=old b/g=1234"},
	} {
		t.Run(c.fault.String(), func(t *testing.T) {
			r := newRig(t)
			output, trace := r.run(script, c.fault)
			if diff := cmp.Diff([]string{c.output, c.left}, []string{output, r.files()}); diff != "" {
				t.Error(diff)
			}
			if struck := trace.Struck != nil; struck != (c.fault.Step <= 5) {
				t.Errorf("struck %v among %v", trace.Struck, trace.Ops)
			}
		})
	}
}

func TestFailedSyncSavesNothing(t *testing.T) {
	r := newRig(t)
	r.run("write a/f 1; sync a/f", disk.Fault{Step: 4, Errno: syscall.EIO})
	expect.OK(t, r.CutPower(disk.LoseAll))
	if got := r.files(); got != "a/f=old" {
		t.Errorf("left %q", got)
	}
}

func TestKillLeavesWritesUnsynced(t *testing.T) {
	r := newRig(t)
	r.run("write a/f 1", disk.Fault{})
	r.Kill()
	afterKill := r.files()
	expect.OK(t, r.CutPower(disk.LoseAll))
	if afterCut := r.files(); afterKill != "a/f=old1" || afterCut != "a/f=old" {
		t.Errorf("the kill left %q and the cut %q", afterKill, afterCut)
	}
}

func TestDescendantsAreWatchedAndNeverFailed(t *testing.T) {
	r := newRig(t)
	var durable string
	r.OnChildCreate = func(path string) {
		if image, err := r.Survivors(disk.LoseAll); err == nil && path == filepath.Join(r.root, "b/g") {
			durable = string(image["a/f"].Data)
		}
	}
	output, _ := r.run("write a/f 1; sync a/f; write a/f 2; shell printf new >b/g", disk.Fault{Step: 6, Errno: syscall.EIO, Lasting: true})
	if got := r.files(); got != "a/f=old1 b/g=new" || durable != "old1" {
		t.Errorf("left %q with %q durable; output: %s", got, durable, output)
	}
}
