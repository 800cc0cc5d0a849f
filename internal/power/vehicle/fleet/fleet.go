package fleet

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// maxNameBytes is the longest display name that becomes an alias.
const maxNameBytes = 256

// Fleet is the vehicles that one policy admits from one list.
type Fleet struct {
	// Vehicles are in the list's order.
	Vehicles []policy.Vehicle
	rows     []*row // one for each of Vehicles
}

// Admit applies a policy to the list.
func (l *List) Admit(p *policy.Policy) *Fleet {
	fleet := &Fleet{}
	if p.NonArchived {
		fleet.admitActive(l.rows)
	} else {
		fleet.admitListed(l.rows, p.Vehicles)
	}
	return fleet
}

func (f *Fleet) add(v policy.Vehicle, r *row) {
	f.Vehicles = append(f.Vehicles, v)
	f.rows = append(f.rows, r)
}

func (f *Fleet) admitListed(rows []*row, vehicles []policy.Vehicle) {
	listed := make(map[string]policy.Vehicle, len(vehicles))
	for _, v := range vehicles {
		listed[v.VIN] = v
	}
	for _, r := range rows {
		// check: owned-unless-shared
		if v, ok := listed[r.VIN]; ok && (v.Shared || r.access() == "OWNER" && *r.Active) {
			f.add(v, r)
		}
	}
}

func (f *Fleet) admitActive(rows []*row) {
	var named Fleet
	for _, r := range rows {
		if *r.Active && (r.access() == "OWNER" || r.access() == "DRIVER") { // check: archived-vehicles-left-out
			alias := policy.NormalAlias(r.LastState.Name)
			if alias == "" || len(alias) > maxNameBytes {
				alias = "Vehicle " + r.VIN
			}
			named.add(policy.Vehicle{VIN: r.VIN, Alias: alias, Shared: r.access() == "DRIVER"}, r)
		}
	}
	for i, shared := range sharesAlias(named.Vehicles) {
		if shared {
			named.Vehicles[i].Alias += " (" + named.Vehicles[i].VIN + ")"
		}
	}
	// A display name can imitate another car's alias, VIN and all. A confirmation
	// could then mean either car, so neither is admitted.
	for i, shared := range sharesAlias(named.Vehicles) {
		if !shared {
			f.add(named.Vehicles[i], named.rows[i])
		}
	}
}

// sharesAlias reports, for each vehicle, whether another has an equal alias.
func sharesAlias(vehicles []policy.Vehicle) []bool {
	shares := make([]bool, len(vehicles))
	seenAt := map[string]int{}
	for i, v := range vehicles {
		key := policy.AliasKey(v.Alias)
		if earlier, ok := seenAt[key]; ok {
			shares[earlier], shares[i] = true, true
		}
		seenAt[key] = i
	}
	return shares
}

// Find returns the admitted vehicle with that VIN, or refuses.
func (f *Fleet) Find(vin string) (policy.Vehicle, error) {
	i := slices.IndexFunc(f.Vehicles, func(v policy.Vehicle) bool { return v.VIN == vin })
	if i < 0 {
		return policy.Vehicle{}, refusal.Denied.Errorf("the vehicle is not admitted: " +
			"the policy does not list it, or Tessie has it archived, not owned, ambiguous or not at all")
	}
	return f.Vehicles[i], nil
}

// Project is the answer to /vehicles as role may see it: the admitted rows
// alone, each with its access also at the top, where clients look first.
func (f *Fleet) Project(role operation.Role) (out []byte, err error) {
	out = append(out, `{"results":[`...)
	for i, r := range f.rows {
		if i > 0 {
			out = append(out, ',')
		}
		if out, err = operation.Vehicles.Project(out, r.raw, role); err != nil {
			return nil, err
		}
		if r.access() != "" && (role != operation.Owner || !r.Access.Present) {
			out = append(out[:len(out)-len("}")], `,"access_type":`...)
			if out, err = jsontext.AppendQuote(out, r.access()); err != nil {
				return nil, err
			}
			out = append(out, '}')
		}
	}
	return append(out, "]}"...), nil
}
