package scenario_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

func TestOneCommandTellsTheOwnerWhyEachRequestWasDenied(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	expect.OK(t, r.control(ipc.NewID(), "flash"))
	r.Run("rules", "add", "deny", "--control", "unlock")
	byRule := r.control(ipc.NewID(), "unlock")
	r.Run("policy", "revoke", family)
	byRole := r.control(ipc.NewID(), "lock")
	expect.Equal(t, byRule.Error(), byRole.Error())
	expect.Says(t, byRole, "authority log --refused")

	shown := strings.Join(strings.Fields(r.Run("log", "--refused")), " ")
	expect.Says(t, shown, "rule 1 says: deny", "role is none, and this needs control")
	expect.Equal(t, strings.Contains(shown, "flash"), false)
}
