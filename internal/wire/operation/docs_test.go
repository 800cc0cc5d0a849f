package operation_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// quoted returns the words that text has in backticks.
func quoted(text string) (words []string) {
	for _, match := range regexp.MustCompile("`([a-z_]+)`").FindAllStringSubmatch(text, -1) {
		words = append(words, match[1])
	}
	return words
}

// The tables' columns are the operations, their parameters, their role and, for controls, their readback.
func TestTheManualHasEveryOperationAsItIs(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/tessie.md")
	expect.OK(t, err)
	_, section, _ := strings.Cut(string(manual), "\n## Operations")
	section, _, _ = strings.Cut(section, "\n#")
	var documented, all []string
	for line := range strings.Lines(section) {
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		cells := strings.Split(line, "|")[1:]
		for _, name := range quoted(cells[0]) {
			documented = append(documented, name)
			if op := operation.Find(name); op != nil {
				checkRow(t, op, cells)
			}
		}
	}
	for _, op := range operation.All {
		all = append(all, op.Name)
	}
	expect.Equal(t, slices.Sorted(slices.Values(documented)), slices.Sorted(slices.Values(all)))
}

func checkRow(t *testing.T, op *operation.Operation, cells []string) {
	var words []string
	for _, p := range op.Params {
		if p.Kind == operation.Fixed || p.Name == "max_attempts" {
			continue
		}
		words = append(append(words, p.Name), p.Choices...)
		isRange := p.Kind == operation.Integer || p.Kind == operation.Number || p.Kind == operation.Text && p.Pattern == nil
		if isRange && p.Max < 1e9 {
			expect.Says(t, cells[1], fmt.Sprintf("`%s`%s %v to %v", p.Name, map[bool]string{true: "*"}[p.Required], p.Min, p.Max))
		}
		expect.Equal(t, strings.Contains(cells[1], "`"+p.Name+"`*"), p.Required)
	}
	expect.Equal(t, fmt.Sprint(op.Name, quoted(cells[1])), fmt.Sprint(op.Name, words))
	expect.Equal(t, op.Name+" "+strings.TrimSpace(cells[2]), op.Name+" "+op.Role.String())
	expect.Equal(t, strings.Contains(cells[0], "toggles"), op.Toggles)
	expect.Equal(t, strings.Contains(cells[0], "†"), op.AllowedByDefault())
	if op.IsControl() {
		expect.Equal(t, fmt.Sprint(op.Name, strings.TrimSpace(cells[3]) != ""), fmt.Sprint(op.Name, op.Readback != nil))
	}
}
