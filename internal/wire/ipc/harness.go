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
type ListHarnesses struct {
	// Describe names a harness whose entries are to come with their usage.
	Describe string `json:"describe"`
}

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
	// PartOf names the entry that this one continues with more subcommands.
	PartOf string `json:"part_of,omitempty"`
	// Usage is only there for the harness that was to be described.
	Usage []HarnessUsage `json:"usage,omitempty"`
}

// HarnessUsage is what a harness's own help says of one global flag or subcommand.
type HarnessUsage struct {
	Name    string `json:"name"`
	Summary string `json:"summary,omitempty"`
	Text    string `json:"text,omitempty"`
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

func (l ListHarnesses) encode() (Type, any) {
	if l.Describe == "" {
		return TypeHarness, withPayload{"list"}
	}
	return TypeHarness, withPayload{l}
}

func (r RunHarness) encode() (Type, any) { return TypeHarness, withPayload{r} }

func parseHarness(payload jsontext.Value) (Body, error) {
	if unquote(payload) == "list" {
		return ListHarnesses{}, nil
	}
	var list ListHarnesses
	if json.Unmarshal(payload, &list, json.RejectUnknownMembers(true)) == nil && list.Describe != "" {
		return list, nil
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
