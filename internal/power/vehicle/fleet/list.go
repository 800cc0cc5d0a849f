// Package fleet works out, from Tessie's vehicle list and the policy, which
// vehicles chats may name and by what alias.
package fleet

import (
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// These bound the memory that a hostile answer can cost. It has room for
// millions of empty rows, and a strict decoder remembers each key of a row, at
// ten times its size, to find repeats. A real row is about 8 KiB.
const (
	maxRows     = 10_000
	maxRowBytes = 1 << 20
)

// lenient lets the list be split into rows, so that a malformed row costs only itself.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// List is one answer to /vehicles.
type List struct {
	rows []*row // only those that are valid and have a VIN to themselves
}

// row has a field for each member whose type clients insist on.
type row struct {
	VIN       string                `json:"vin"`
	Active    *bool                 `json:"is_active"`
	Access    jsondoc.Field[string] `json:"access_type"`
	LastState struct {
		Access string `json:"access_type"`
		Name   string `json:"display_name"`
		Config struct {
			CarType string `json:"car_type"`
		} `json:"vehicle_config"`
	} `json:"last_state"`

	raw   jsontext.Value
	valid bool
}

func (r *row) access() string { return r.LastState.Access }

// Parse reads an answer to /vehicles, and keeps parts of it.
func Parse(answer []byte) (*List, error) {
	rows, err := parseRows(answer)
	// The decoder's error is dropped because it quotes the answer.
	if err != nil || rows == nil {
		return nil, refusal.Provider.Errorf(
			"the vehicle list is not a JSON object with an array of at most %d results, each of at most %d bytes",
			maxRows, maxRowBytes)
	}
	// An invalid row still makes a valid one with the same VIN ambiguous.
	count := map[string]int{}
	for _, r := range rows {
		count[r.VIN]++
	}
	unusable := func(r *row) bool { return !r.valid || count[r.VIN] > 1 } // check: each-vin-once
	return &List{rows: slices.DeleteFunc(rows, unusable)}, nil
}

// State is the cached state in a vehicle's row, or nil if it has none.
func (l *List) State(vin string) []byte {
	var found struct {
		State jsontext.Value `json:"last_state"`
	}
	i := slices.IndexFunc(l.rows, func(r *row) bool { return r.VIN == vin })
	// The row has passed the strict reading already.
	if i < 0 || json.Unmarshal(l.rows[i].raw, &found, lenient) != nil ||
		found.State.Kind() != jsontext.KindBeginObject {
		return nil
	}
	return found.State
}

func parseRows(answer []byte) ([]*row, error) {
	list := struct {
		Results rowList `json:"results"`
	}{rowList{answer: answer}}
	err := json.Unmarshal(answer, &list, lenient)
	return list.Results.rows, err
}

type rowList struct {
	answer []byte
	rows   []*row
}

// UnmarshalJSONFrom reads one row at a time, to stop as soon as a limit is passed.
func (l *rowList) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	opening, err := decoder.ReadToken()
	if err != nil || opening.Kind() != jsontext.KindBeginArray || l.rows != nil {
		return errors.New("the results are not exactly one array")
	}
	l.rows = []*row{}
	skimmer := skimmer{decoder: decoder, answer: l.answer}
	for decoder.PeekKind() != jsontext.KindEndArray {
		if len(l.rows) == maxRows {
			return errTooLarge
		}
		raw, equivalent, err := skimmer.next()
		if err != nil {
			return err
		}
		l.rows = append(l.rows, parseRow(raw, equivalent))
	}
	_, err = decoder.ReadToken()
	return err
}

func parseRow(raw, equivalent []byte) *row {
	r := &row{raw: raw}
	if json.Unmarshal(equivalent, r) == nil {
		r.valid = operation.IsVIN(r.VIN) && r.Active != nil && (!r.Access.Present || r.Access.Value == r.access())
		return r
	}
	var malformed struct {
		VIN string `json:"vin"`
	}
	_ = json.Unmarshal(raw, &malformed, lenient) // a row with no readable VIN makes no other ambiguous
	return &row{VIN: malformed.VIN}
}
