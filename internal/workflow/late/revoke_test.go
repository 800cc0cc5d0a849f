package late_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestARepeatedRevocationOfEveryYesSaysThatItIsStillNotStored(t *testing.T) {
	r := newRig(t)
	r.approve(guest)
	store := r.Core.Stores.Authority
	expect.OK(t, store.Remove("events-000000000001.jsonl"), store.Remove("reserve"))
	for _, open := range []int{1, 0} {
		count, err := r.RevokeAll()
		expect.Equal(t, count, open)
		expect.Says(t, err, "perhaps only until the authority stops")
	}
}
