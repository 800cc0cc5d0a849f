package approval_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestAYesThatCannotBeStoredLetsNothingThrough(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		a := r.ask("a", "")
		a.Always.Group++ // the database refuses a rule for a group that does not exist
		_, err := r.Answer(a.ID, approval.Always, "test")
		expect.Says(t, err, "could not be stored")
		expect.Refused(t, <-a.verdict, refusal.Storage)
	})
}
