package scenario_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestOneCommandTellsTheOwnerWhyEachRequestWasDenied(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.start()
	expect.OK(t, h.control(ipc.NewID(), "flash"))
	h.Run("rules", "add", "deny", "--control", "unlock")
	byRule := h.control(ipc.NewID(), "unlock")
	h.Run("policy", "revoke", family)
	byRole := h.control(ipc.NewID(), "lock")
	expect.Equal(t, byRule.Error(), byRole.Error())
	expect.Says(t, byRole, "authority log --refused")

	shown := strings.Join(strings.Fields(h.Run("log", "--refused")), " ")
	expect.Says(t, shown, "rule 1 says: deny", "role is none, and this needs control")
	expect.Equal(t, strings.Contains(shown, "flash"), false)
}
