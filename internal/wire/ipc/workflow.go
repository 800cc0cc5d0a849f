package ipc

import (
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
)

// The file types of the workflows.
const (
	TypeBrief  Type = "tessie_brief_request"
	TypeCharge Type = "tessie_charge_request"
	TypeLate   Type = "tessie_late_request"
)

// operations has the fields of each workflow's operations. All are required.
var operations = map[Type]map[string][]string{
	TypeBrief:  {"summary": nil},
	TypeCharge: {"poll": nil, "status": nil, "estimate": {"vehicle", "distance_km", "departure"}},
	TypeLate:   {"poll": nil, "status": nil, "prepare": {"event_id", "recipient"}, "cancel": {"proposal_id"}},
}

func init() {
	for kind := range operations {
		parsers[kind] = fromPayload(func(payload jsontext.Value) (Body, error) { return parseWorkflow(kind, payload) })
	}
}

// IsWorkflow reports whether t is one of the workflows' types.
func (t Type) IsWorkflow() bool { return operations[t] != nil }

// Workflow asks for one operation of a workflow. It has that operation's fields and no others.
type Workflow struct {
	Type      Type   `json:"-"`
	Operation string `json:"operation"`

	Vehicle    string     `json:"vehicle,omitzero"`
	DistanceKm *float64   `json:"distance_km,omitzero"`
	Departure  *time.Time `json:"departure,omitzero"`

	EventID    string `json:"event_id,omitzero"`
	Recipient  string `json:"recipient,omitzero"`
	ProposalID string `json:"proposal_id,omitzero"`
}

type workflowPayload struct {
	SchemaVersion int `json:"schema_version"`
	Workflow
}

func (w Workflow) encode() (Type, any) { return w.Type, withPayload{workflowPayload{SchemaVersion, w}} }

func parseWorkflow(kind Type, payload jsontext.Value) (Body, error) {
	var p workflowPayload
	var given map[string]jsontext.Value
	// The decoder's error is dropped because it can quote a value, such as a recipient.
	if jsondoc.Unmarshal(payload, &p) != nil || json.Unmarshal(payload, &given) != nil {
		return nil, errors.New("its payload has an unknown or repeated key, or a value of the wrong form")
	}
	fields, known := operations[kind][p.Operation]
	if p.SchemaVersion != SchemaVersion || !known {
		return nil, errors.New("its payload needs schema_version 1 and one of the workflow's operations")
	}
	exact := len(given) == len([]string{"schema_version", "operation"})+len(fields)
	for _, field := range fields {
		exact = exact && given[field] != nil && given[field].Kind() != jsontext.KindNull
	}
	if !exact {
		return nil, fmt.Errorf("the operation %s takes exactly the fields %q", p.Operation, fields)
	}
	p.Type = kind
	return p.Workflow, nil
}
