package mount_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// TestMain lets the test program also play an agent that dials the sockets it is given.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "dial" {
		testbed.Main(m)
		return
	}
	for _, socket := range os.Args[2:] {
		_, err := net.Dial("unix", socket)
		fmt.Println(err == nil)
	}
	syscall.Exit(0) // os.Exit dawdles under the race detector
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func mkdir(t testing.TB, path string) string {
	t.Helper()
	expect.OK(t, os.MkdirAll(path, 0o700))
	return path
}

func write(t testing.TB, path, content string) string {
	t.Helper()
	mkdir(t, filepath.Dir(path))
	expect.OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func link(t testing.TB, path, target string) string {
	t.Helper()
	mkdir(t, filepath.Dir(path))
	expect.OK(t, os.Symlink(target, path))
	return path
}

// allowing is an allowlist with one root.
func allowing(root string, writable bool) string {
	return fmt.Sprintf(`{"allowedRoots": [{"path": %q, "allowReadWrite": %v}], "blockedPatterns": [], "nonMainReadOnly": false}`, root, writable)
}
