package manual

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/host-authority/host-authority/internal/cli/agentcmd"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// table is the rows of a Markdown table. Names whose other cells are equal share a row.
type table []row

type row struct{ names, cells []string }

func (t *table) add(name string, cells ...string) {
	i := slices.IndexFunc(*t, func(r row) bool { return slices.Equal(r.cells, cells) })
	if i < 0 {
		i = len(*t)
		*t = append(*t, row{cells: cells})
	}
	(*t)[i].names = append((*t)[i].names, name)
}

func (t table) String() string {
	var lines []string
	for _, r := range t {
		lines = append(lines, "| "+strings.Join(r.names, ", ")+" | "+strings.Join(r.cells, " | ")+" |")
	}
	return strings.ReplaceAll(strings.Join(lines, "\n"), "|  ", "| ")
}

func code(text string) string { return "`" + text + "`" }

func capitalized(text string) string { return strings.ToUpper(text[:1]) + text[1:] }

// operationRows has the reads, the controls that are "allowed" by default, or those that "ask".
func operationRows(kind string) (rows table) {
	for _, op := range operation.All {
		if kindOf(op) != kind {
			continue
		}
		name := code(op.Name)
		usual := operation.Read
		if op.IsControl() {
			usual = operation.Control
		}
		if op.Role != usual {
			name += " (" + op.Role.String() + ")"
		}
		if op.Toggles {
			name += " (toggles)"
		}
		if op.IsControl() && op.Readback == nil {
			name += "†"
		}
		rows.add(name, parameters(op))
	}
	return rows
}

func kindOf(op *operation.Operation) string {
	switch {
	case !op.IsControl():
		return "reads"
	case op.AllowedByDefault():
		return "allowed"
	default:
		return "ask"
	}
}

// parameters leaves out the two that every command has, which the page tells of once.
func parameters(op *operation.Operation) string {
	var described []string
	for _, p := range op.Params {
		if p.Name != "max_attempts" && p.Name != "wait_for_completion" {
			described = append(described, parameter(p))
		}
	}
	return strings.Join(described, ", ")
}

func parameter(p operation.Param) string {
	name := code(p.Name)
	if p.Required {
		name += `\*`
	}
	var notes []string
	switch {
	case p.Kind == operation.Fixed:
		return code(p.Name + "=" + p.Value)
	case p.Kind == operation.Choice:
		notes = p.Choices
	case p.Pattern != nil, p.Help != "" && unicode.IsDigit(rune(p.Help[0])): // the help lists the values
		notes = []string{p.Help}
	case p.Kind == operation.Text:
		notes = []string{fmt.Sprintf("%v…%v characters", p.Min, p.Max)}
	case p.Kind != operation.Boolean && p.Max < 1e9: // a greater bound is only the type's
		notes = []string{fmt.Sprintf("%v…%v", p.Min, p.Max)}
	}
	if p.RequiredBy != "" {
		notes = append(notes, "required by "+code(p.RequiredBy))
	}
	if p.Role != operation.NoRole {
		notes = append(notes, p.Role.String())
	}
	if len(notes) == 0 {
		return name
	}
	return name + " (" + strings.Join(notes, ", ") + ")"
}

// flagHelp is a flag's meaning, any default that it tells of, and its variable.
var flagHelp = regexp.MustCompile(`^(.+?)(?:, by default (.+))? \(\$(\w+)\)$`)

func settingRows() (rows table) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	new(settings.Settings).Bind(flags)
	flags.VisitAll(func(flag *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(flag)
		help := flagHelp.FindStringSubmatch(usage)
		byDefault := cmp.Or(help[2], flag.DefValue)
		if byDefault != "" && !strings.Contains(byDefault, " ") {
			byDefault = code(byDefault)
		}
		rows.add(code(help[3]), code("--"+flag.Name), byDefault, capitalized(help[1]))
	})
	return rows
}

// metricRows finds each gate.Gauge and each Prometheus option in the server and in all that it imports.
func (s *source) metricRows() (rows table, err error) {
	if _, err := s.Import(internal + "server"); err != nil {
		return nil, err
	}
	helps := map[string]string{}
	for _, file := range slices.Concat(slices.Collect(maps.Values(s.files))...) {
		for node := range ast.Preorder(file) {
			fields := keyedFields(node)
			name, help := literal(fields["Name"]), literal(fields["Help"])
			if fields["Value"] != nil {
				name = "authority_" + name
			}
			if strings.HasPrefix(name, "authority_") && help != "" {
				helps[name] = strings.TrimSuffix(help, ".")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(helps)) {
		rows.add(code(name), helps[name])
	}
	return rows, nil
}

// keyedFields is the fields that a struct literal sets by name.
func keyedFields(node ast.Node) map[string]ast.Expr {
	composite, ok := node.(*ast.CompositeLit)
	if !ok {
		return nil
	}
	fields := map[string]ast.Expr{}
	for _, element := range composite.Elts {
		if pair, ok := element.(*ast.KeyValueExpr); ok {
			fields[types.ExprString(pair.Key)] = pair.Value
		}
	}
	return fields
}

// afterMeaning starts the rest of a refusal's message: consequences and advice, which come with the error.
var afterMeaning = regexp.MustCompile(`\. |, (so|and|with) | and (nothing|was) `)

func (s *source) refusalRows() (rows table, err error) {
	codes, err := s.stringsOfType("wire/refusal", "Code")
	for _, name := range codes {
		meaning := afterMeaning.Split(refusal.Code(name).Message(), 2)[0]
		rows.add(code(name), strings.ReplaceAll(meaning, "<", `\<`))
	}
	return rows, err
}

var exitCodeHelp = regexp.MustCompile(`(?m)^  (\d)  (?:(\w+): )?(.+)$`)

func exitCodeRows() (rows table) {
	for _, help := range exitCodeHelp.FindAllStringSubmatch(agentcmd.Command().Long, -1) {
		rows.add(help[1], help[2], capitalized(help[3]))
	}
	return rows
}
