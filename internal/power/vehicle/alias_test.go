package vehicle_test

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// byAlias rewords a request for Red so that the authority must find the vehicle.
func byAlias(request vehicle.Request, alias, vin string) vehicle.Request {
	request.Path = strings.Replace(request.Path, red, cmp.Or(vin, operation.UnknownVIN), 1)
	request.Query = map[string]string{"alias": alias}
	if request.Confirmation != nil {
		request.Confirmation = new(alias + strings.TrimPrefix(*request.Confirmation, "Red"))
	}
	return request
}

func TestTheAuthorityFindsAVehicleByItsAlias(t *testing.T) {
	const sleepy = simulator.AsleepVIN
	noDefault := strings.Replace(explicit, `"default_vehicle":"Red"`, `"default_vehicle":null`, 1)
	for name, c := range map[string]struct {
		policy           string
		cars             int
		alias, vin, want string
	}{
		"the default":           {explicit, 4, "", "", red},
		"as typed":              {explicit, 4, " sLEEPY ", "", sleepy},
		"a VIN":                 {explicit, 4, "", sleepy, sleepy},
		"two cars at once":      {explicit, 4, "Red", sleepy, ""},
		"not listed":            {explicit, 4, "Blue", "", ""},
		"a blank alias":         {explicit, 4, " ", "", ""},
		"no default":            {noDefault, 4, "", "", ""},
		"the only one left":     {noDefault, 1, "", "", ""},
		"the only one":          {nonArchived, 1, "", "", red},
		"not the only one":      {nonArchived, 1, "Blue", "", ""},
		"several":               {nonArchived, 4, "", "", ""},
		"a display name":        {nonArchived, 4, "blue", "", simulator.SharedVIN},
		"an archived car":       {nonArchived, 4, "Old", "", ""},
		"an archived car's VIN": {nonArchived, 4, "", simulator.ArchivedVIN, ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.policy)
			r.sim.SetCars(c.cars)
			read, unlock := byAlias(get("read", "/"+red+"/state"), c.alias, c.vin), byAlias(control("control", "unlock"), c.alias, c.vin)
			if c.want == "" {
				r.refused(read, refusal.UnknownVehicle)
				r.refused(unlock, refusal.UnknownVehicle)
				expect.Equal(t, r.sim.Posts()+len(r.journalFiles()), 0)
				return
			}
			expect.Says(t, r.succeeds(read).Data, `"vin":"`+c.want)
			first := r.succeeds(unlock)
			expect.Says(t, first.Data, `{"result":true,"vin":"`+c.want+`","alias":"`+r.sim.Car(c.want).Name+`"}`)
			expect.Equal(t, r.sim.Requests()[2].Path, "/"+c.want+"/command/unlock")
			for _, event := range r.events() {
				expect.Equal(t, event.Subject, c.want)
			}

			r.restart()
			first.Data = []byte(`{"result":true,"vin":"` + c.want + `"}`)
			expect.Equal(t, r.succeeds(unlock), first)
			unlock.Query = map[string]string{"alias": "Other"}
			r.refused(unlock, refusal.BindingMismatch)
			expect.Equal(t, len(r.sim.Requests()), 3)
		})
	}
}

func TestAnAliasGetsRoundNoCheck(t *testing.T) {
	for _, policy := range []string{explicit, nonArchived} {
		t.Run("", func(t *testing.T) {
			r := newRig(t, policy)
			unlock := func() vehicle.Request { return byAlias(control("control", "unlock"), "red", "") }
			r.refused(byAlias(control("read", "unlock"), "Red", ""), refusal.Denied)
			r.refused(byAlias(get("control", "/"+red+"/location"), "Red", ""), refusal.Denied)
			unconfirmed := unlock()
			unconfirmed.Confirmation = new("red:lock")
			r.refused(unconfirmed, refusal.Confirmation)
			withoutAlias := unlock()
			withoutAlias.Query = nil
			r.refused(withoutAlias, refusal.Denied)
			stale := byAlias(control("control", "lock"), "Red", "")
			stale.WrittenAt = time.Now().Add(-time.Minute)
			r.refused(stale, refusal.Expired)

			r.addRule(approval.Rule{Verdict: approval.Ask, VIN: red, Alias: "Red"})
			r.refused(impatient(unlock()), refusal.ApprovalPending)
			expect.Says(t, r.core.Desk.Pending()[0].Text(), "Red ("+red)
			r.addRule(approval.Rule{Verdict: approval.Deny, VIN: red, Alias: "Red"})
			r.refused(unlock(), refusal.Denied)

			r.sim.Edit(red, func(c *simulator.Car) { c.Active = false })
			code := map[string]refusal.Code{explicit: refusal.Denied, nonArchived: refusal.UnknownVehicle}[policy]
			r.refused(byAlias(control("control", "flash"), "Red", ""), code)
			r.refused(byAlias(get("owner", "/"+red+"/state"), "Red", ""), code)
			expect.Equal(t, r.sim.Posts(), 0)
		})
	}
}

func TestAVehicleFoundByAliasIsAdmittedAnewAfterAWait(t *testing.T) {
	beforeTheOwner := func(r *rig, request vehicle.Request, change func()) error {
		r.addRule(approval.Rule{Verdict: approval.Ask})
		result := r.queue(request)
		change()
		r.say(approval.Once)
		return expect.ErrorOf(result())
	}
	for where, wait := range map[string]wait{"queue": inTheQueue, "question": beforeTheOwner} {
		t.Run(where, func(t *testing.T) {
			r := newRig(t, nonArchived)
			swapNames := func() {
				r.sim.Edit(red, func(c *simulator.Car) { c.Name = "Blue" })
				r.sim.Edit(simulator.SharedVIN, func(c *simulator.Car) { c.Name = "Red" })
			}
			expect.Refused(t, wait(r, byAlias(control("owner", "unlock"), "Red", ""), swapNames), refusal.Confirmation)
			expect.Equal(t, r.sim.Effects("unlock"), 0)
		})
	}
}
