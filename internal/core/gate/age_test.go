package gate_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// beforeSuspend is what time.Now returned just before the machine slept that
// long: the wall clock has moved on since, and the monotonic clock has not.
// No API makes such a time, so its monotonic reading is set in place.
func beforeSuspend(slept time.Duration) time.Time {
	then := time.Now().Add(-slept)
	monotonic := reflect.ValueOf(&then).Elem().FieldByName("ext")
	*(*int64)(monotonic.Addr().UnsafePointer()) += int64(slept)
	return then
}

func TestTheTimeThatTheMachineSleptCountsTowardsARequestsAge(t *testing.T) {
	r := newRig(t)
	arrived := beforeSuspend(24 * time.Hour)
	if time.Since(arrived) > time.Hour {
		t.Fatal("the monotonic clock counts the sleep, so this test shows nothing")
	}
	effect := &counter{}
	_, err := gate.Do(t.Context(), r.begin(arrived), effect)
	expect.Refused(t, err, refusal.Expired)
	expect.Equal(t, effect.claimed, false)
}
