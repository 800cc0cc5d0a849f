// Package testbed runs the real programs for tests and benchmarks.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// BinVariable names a directory of programs that are already built. Without
// it, each test binary builds them for itself.
const BinVariable = "AUTHORITY_TEST_BIN"

var built string

var binDir = sync.OnceValues(func() (dir string, err error) {
	if dir = os.Getenv(BinVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if built, err = os.MkdirTemp("", "habin"); err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-trimpath", "-o", built, "github.com/host-authority/host-authority/cmd/...")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the programs: %w\n%s", err, output)
	}
	return built, nil
})

// Main is the TestMain of a package that uses Binary. It removes what was built.
func Main(m *testing.M) {
	m.Run()
	_ = os.RemoveAll(built)
}

// Binary is the path of "authority" or "ipc-bridge".
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir, err := binDir()
	expect.OK(t, err)
	return filepath.Join(dir, name)
}
