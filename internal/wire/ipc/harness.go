package ipc

import (
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// TypeHarness is the file type of every request about harnesses.
const TypeHarness Type = "cli_anything"

func init() { parsers[TypeHarness] = fromPayload(parseHarness) }

// ListHarnesses asks which harnesses the caller may run.
type ListHarnesses struct{}

// RunHarness asks to run a harness.
type RunHarness struct {
	Name        string   `json:"name"`
	Subcommand  string   `json:"subcommand"`
	Args        []string `json:"args,omitempty"`
	GlobalFlags []string `json:"global_flags,omitempty"`
}

// HarnessList is the data that answers ListHarnesses.
type HarnessList struct {
	Harnesses []Harness `json:"harnesses"`
}

// Harness is what an agent may know of a registry entry.
type Harness struct {
	Name           string   `json:"name"`
	Package        string   `json:"package"`
	Version        string   `json:"version"`
	Subcommands    []string `json:"subcommands"`
	GlobalFlags    []string `json:"global_flags"`
	Network        bool     `json:"network"`
	TimeoutSeconds int      `json:"timeout_seconds"`
}

// HarnessResult is the data that answers RunHarness.
type HarnessResult struct {
	Harness    string `json:"harness"`
	Subcommand string `json:"subcommand"`
	RC         int    `json:"rc"`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	Truncated  bool   `json:"truncated"`
	TimedOut   bool   `json:"timed_out"`
}

func (ListHarnesses) encode() (Type, any) { return TypeHarness, withPayload{"list"} }
func (r RunHarness) encode() (Type, any)  { return TypeHarness, withPayload{r} }

func parseHarness(payload jsontext.Value) (Body, error) {
	if unquote(payload) == "list" {
		return ListHarnesses{}, nil
	}
	var run RunHarness
	err := json.Unmarshal(payload, &run, json.RejectUnknownMembers(true), noNulls)
	return run, err
}

// noNulls keeps a null argument from becoming an empty one.
var noNulls = json.WithUnmarshalers(json.UnmarshalFromFunc(func(decoder *jsontext.Decoder, _ *string) error {
	if decoder.PeekKind() == jsontext.KindNull {
		return errors.New("null is not a string")
	}
	return errors.ErrUnsupported
}))
