package jsondoc

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxFaults bounds the work and the report for a file that is wrong throughout.
const maxFaults = 200

// Fault is one thing wrong with a document.
type Fault struct {
	Line    int    `json:"line"`
	Column  int    `json:"column"`
	Field   string `json:"field"`
	Problem string `json:"problem"`
}

func (f Fault) Error() string {
	position := fmt.Sprintf("line %d, column %d", f.Line, f.Column)
	if f.Field != "" {
		position += ": " + f.Field
	}
	return position + ": " + f.Problem
}

// Faults is all that is wrong with a document, in the order of the file.
type Faults []Fault

func (faults Faults) Error() string {
	lines := make([]string, len(faults))
	for i, fault := range faults {
		lines[i] = fault.Error()
	}
	return strings.Join(lines, "\n")
}

type report struct {
	text   []byte
	faults Faults
}

// Faultf records a fault at the node. On an absent node it does nothing.
func (n Node) Faultf(format string, args ...any) {
	if n.report == nil || len(n.report.faults) == maxFaults {
		return
	}
	before := n.report.text[:min(n.offset, len(n.report.text))]
	n.report.faults = append(n.report.faults, Fault{
		Line:    1 + bytes.Count(before, []byte("\n")),
		Column:  1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]),
		Field:   n.field,
		Problem: fmt.Sprintf(format, args...),
	})
}

// Isolate returns the node with a record of faults of its own, for a part that
// may be bad without spoiling the document.
func (n Node) Isolate() Node {
	n.report = &report{text: n.report.text}
	return n
}

// Err is nil, or the Faults recorded so far in the node's document.
func (n Node) Err() error {
	if len(n.report.faults) == 0 {
		return nil
	}
	slices.SortStableFunc(n.report.faults, func(a, b Fault) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	return n.report.faults
}
