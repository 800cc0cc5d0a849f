package vehicle

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

func (a *access) setVehicle(vin string) { a.vin, a.call.Event.Subject = vin, vin }

// choose finds the vehicle of a request that names it by alias, and makes the
// request one for that VIN. With no name it is the default vehicle, or the only one.
func (a *access) choose(asked *operation.Call, among []policy.Vehicle) (policy.Vehicle, error) {
	alias, hasVIN := policy.NormalAlias(*asked.Alias), asked.VIN != operation.UnknownVIN
	if *asked.Alias == "" && !hasVIN {
		if a.policy.DefaultVehicle != nil {
			alias = *a.policy.DefaultVehicle
		} else if len(among) == 1 { // check: no-guess-among-vehicles
			alias = among[0].Alias
		}
	}
	key := policy.AliasKey(alias)
	i := slices.IndexFunc(among, func(v policy.Vehicle) bool {
		if hasVIN {
			return v.VIN == asked.VIN && (*asked.Alias == "" || policy.AliasKey(v.Alias) == key)
		}
		return policy.AliasKey(v.Alias) == key
	})
	if i < 0 {
		return policy.Vehicle{}, refusal.UnknownVehicle.Errorf("the request names none of the %d vehicles", len(among))
	}
	asked.VIN = among[i].VIN
	a.setVehicle(asked.VIN)
	return among[i], nil
}

// findVehicle gives a control that came with an alias its vehicle. From then on
// it is a control for that VIN under its present alias, so a rename stops it.
func (c *control) findVehicle(ctx context.Context) error {
	among := c.policy.Vehicles
	if c.policy.NonArchived {
		leave, err := c.limit.Enter(gate.Bound{Scope: "lookups of " + c.call.Folder, Max: maxControlsPerGroup})
		if err != nil {
			return err
		}
		defer leave()
		list, err := c.fetchList(ctx)
		if err != nil {
			return err
		}
		if err := c.call.Check(); err != nil {
			return err
		}
		c.list, among = list, list.Admit(c.policy).Vehicles
	}
	vehicle, err := c.choose(c.asked, among)
	if err != nil {
		return err
	}
	c.confirmation = c.asked.Op.Confirmation(vehicle.Alias)
	c.setMaxAge()
	return c.call.Check()
}

// withVehicle adds to a control's reply which vehicle was found. A repeat gets
// the VIN from the history, and no alias.
func (c *control) withVehicle(reply Reply) (Reply, error) {
	var data operation.ControlAnswer
	if err := json.Unmarshal(reply.Data, &data); err != nil {
		return Reply{}, refusal.Uncertain.Wrap(err)
	}
	data.VIN, data.Alias = c.vin, c.alias
	if c.vin == "" {
		// The receipt stands even if the history cannot be read.
		if commands, _ := c.history.find("WHERE id = ?", c.key.ID); len(commands) == 1 {
			data.VIN = commands[0].VIN
		}
	}
	encoded, err := json.Marshal(data)
	reply.Data = encoded
	return reply, refusal.Uncertain.Wrap(err)
}
