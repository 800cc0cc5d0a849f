// Package fleet works out, from Tessie's live inventory and the policy, which
// vehicles chats may name and by what alias.
package fleet

import (
	"bytes"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/jsondoc"
	"github.com/host-authority/host-authority/internal/refusal"
	"github.com/host-authority/host-authority/internal/tessie/operation"
)

// Inventory is the sound rows of one answer to /vehicles.
type Inventory struct {
	answer []byte
	rows   []*row
	// admitted is the latest result of Admit, which depends on nothing but the policy.
	admitted atomic.Pointer[Fleet]
}

// row has a field for each member that clients insist on the type of.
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

	raw jsontext.Value
}

func (r *row) access() string { return r.LastState.Access }

// lenient finds the rows, so that whatever is odd inside one costs that row alone.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// maxRows is more cars than an answer has room for. A row costs memory however
// short it is, and an answer has room for millions of empty ones.
const maxRows = 10_000

// rawRows is an array that stops being read past maxRows.
type rawRows []jsontext.Value

func (rows *rawRows) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if opening, err := decoder.ReadToken(); err != nil || opening.Kind() != jsontext.KindBeginArray {
		return errors.New("not an array")
	}
	for *rows = (rawRows{}); decoder.PeekKind() != jsontext.KindEndArray; {
		raw, err := decoder.ReadValue()
		if err != nil || len(*rows) == maxRows {
			return errors.New("malformed or too long")
		}
		*rows = append(*rows, raw.Clone())
	}
	_, err := decoder.ReadToken()
	return err
}

// Parse reads an answer to /vehicles. If previous came from the very same
// bytes, it is the result.
func Parse(answer []byte, previous *Inventory) (*Inventory, error) {
	if previous != nil && bytes.Equal(previous.answer, answer) {
		return previous, nil
	}
	var list struct {
		Results rawRows `json:"results"`
	}
	if json.Unmarshal(answer, &list, lenient) != nil || list.Results == nil {
		return nil, refusal.Provider.Errorf("the vehicle list is not a JSON object with an array of at most %d results", maxRows)
	}
	inventory := &Inventory{answer: answer}
	listed := map[string]int{}
	for _, raw := range list.Results {
		r := &row{raw: raw}
		if json.Unmarshal(raw, r) == nil && operation.IsVIN(r.VIN) && r.Active != nil && (!r.Access.Present || r.Access.Value == r.access()) {
			inventory.rows = append(inventory.rows, r)
			listed[r.VIN]++
			continue
		}
		// An odd row still makes a sound one with its VIN ambiguous.
		var odd struct {
			VIN string `json:"vin"`
		}
		_ = json.Unmarshal(raw, &odd, lenient)
		listed[odd.VIN]++
	}
	inventory.rows = slices.DeleteFunc(inventory.rows, func(r *row) bool { return listed[r.VIN] > 1 })
	return inventory, nil
}
