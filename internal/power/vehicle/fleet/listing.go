package fleet

import "github.com/host-authority/host-authority/internal/power/vehicle/policy"

// Listing is one vehicle of the account, as the owner is shown it.
type Listing struct {
	VIN  string `json:"vin"`
	Name string `json:"name"`
	// Access is Tessie's word: OWNER, or DRIVER for a car that is shared with the account.
	Access   string `json:"access"`
	Archived bool   `json:"archived"`
	// Alias is empty unless the policy admits the vehicle.
	Alias string `json:"alias"`
}

// Listings returns every vehicle of the account, admitted or not.
func (l *List) Listings(p *policy.Policy) (all []Listing) {
	aliases := map[string]string{}
	for _, v := range l.Admit(p).Vehicles {
		aliases[v.VIN] = v.Alias
	}
	for _, r := range l.rows {
		all = append(all, Listing{
			VIN: r.VIN, Name: r.LastState.Name, Access: r.access(), Archived: !*r.Active, Alias: aliases[r.VIN],
		})
	}
	return all
}
