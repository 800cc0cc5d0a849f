package bridge_test

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

// A kernel without inotify stands in for macOS.
func TestPollingIsNoFaultWhereThereAreNoFileEvents(t *testing.T) {
	t.Parallel()
	h := newHost(t, "a")
	p, _ := h.faultyBridge(fault{call: unix.SYS_INOTIFY_INIT1, errno: unix.ENOSYS})
	h.served("a")
	testbed.Eventually(t, "doctor passes the bridge", func() bool {
		return strings.Contains(h.Try("doctor").Stdout, "attached; confinement")
	})
	expect.Equal(t, strings.Contains(p.Output(), "degraded"), false)
}
