package journal

import (
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Entry is an intent, and its receipt once there is one.
type Entry struct {
	Binding string
	Receipt *Receipt
}

// Receipt is Tessie's answer to a control.
type Receipt struct {
	Status int
	// Accepted is Tessie's word that the car took the command. Only a 2xx has it.
	Accepted bool
	// DispatchedAt is when the POST was sent, in Unix seconds.
	DispatchedAt float64
}

// Succeeded reports whether an HTTP status is 2xx.
func Succeeded(status int) bool { return status/100 == 2 }

// Data is the receipt's data member: the boolean result of a 2xx, else null.
func (r Receipt) Data() []byte {
	if !Succeeded(r.Status) {
		return []byte("null")
	}
	return []byte(`{"result":` + strconv.FormatBool(r.Accepted) + `}`)
}

const (
	version          = 1
	outcomeUncertain = "uncertain"
	outcomeComplete  = "complete"
)

type file struct {
	Version int                  `json:"schema_version"`
	Binding string               `json:"binding"`
	Outcome string               `json:"outcome"`
	Reply   jsondoc.Field[reply] `json:"reply,omitzero"`
}

type reply struct {
	Version      int            `json:"schema_version"`
	Status       int            `json:"status"`
	Data         jsontext.Value `json:"data"`
	DispatchedAt *float64       `json:"dispatched_at_epoch"`
}

func (e Entry) encode() []byte {
	f := file{Version: version, Binding: e.Binding, Outcome: outcomeUncertain}
	if r := e.Receipt; r != nil {
		f.Outcome = outcomeComplete
		f.Reply = jsondoc.Some(reply{Version: version, Status: r.Status, Data: r.Data(), DispatchedAt: &r.DispatchedAt})
	}
	encoded, _ := json.Marshal(f) // ASCII and finite numbers always encode
	return encoded
}

// Parse reads a journal file. Anything short of a whole version-1 entry might
// be the trace of a control that was sent, so it is uncertain.
func Parse(saved []byte) (Entry, error) {
	var f file
	if jsondoc.Unmarshal(saved, &f) == nil && f.Version == version && operation.IsHex(f.Binding, hexDigits) {
		if f.Outcome == outcomeUncertain && !f.Reply.Present {
			return Entry{Binding: f.Binding}, nil
		}
		if receipt := f.Reply.Value.receipt(); f.Outcome == outcomeComplete && receipt != nil {
			return Entry{Binding: f.Binding, Receipt: receipt}, nil
		}
	}
	var other struct {
		Version *float64 `json:"schema_version"`
	}
	if json.Unmarshal(saved, &other) == nil && other.Version != nil && *other.Version != version {
		return Entry{}, refusal.JournalVersion.Errorf("the journal file has version %v, and this release reads %d",
			*other.Version, version)
	}
	return Entry{}, refusal.Uncertain.Errorf("the journal file is torn or malformed")
}

func (r reply) receipt() *Receipt {
	if r.Version != version || r.Status < 100 || r.Status > 599 || r.DispatchedAt == nil || *r.DispatchedAt < 0 {
		return nil
	}
	receipt := &Receipt{Status: r.Status, DispatchedAt: *r.DispatchedAt}
	var data struct {
		Result *bool `json:"result"`
	}
	switch {
	case !Succeeded(r.Status) && r.Data.Kind() == jsontext.KindNull:
		return receipt
	case Succeeded(r.Status) && jsondoc.Unmarshal(r.Data, &data) == nil && data.Result != nil:
		receipt.Accepted = *data.Result
		return receipt
	}
	return nil
}
