package brief_test

import (
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/workflow/brief"
)

// rig starts at 19:00, with Red unplugged at home at 64%.
type rig struct {
	*workflowtest.Rig
	t *testing.T
}

func newRig(t *testing.T) rig {
	t.Parallel()
	r := rig{workflowtest.New(t), t}
	r.Google.AddPlace(mill, 100)
	r.Garage.DriveTo(red, 0)
	return r
}

// newMorning is a rig at 07:00, with a trip at 09:00 for which Red needs 90%.
func newMorning(t *testing.T) rig {
	r := newRig(t)
	r.Until(7)
	r.Google.Put(
		simulator.DriveBlock("out", "meeting_outbound", "mtg", simulator.HomeAddress, mill, r.Today(9), r.Today(11)),
		simulator.DriveBlock("back", "meeting_return", "mtg", mill, simulator.HomeAddress, r.Today(12), r.Today(14)))
	return r
}

func (r rig) ask(folder string) (*ipc.Summary, error) {
	return brief.Summarize(r.t.Context(), r.Host, gate.Request{Folder: folder})
}

func (r rig) summary() *ipc.Summary {
	r.t.Helper()
	summary, err := r.ask(workflowtest.Main)
	expect.OK(r.t, err)
	return summary
}

// verdicts has what became of each of the first car's checks.
func (r rig) verdicts() map[ipc.Check]string {
	r.t.Helper()
	row := r.summary().Vehicles[0]
	verdicts := map[ipc.Check]string{
		ipc.OvernightUnplugged: fine, ipc.InsufficientCharge: fine, ipc.TireWarning: fine, ipc.OpenVehicleAlert: fine,
	}
	for _, found := range row.Alerts {
		verdicts[found.Kind] = alert
	}
	for _, check := range row.UnknownChecks {
		expect.Equal(r.t, verdicts[check], fine)
		verdicts[check] = unknown
	}
	return verdicts
}

func (r rig) edit(edit func(*car, *life)) { r.Garage.Edit(red, edit) }

func (r rig) answer(suffix string, status int, body string) {
	r.Tessie.InterceptPath(suffix, simulator.Always(&simulator.Fault{Status: status, Body: body}))
}

func (r rig) storeZone(name string) {
	expect.OK(r.t, r.Core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting("home_timezone", name) }))
}

// stale makes Red's state that old.
func (r rig) stale(age time.Duration, asleep bool) {
	at := r.Now().Add(-age)
	r.edit(func(c *car, l *life) { c.Updated, c.Asleep, l.Offline = at, asleep, true })
}
