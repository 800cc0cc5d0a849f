package vehicle_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func TestTessieIsNotAskedAboutACarThatIsNotAdmitted(t *testing.T) {
	r := newRig(t, nonArchived)
	r.refused(get("owner", "/"+simulator.ArchivedVIN+"/location"), refusal.Denied)
	sent := r.sim.Requests()
	expect.Equal(t, len(sent), 1)
	expect.Equal(t, sent[0].Path, "/vehicles")
}

func TestAReadIsWithheldIfItsCarIsStillListedButNoLongerAdmitted(t *testing.T) {
	r := newRig(t, nonArchived)
	listedAsOwned := strings.Replace(explicit, simulator.AsleepVIN, simulator.SharedVIN, 1)
	location := get("owner", "/"+simulator.SharedVIN+"/location")
	expect.Refused(t, atTessie("/location")(r, location, func() { r.install(listedAsOwned) }), refusal.Denied)
}
