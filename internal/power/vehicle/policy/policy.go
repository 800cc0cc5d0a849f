// Package policy reads the owner's protected policy: which chats have which
// role, and over which vehicles.
package policy

import (
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/cases"

	"github.com/host-authority/host-authority/internal/wire/operation"
)

// Policy is a valid policy. It is never modified, so it can be shared.
type Policy struct {
	Version int
	// Digest is the SHA-256 of the installed file, in hex.
	Digest string
	// NonArchived admits every active vehicle of the account, rather than Vehicles.
	NonArchived       bool
	Roles             map[string]operation.Role // by JID; a chat listed twice has the greater
	Vehicles          []Vehicle
	DefaultVehicle    *string
	LowBatteryPercent *int
	Enrollment        *Enrollment // nil if there is none
}

// Vehicle is a vehicle as chats know it.
type Vehicle struct {
	VIN    string `json:"vin"`
	Alias  string `json:"alias"`
	Shared bool   `json:"shared"`
}

// Listed returns the vehicle that the policy lists with that VIN, if it does.
func (p *Policy) Listed(vin string) (Vehicle, bool) {
	i := slices.IndexFunc(p.Vehicles, func(v Vehicle) bool { return v.VIN == vin })
	if i < 0 {
		return Vehicle{}, false
	}
	return p.Vehicles[i], true
}

// NormalAlias is name with each run of spaces and control characters as one space.
func NormalAlias(name string) string {
	isGap := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	return strings.Join(strings.FieldsFunc(name, isGap), " ")
}

// AliasKey is equal for aliases that a client would take for the same.
func AliasKey(alias string) string { return cases.Fold().String(alias) }
