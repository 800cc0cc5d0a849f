package vehicle_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestOnlyEightReadsOfAPeriodAreHeldAndOtherReadsPassThem(t *testing.T) {
	r := newRig(t, explicit)
	held, release := coretest.Hold(r.t, r.sim, "/drives")
	drives := "/" + red + "/drives"
	for range 8 {
		r.start(get("owner", drives))
		<-held
	}
	queue := func(folder string) func() (vehicle.Reply, error) {
		request, queued := get(folder, drives), make(chan struct{})
		request.OnWait = func(gate.Wait) { close(queued) }
		result := r.start(request)
		select {
		case <-queued:
		case <-held:
			t.Fatal("a ninth read reached Tessie")
		}
		return result
	}
	kept, revoked := queue("control"), queue("read")
	r.succeeds(get("control", "/"+red+"/battery"))
	expect.Equal(t, len(held), 0)

	r.install(strings.Replace(explicit, "read@", "another@", 1))
	release()
	_, err := kept()
	expect.OK(t, err)
	_, err = revoked()
	expect.Refused(t, err, refusal.Denied)
	expect.Equal(t, len(held), 1)
	r.awaitDepth(0)
}
