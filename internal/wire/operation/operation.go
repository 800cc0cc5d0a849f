// Package operation is the one table of what can be asked of Tessie: each
// operation's route, parameters, least role, projection and readback. The
// authority enforces it and the agent's tools are generated from it.
package operation

import (
	"net/http"
	"slices"
	"strings"
)

// Role is what a chat may do. Each role includes the ones before it.
type Role int

// The roles.
const (
	NoRole Role = iota
	Read
	Control
	Owner
)

func (r Role) String() string { return [...]string{"none", "read", "control", "owner"}[r] }

// Operation is one row of the table.
type Operation struct {
	// Name is what tools call it, and the action in a control's confirmation.
	Name   string
	Help   string
	Method string
	// Route is the whole path, in which only {vin} varies. Tessie also runs
	// commands that arrive as a GET, so the exact path is the safety boundary.
	Route  string
	Role   Role
	Params []Param
	// Visible is all that a role below Owner sees of a read's answer.
	Visible Shape
	// Readback is how the car's state confirms a control. It is nil if the state cannot.
	Readback *Readback
	// Toggles is set if sending the control again does something else, such as undo it.
	Toggles bool

	units Units
}

const vinPlaceholder = "{vin}"

// IsControl reports whether the operation has an effect.
func (o *Operation) IsControl() bool { return o.Method == http.MethodPost }

// allowedByDefault is the controls of NanoClaw's Tessie host, whose clients
// expect no question. It does not grow: a new control asks.
var allowedByDefault = []string{
	"lock", "unlock", "start_climate", "stop_climate", "set_temperatures", "start_charging", "stop_charging",
	"set_charge_limit", "flash", "share", "set_drive_tag",
}

// AllowedByDefault reports whether a control needs no question while no rule names it.
func (o *Operation) AllowedByDefault() bool { return slices.Contains(allowedByDefault, o.Name) }

// NeedsVehicle reports whether the route names one vehicle.
func (o *Operation) NeedsVehicle() bool { return strings.Contains(o.Route, vinPlaceholder) }

// Confirmation is what a control must carry for the vehicle with that alias.
func (o *Operation) Confirmation(alias string) string { return alias + ":" + o.Name }

// Find returns the operation with that name, or nil.
func Find(name string) *Operation {
	for _, op := range All {
		if op.Name == name {
			return op
		}
	}
	return nil
}

// IsVIN reports whether text is a vehicle identification number.
func IsVIN(text string) bool {
	return len(text) == 17 && strings.Trim(text, "ABCDEFGHJKLMNPRSTUVWXYZ0123456789") == ""
}

// IsHex reports whether text is exactly that many lowercase hex digits, as
// request ids and digests are.
func IsHex(text string, digits int) bool {
	return len(text) == digits && strings.Trim(text, "0123456789abcdef") == ""
}
