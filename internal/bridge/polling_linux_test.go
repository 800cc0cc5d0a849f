package bridge_test

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

// A kernel without inotify stands in for macOS.
func TestPollingIsNoFaultWhereThereAreNoFileEvents(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a")
	p, _ := r.faultyBridge(fault{call: unix.SYS_INOTIFY_INIT1, errno: unix.ENOSYS})
	r.served("a")
	expect.Eventually(t, "doctor passes the bridge", func() bool {
		return strings.Contains(r.Try("doctor").Stdout, "attached; confinement")
	})
	expect.Equal(t, strings.Contains(p.Output(), "degraded"), false)
}
