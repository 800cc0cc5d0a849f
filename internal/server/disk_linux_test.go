package server_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestAFullDiskIsNamed(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	expect.OK(t, os.MkdirAll(h.DataDir, 0o700))
	small := exec.Command("bwrap", "--dev-bind", "/", "/", "--perms", "0700", "--size", "4194304", "--tmpfs", h.DataDir,
		"sh", "-c", "authority init && authority doctor")
	small.Env = h.Environ()
	result := testbed.Finish(t, small)
	expect.Says(t, result.Stdout+result.Stderr, "FAIL  disk", "all but full", "Free some space")
}
