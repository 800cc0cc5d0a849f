package ipc

import "github.com/host-authority/host-authority/internal/wire/operation"

// AbilitiesFile is the entry of a group's directory that holds its Abilities.
const AbilitiesFile = "abilities.json"

// Abilities is what a group could use when the authority last looked. It lets
// a client leave out useless tools without asking the host, and grants nothing.
type Abilities struct {
	SchemaVersion int `json:"schema_version"`
	// Tier is main, trusted or untrusted.
	Tier string `json:"tier"`
	// VehicleRole is read, control or owner. It is empty if the group has no role, or vehicles are off.
	VehicleRole string `json:"vehicle_role"`
	// Harnesses is whether the registry has any valid entry.
	Harnesses bool `json:"harnesses"`
	// Tasks is whether tasks are on.
	Tasks bool `json:"tasks"`
	// Timezone is the host's IANA zone, while tasks are on.
	Timezone string `json:"timezone,omitempty"`
}

// HasRole reports whether the group's vehicle role is least or higher.
func (a Abilities) HasRole(least operation.Role) bool {
	for role := least; role <= operation.Owner; role++ {
		if a.VehicleRole == role.String() {
			return true
		}
	}
	return false
}
