package operation

import (
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Readback is the field of the car's state that shows a control's result.
type Readback struct {
	Section, Field string
	matches        func(value jsontext.Value, call *Call) bool
}

// oneOf expects one of some JSON literals.
func oneOf(section, field string, literals ...string) *Readback {
	return &Readback{Section: section, Field: field, matches: func(value jsontext.Value, _ *Call) bool {
		return slices.Contains(literals, string(value))
	}}
}

// near expects the number that a parameter asked for, give or take tolerance.
func near(section, field, param string, tolerance float64) *Readback {
	return &Readback{Section: section, Field: field, matches: func(value jsontext.Value, call *Call) bool {
		got, err := strconv.ParseFloat(string(value), 64)
		want, _ := strconv.ParseFloat(call.Arg(param), 64)
		return err == nil && math.Abs(got-want) <= tolerance
	}}
}

// ConfirmedBy reports whether an answer to State shows the control's result, in
// a section that is no older than its dispatch, given in Unix seconds.
func (c *Call) ConfirmedBy(state []byte, dispatchedAt float64) bool {
	readback := c.Op.Readback
	var sections, section map[string]jsontext.Value
	if readback == nil || json.Unmarshal(state, &sections) != nil {
		return false
	}
	if json.Unmarshal(sections[readback.Section], &section) != nil {
		return false
	}
	milliseconds, err := strconv.ParseFloat(string(section["timestamp"]), 64)
	// check: readback-after-dispatch
	return err == nil && milliseconds/1000 >= dispatchedAt && readback.matches(section[readback.Field], c)
}
