package workflow

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// maxHistoryBytes bounds one answer that is a list of records.
const maxHistoryBytes = 8 << 20

// Maybe is a value that may be unknown. As a member of one of Tessie's answers,
// it is unknown if it is absent, null or of another type, and spoils no other member.
type Maybe[T any] struct {
	Value T
	Known bool
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *Maybe[T]) UnmarshalJSON(data []byte) error {
	*m = Maybe[T]{}
	var value *T
	if decode(data, &value) == nil && value != nil {
		*m = Maybe[T]{*value, true}
	}
	return nil
}

// Coordinates are the two members in which Tessie gives a position.
type Coordinates struct {
	Latitude  Maybe[float64] `json:"latitude"`
	Longitude Maybe[float64] `json:"longitude"`
}

// Position is known if both members are, and name a place.
func (c Coordinates) Position() Maybe[geo.Position] {
	position := geo.Position{Latitude: c.Latitude.Value, Longitude: c.Longitude.Value}
	return Maybe[geo.Position]{position, c.Latitude.Known && c.Longitude.Known && position.IsValid()}
}

// Gear is Tesla's shift_state, which is null while the car is off.
type Gear string

// IsPark is true for a car that is off, too.
func (g Gear) IsPark() bool { return g == "" || g == "P" }

// decode looks for no repeated keys, which could cost ten times the size of an answer.
func decode(answer []byte, into any) error {
	return json.Unmarshal(answer, into, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// Read decodes Tessie's answer to one of the car's reads that takes no arguments.
func (r *Run) Read(ctx context.Context, car Car, name string, into any) error {
	answer, err := r.Vehicles.Read(ctx, car.Car, name, nil)
	if err == nil && decode(answer, into) != nil { // the decoder's error quotes the answer
		return refusal.Provider.Errorf("Tessie's answer to %s is not a JSON object", name)
	}
	return err
}

// History asks for the records that one of a car's reads has for a period.
type History struct {
	Name     string
	From, To time.Time
	// Args are the read's other arguments.
	Args    map[string]string
	MaxRows int
}

// ReadHistory returns all of the records, in Tessie's order, or fails.
func ReadHistory[Row any](ctx context.Context, r *Run, car Car, history History) ([]Row, error) {
	args := map[string]string{
		"from": strconv.FormatInt(history.From.Unix(), 10), "to": strconv.FormatInt(history.To.Unix(), 10),
	}
	maps.Copy(args, history.Args)
	answer, err := r.Vehicles.Read(ctx, car.Car, history.Name, args)
	if err != nil {
		return nil, err
	}
	list := struct {
		Results rows[Row] `json:"results"`
	}{rows[Row]{max: history.MaxRows}}
	if len(answer) > maxHistoryBytes || decode(answer, &list) != nil || list.Results.rows == nil {
		return nil, refusal.Provider.Errorf("Tessie's answer to %s is not a list of at most %d records and %d MiB",
			history.Name, history.MaxRows, maxHistoryBytes>>20)
	}
	return list.Results.rows, nil
}

// rows stops at max, since an answer has room for millions of empty rows.
type rows[Row any] struct {
	max  int
	rows []Row
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (r *rows[Row]) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	if opening, err := decoder.ReadToken(); err != nil || opening.Kind() != jsontext.KindBeginArray {
		return errors.New("the results are not an array")
	}
	r.rows = []Row{}
	for decoder.PeekKind() != jsontext.KindEndArray {
		var row Row
		if len(r.rows) == r.max || json.UnmarshalDecode(decoder, &row) != nil {
			return errors.New("the results are too many, or malformed")
		}
		r.rows = append(r.rows, row)
	}
	_, err := decoder.ReadToken()
	return err
}
