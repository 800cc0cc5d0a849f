package vehicle_test

import (
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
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

func TestAWorkflowsCarIsAdmittedBeforeAndAfterARead(t *testing.T) {
	r := newRig(t, explicit)
	w, cars := r.workflow()
	r.sim.Intercept(func(simulator.Request) *simulator.Fault {
		r.install(strings.Replace(explicit, red, simulator.SharedVIN, 1))
		return nil
	})
	before := len(r.sim.Requests())
	for range 2 { // the first read is withheld, and the second is not sent
		expect.Refused(t, expect.ErrorOf(w.Read(t.Context(), cars[0], "location", nil)), refusal.Denied)
		expect.Equal(t, len(r.sim.Requests()), before+1)
	}
}

func TestAControlThatOnlyTheJournalKnowsMayHaveBeenSent(t *testing.T) {
	r := newRig(t, explicit)
	w, cars := r.workflow()
	order := raiseLimit()
	expect.Equal(t, w.Control(t.Context(), cars[0], order).Outcome, vehicle.Confirmed)
	expect.Equal(t, w.Recall(order.ID).Outcome, vehicle.Accepted)
	expect.OK(t, r.core.DB.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("DELETE FROM controls")
		return err
	}))
	expect.Equal(t, w.Recall(order.ID).Outcome, vehicle.Unknown)
}
