package operation

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Readback is how one section of the car's state shows a control's result.
type Readback struct {
	Section string
	// wants is all that must hold. It is empty if nothing can show this call.
	wants func(*Call) []want
}

// want is a test of one field, which is named "object.member" if it is nested.
type want struct {
	field string
	holds func(section jsontext.Value) bool
}

// shows is a Readback that is the same whatever the call's arguments.
func shows(section string, wants ...want) *Readback {
	return &Readback{Section: section, wants: func(*Call) []want { return wants }}
}

// showsArg expects a field to have the value of a number or Boolean parameter.
func showsArg(section, field, param string) *Readback {
	return &Readback{Section: section, wants: func(c *Call) []want { return []want{near(field, c.Arg(param), 0)} }}
}

// is expects one of some JSON literals.
func is(field string, literals ...string) want {
	return want{field, func(section jsontext.Value) bool {
		return slices.Contains(literals, string(member(section, field)))
	}}
}

// near expects the literal or, if that is a number, one within tolerance of it.
func near(field, literal string, tolerance float64) want {
	wanted, err := strconv.ParseFloat(literal, 64)
	if err != nil {
		return is(field, literal)
	}
	return want{field, func(section jsontext.Value) bool {
		got, isNumber := number(section, field)
		return isNumber && math.Abs(got-wanted) <= tolerance
	}}
}

// isOpen expects a door or window to be open, which is any number above zero.
func isOpen(field string) want {
	return want{field, func(section jsontext.Value) bool {
		got, isNumber := number(section, field)
		return isNumber && got > 0
	}}
}

func either(first, second want) want {
	return want{first.field, func(section jsontext.Value) bool { return first.holds(section) || second.holds(section) }}
}

// member is the value at a path of names joined by dots, or nil.
func member(value jsontext.Value, path string) jsontext.Value {
	for name := range strings.SplitSeq(path, ".") {
		var members map[string]jsontext.Value
		if json.Unmarshal(value, &members) != nil {
			return nil
		}
		value = members[name]
	}
	return value
}

func number(section jsontext.Value, field string) (value float64, isNumber bool) {
	value, err := strconv.ParseFloat(string(member(section, field)), 64)
	return value, err == nil
}

func (c *Call) wants() []want {
	if c.Op.Readback == nil {
		return nil
	}
	return c.Op.Readback.wants(c)
}

// ConfirmedBy reports whether an answer to State shows the control's result, in
// a section that is no older than its dispatch, given in Unix seconds.
func (c *Call) ConfirmedBy(state []byte, dispatchedAt float64) bool {
	wants := c.wants()
	if len(wants) == 0 {
		return false
	}
	section := member(state, c.Op.Readback.Section)
	milliseconds, dated := number(section, "timestamp")
	isUnmet := func(w want) bool { return !w.holds(section) }
	// check: readback-after-dispatch
	return dated && milliseconds/1000 >= dispatchedAt && !slices.ContainsFunc(wants, isUnmet)
}

// hiddenIn reports whether state lacks a field of the readback that only owners see.
func (c *Call) hiddenIn(state []byte) bool {
	return slices.ContainsFunc(c.wants(), func(w want) bool {
		path := c.Op.Readback.Section + "." + w.field
		return !stateShape.has(path) && member(state, path) == nil
	})
}

// IsWholeState reports whether a state from the vehicle list has the sections
// that every answer to State has, so that it can serve as one.
func IsWholeState(state []byte) bool {
	var sections map[string]jsontext.Value
	isMissing := func(name string) bool { return sections[name].Kind() != jsontext.KindBeginObject }
	return json.Unmarshal(state, &sections) == nil &&
		!slices.ContainsFunc([]string{vehicleState, climateState, chargeState}, isMissing)
}
