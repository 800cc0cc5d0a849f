package taskproof

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

const insideVariable = "TASKPROOF_TEST_INSIDE"

func TestMain(m *testing.M) {
	if os.Getenv(insideVariable) != "" {
		fmt.Println(NewReader().Discover(before))
		fmt.Println(NewReader().Absent("t9", before))
		return
	}
	m.Run()
}

func TestReadOnlyMountEvidence(t *testing.T) {
	dir := t.TempDir()
	snapshot, inside := filepath.Join(dir, ipc.TaskSnapshot), filepath.Join(ipc.ContainerDir, ipc.TaskSnapshot)
	// A mode without write permission is no evidence.
	expect.OK(t, os.WriteFile(snapshot, []byte(v3(row3)), 0o400))
	self := expect.Must(os.Executable())
	for name, c := range map[string]struct {
		mounts []string
		holds  int
	}{
		"read-only directory":     {[]string{"--ro-bind", dir, ipc.ContainerDir}, 0},
		"writable directory":      {[]string{"--bind", dir, ipc.ContainerDir}, 2},
		"read-only file alone":    {[]string{"--bind", dir, ipc.ContainerDir, "--ro-bind", snapshot, inside}, 2},
		"writable file laid over": {[]string{"--ro-bind", dir, ipc.ContainerDir, "--bind", snapshot, inside}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			system := []string{"--unshare-all", "--ro-bind", "/usr", "/usr", "--ro-bind-try", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64", "--ro-bind", self, "/reader"}
			cmd := exec.Command("bwrap", slices.Concat(system, c.mounts, []string{"/reader"})...)
			cmd.Env = []string{insideVariable + "=1", "NANOCLAW_GROUP_FOLDER=family", "NANOCLAW_IS_MAIN=0", "GORACE=atexit_sleep_ms=0"}
			output, err := cmd.CombinedOutput()
			if got := string(output); err != nil || strings.Count(got, "hold (writable)") != c.holds || c.holds == 0 && !strings.HasSuffix(got, "{true {true false}} <nil>\n<nil>\n") {
				t.Fatalf("%v: %s", err, got)
			}
		})
	}
}
