// Package fleet works out, from Tessie's live inventory and the policy, which
// vehicles chats may name and by what alias.
package fleet

import (
	"bytes"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Inventory is one answer to /vehicles.
type Inventory struct {
	answer []byte
	all    []*row // as listed
	rows   []*row // those that are sound and have a VIN to themselves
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

	raw   jsontext.Value
	sound bool
}

func (r *row) access() string { return r.LastState.Access }

// lenient finds where a row ends, so that whatever is odd inside one costs that row alone.
var lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// maxRows is more cars than an answer has room for. A row costs memory however
// short it is, and an answer has room for millions of empty ones.
const maxRows = 10_000

// maxWrapperBytes bounds what an answer holds besides its rows, for the same reason.
const maxWrapperBytes = 64 << 10

// Parse reads an answer to /vehicles. Of a previous inventory it reuses the rows
// whose bytes are the very same: most cars sleep, and theirs do not change.
func Parse(answer []byte, previous *Inventory) (*Inventory, error) {
	var known []*row
	if previous != nil {
		if bytes.Equal(previous.answer, answer) {
			return previous, nil
		}
		known = previous.all
	}
	inventory := &Inventory{answer: answer}
	if inventory.all = parseRows(answer, known); inventory.all == nil {
		return nil, refusal.Provider.Errorf("the vehicle list is not a JSON object with an array of at most %d results", maxRows)
	}
	// An odd row still makes a sound one with its VIN ambiguous.
	listed := map[string]int{}
	for _, r := range inventory.all {
		listed[r.VIN]++
	}
	inventory.rows = slices.DeleteFunc(slices.Clone(inventory.all), func(r *row) bool { return !r.sound || listed[r.VIN] > 1 })
	return inventory, nil
}

// parseRows returns nil if the answer as a whole is malformed.
func parseRows(answer []byte, known []*row) []*row {
	start := startOfResults(answer)
	if start < 0 {
		return nil
	}
	rows, rest := []*row{}, skipSpace(answer[start:])
	for more := !bytes.HasPrefix(rest, []byte("]")); more; {
		var r *row
		if i := len(rows); i < len(known) && known[i].sound && bytes.HasPrefix(rest, known[i].raw) {
			r = known[i]
		} else if r = parseRow(rest); r == nil || i >= maxRows {
			return nil
		}
		rest, more = bytes.CutPrefix(skipSpace(rest[len(r.raw):]), []byte(","))
		rows, rest = append(rows, r), skipSpace(rest)
	}
	if !bytes.HasPrefix(rest, []byte("]")) || len(answer[:start])+len(rest) > maxWrapperBytes || !jsontext.Value(slices.Concat(answer[:start], rest)).IsValid() {
		return nil
	}
	return rows
}

func skipSpace(text []byte) []byte { return bytes.TrimLeft(text, " \t\r\n") }

// startOfResults is the offset just inside the array of results, or -1.
func startOfResults(answer []byte) int {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(answer[:min(len(answer), maxWrapperBytes)]))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		if token.Kind() == jsontext.KindBeginArray && decoder.StackPointer() == "/results" {
			return int(decoder.InputOffset())
		}
	}
	return -1
}

// parseRow reads the value that text begins with, or returns nil if there is none.
func parseRow(text []byte) *row {
	r, decoder := &row{}, jsontext.NewDecoder(bytes.NewBuffer(text))
	if json.UnmarshalDecode(decoder, r) == nil {
		// A copy, or a row that is reused would keep the whole answer in memory.
		r.raw = bytes.Clone(text[:decoder.InputOffset()])
		r.sound = operation.IsVIN(r.VIN) && r.Active != nil && (!r.Access.Present || r.Access.Value == r.access())
		return r
	}
	raw, err := jsontext.NewDecoder(bytes.NewBuffer(text), lenient).ReadValue()
	if err != nil {
		return nil
	}
	var odd struct {
		VIN string `json:"vin"`
	}
	_ = json.Unmarshal(raw, &odd, lenient)
	return &row{VIN: odd.VIN, raw: raw}
}
