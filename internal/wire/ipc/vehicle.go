package ipc

import (
	"errors"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

// TypeTessie is the file type of Policy and Vehicle.
const TypeTessie Type = "tessie_request"

func init() { parsers[TypeTessie] = fromPayload(parseTessie) }

// Policy asks for the caller's own role and vehicles.
type Policy struct{}

// Vehicle reads from or controls a vehicle.
type Vehicle struct {
	Method string            `json:"method"`
	Path   string            `json:"path"`
	Query  map[string]string `json:"query"`
	// Body is a JSON object, or empty for none.
	Body         jsontext.Value `json:"body"`
	Confirmation *string        `json:"confirmation"`
}

func (Policy) encode() (Type, any) { return TypeTessie, withPayload{"policy"} }

func (v Vehicle) encode() (Type, any) {
	return TypeTessie, withPayload{struct {
		SchemaVersion int `json:"schema_version"`
		Vehicle
	}{SchemaVersion, v}}
}

func parseTessie(payload jsontext.Value) (Body, error) {
	if unquote(payload) == "policy" {
		return Policy{}, nil
	}
	var p struct {
		SchemaVersion int                              `json:"schema_version"`
		Method        string                           `json:"method"`
		Path          string                           `json:"path"`
		Query         map[string]jsondoc.Field[string] `json:"query"`
		Body          jsontext.Value                   `json:"body"`
		Confirmation  jsondoc.Field[*string]           `json:"confirmation"`
	}
	if err := jsondoc.Unmarshal(payload, &p); err != nil {
		return nil, err
	}
	if p.SchemaVersion != SchemaVersion || p.Method == "" || p.Path == "" ||
		p.Query == nil || p.Body == nil || !p.Confirmation.Present {
		return nil, errors.New("its payload needs schema_version 1, method, path, query, body and confirmation")
	}
	v := Vehicle{Method: p.Method, Path: p.Path, Query: map[string]string{}, Confirmation: p.Confirmation.Value}
	for key, value := range p.Query {
		if value.Null {
			return nil, errors.New("a query value is null")
		}
		v.Query[key] = value.Value
	}
	switch p.Body.Kind() {
	case jsontext.KindNull:
	case jsontext.KindBeginObject:
		v.Body = p.Body
	default:
		return nil, errors.New("its body is neither an object nor null")
	}
	return v, nil
}
