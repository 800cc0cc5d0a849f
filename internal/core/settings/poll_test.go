package settings_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestOnlyTheNamedWorkflowsArePolled(t *testing.T) {
	for value, want := range map[string][]bool{"": {false, false}, "late": {false, true}, "late, charging": {true, true}} {
		s, err := resolve(t, "", "--poll", value)
		expect.OK(t, err)
		expect.Equal(t, []bool{s.Poll.Has("charging"), s.Poll.Has("late")}, want)
	}
	_, err := resolve(t, "AUTHORITY_POLL=charge")
	expect.Says(t, err, "AUTHORITY_POLL", "charging,late")
}
