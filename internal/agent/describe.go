package agent

import (
	"slices"

	"github.com/host-authority/host-authority/internal/wire/operation"
)

// How commands and tools explain the fields of a Choice.
const (
	AliasHelp = "the vehicle's alias; with no alias or VIN, the default vehicle is used"
	VINHelp   = "the vehicle's VIN; a read that has only this, or a control that has both, needs no lookup"
)

// Params are the parameters of op that a caller can choose.
func Params(op *operation.Operation) []operation.Param {
	return slices.DeleteFunc(slices.Clone(op.Params), func(p operation.Param) bool { return p.Kind == operation.Fixed })
}

// Describe says what op does, who may ask for it, and what to make of the answer.
func Describe(op *operation.Operation) string {
	text := op.Help + ". Least role: " + op.Role.String() + ". "
	switch {
	case !op.IsControl():
		return text + "Never wakes the car."
	case op.Readback == nil:
		return text + "Sent once. No state can show its result, so at best it is accepted, never confirmed; do not repeat it."
	}
	return text + "Sent once, and confirmed only if the car's state then shows it; do not repeat it if unconfirmed."
}
