package mount_test

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"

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

// allowing is an allowlist with one root.
func allowing(root string, writable bool) string {
	return fmt.Sprintf(`{"allowedRoots": [{"path": %q, "allowReadWrite": %v}], "blockedPatterns": [], "nonMainReadOnly": false}`, root, writable)
}
