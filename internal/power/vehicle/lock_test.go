package vehicle_test

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTheOwnerHearsOfALockThatExpiredBehindAnUnlock(t *testing.T) {
	r := newRig(t, explicit)
	held, release := coretest.Hold(r.t, r.sim, "/unlock")
	unlock := r.start(control("owner", "unlock"))
	<-held
	for _, action := range []string{"flash", "lock"} {
		request := control("control", action)
		request.WrittenAt = time.Now().Add(-131 * time.Second)
		r.refused(request, refusal.Expired)
		r.refused(request, refusal.Expired) // a second delivery makes no second notice
	}
	release()
	_, err := unlock()
	expect.OK(t, err)

	notices, err := r.core.Notices.All()
	expect.OK(t, err)
	expect.Equal(t, len(notices), 1)
	expect.Says(t, notices[0].Text, "Not locked", "Red", "Asked by control")
}
