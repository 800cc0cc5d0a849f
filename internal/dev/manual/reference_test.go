package manual

import (
	"flag"
	"fmt"
	"go/ast"
	"go/constant"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

var update = flag.Bool("update", false, "rewrite the pages of docs/reference")

const notice = "<!-- Generated from internal/dev/manual/testdata -->\n"

func TestTheReferenceIsWhatTheCodeSays(t *testing.T) {
	s := newSource()
	pages, err := template.New("").Funcs(template.FuncMap{
		"count": s.inUnits(unit{1, "", ""}), "size": s.inUnits(sizes...), "time": s.inUnits(durations...),
		"text":       s.text,
		"operations": operationRows, "settings": settingRows, "metrics": s.metricRows,
		"refusals": s.refusalRows, "exitCodes": exitCodeRows,
	}).ParseGlob("testdata/*.tmpl")
	expect.OK(t, err)
	for _, page := range pages.Templates() {
		path := filepath.Join(root, "docs/reference", strings.TrimSuffix(page.Name(), ".tmpl")+".md")
		var want strings.Builder
		want.WriteString(notice)
		expect.OK(t, page.Execute(&want, nil))
		if *update {
			expect.OK(t, os.WriteFile(path, []byte(want.String()), 0o644))
		}
		if diff := cmp.Diff(expect.ReadFile(t, path), want.String()); diff != "" {
			t.Errorf("%s is out of date; run make generate (-page +code)\n%s", path, diff)
		}
	}
}

func TestTheReferenceHasEverySettingAndNoOther(t *testing.T) {
	var variables []string
	for _, assignment := range new(settings.Settings).Environ() {
		if name, _, _ := strings.Cut(assignment, "="); name != "XDG_CONFIG_HOME" {
			variables = append(variables, name)
		}
	}
	expectRows(t, "settings.md", `[A-Z_]+`, variables)
}

func TestTheReferenceHasEveryCodeAndNoOther(t *testing.T) {
	s := newSource()
	refusals, refusalsErr := s.stringsOfType("wire/refusal", "Code")
	holds, holdsErr := s.stringsOfType("agent/taskproof", "Reason")
	codes := slices.Concat(refusals, holds)
	// The agent's own codes are the constants named code…, and the literals given to errorf.
	agentErr := s.inspect("agent", func(node ast.Node) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			if strings.HasPrefix(node.Names[0].Name, "code") && len(node.Values) == 1 {
				codes = append(codes, literal(node.Values[0]))
			}
		case *ast.CallExpr:
			if method, ok := node.Fun.(*ast.SelectorExpr); ok && method.Sel.Name == "errorf" {
				codes = append(codes, literal(node.Args[0]))
			}
		}
	})
	expect.OK(t, refusalsErr, holdsErr, agentErr)
	expectRows(t, "errors.md", `[a-z_]+`, slices.DeleteFunc(codes, func(code string) bool { return code == "" }))
}

// expectRows compares want with the names of one form in the first column of a page's tables.
func expectRows(t *testing.T, page, form string, want []string) {
	t.Helper()
	var got []string
	name := regexp.MustCompile("`(" + form + ")`")
	for line := range strings.Lines(expect.ReadFile(t, filepath.Join(root, "docs/reference", page))) {
		if row, isRow := strings.CutPrefix(line, "|"); isRow {
			firstCell, _, _ := strings.Cut(row, "|")
			for _, match := range name.FindAllStringSubmatch(firstCell, -1) {
				got = append(got, match[1])
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	if diff := cmp.Diff(slices.Compact(got), slices.Compact(want)); diff != "" {
		t.Errorf("change the template of %s, and run make generate (-page +code)\n%s", page, diff)
	}
}

// unit is a multiple in which a limit is shown.
type unit struct {
	size      int64
	one, many string
}

var (
	sizes     = []unit{{1 << 30, "GiB", "GiB"}, {1 << 20, "MiB", "MiB"}, {1 << 10, "KiB", "KiB"}, {1, "byte", "bytes"}}
	durations = []unit{
		{int64(365 * 24 * time.Hour), "year", "years"}, {int64(24 * time.Hour), "day", "days"},
		{int64(time.Hour), "hour", "hours"}, {int64(time.Minute), "minute", "minutes"}, {int64(time.Second), "s", "s"},
	}
)

// inUnits makes a template function that shows a constant in the first of the units that divides it.
func (s *source) inUnits(units ...unit) func(name string) (string, error) {
	return func(name string) (string, error) {
		value, err := s.value(name)
		if err != nil {
			return "", err
		}
		amount, _ := constant.Int64Val(constant.ToInt(value))
		i := slices.IndexFunc(units, func(u unit) bool { return amount > 0 && amount%u.size == 0 })
		if i < 0 {
			return "", fmt.Errorf("%s is %v, which fits none of the units", name, value)
		}
		label := units[i].many
		if amount == units[i].size {
			label = units[i].one
		}
		return strings.TrimSpace(message.NewPrinter(language.English).Sprintf("%d %s", amount/units[i].size, label)), nil
	}
}

func (s *source) text(name string) (string, error) {
	value, err := s.value(name)
	if err != nil {
		return "", err
	}
	return constant.StringVal(value), nil
}
