//go:build mutants

package mutants

import (
	"bytes"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const markerPrefix = "// check: "

// A marker is the place of a safety check.
type marker struct {
	name   string
	path   string
	source []byte
	file   *ast.File
	lines  *token.File
	line   int // of the code, which may be below the comment
}

// A span is a stretch of source, which includes start and excludes end.
type span struct{ start, end token.Pos }

func spanOf(node ast.Node) span { return span{node.Pos(), node.End()} }

// An edit puts text in the place of a span.
type edit struct {
	span
	text string
}

// findMarkers returns the markers in every Go file beneath dir.
func findMarkers(dir string) (markers []marker, err error) {
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(source, []byte(markerPrefix)) {
			return err
		}
		found, err := markersIn(path, source)
		markers = append(markers, found...)
		return err
	})
	return markers, err
}

func markersIn(path string, source []byte) (markers []marker, err error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	for _, group := range file.Comments {
		for _, comment := range group.List {
			names, isMarker := strings.CutPrefix(comment.Text, markerPrefix)
			if !isMarker {
				continue
			}
			m := marker{path: path, source: source, file: file, lines: files.File(file.Pos())}
			m.line = m.lines.Line(comment.Pos())
			if before := m.text(span{m.lines.LineStart(m.line), comment.Pos()}); strings.TrimSpace(before) == "" {
				m.line = m.lines.Line(group.End()) + 1
			}
			for m.name = range strings.SplitSeq(names, ", ") {
				markers = append(markers, m)
			}
		}
	}
	return markers, nil
}

func (m marker) String() string { return fmt.Sprintf("%s:%d", m.path, m.line) }

func (m marker) text(s span) string {
	return string(m.source[m.lines.Offset(s.start):m.lines.Offset(s.end)])
}

// apply returns the marker's file with the edit made.
func (m marker) apply(e edit) string {
	return m.text(span{m.file.FileStart, e.start}) + e.text + m.text(span{e.end, m.file.FileEnd})
}

// statement returns the outermost statement or declaration that starts on the
// marked line, and its span without any body. If none starts there, as within
// a list of elements, it returns nil and the line up to its marker.
func (m marker) statement() (ast.Node, span) {
	for node := range ast.Preorder(m.file) {
		if m.lines.Line(node.Pos()) != m.line {
			continue
		}
		switch node := node.(type) {
		case *ast.BlockStmt: // it belongs to something that started earlier
		case *ast.IfStmt:
			return node, span{node.Pos(), node.Body.Pos()}
		case *ast.CaseClause:
			return node, span{node.Pos(), node.Colon}
		case ast.Stmt, ast.Decl:
			return node, spanOf(node)
		}
	}
	start := m.lines.LineStart(m.line)
	code, _, _ := strings.Cut(m.text(span{start, m.lines.LineStart(m.line + 1)}), markerPrefix)
	return nil, span{start, start + token.Pos(len(code))}
}

// removal returns the edit that removes the check. The package's comment explains how.
// Code that no longer runs stays in the source where it can, so that its variables are still used.
func (m marker) removal(how string) (edit, error) {
	statement, head := m.statement()
	condition, call := conditionOf(statement), errorOf(statement)
	if old, text, ok := strings.Cut(how, " => "); ok {
		if count := strings.Count(m.text(head), old); count != 1 {
			return edit{}, fmt.Errorf("the statement holds %q %d times", old, count)
		}
		return edit{head, strings.Replace(m.text(head), old, text, 1)}, nil
	}
	if path, ok := strings.CutPrefix(how, "part "); ok {
		if chain, ok := condition.(*ast.BinaryExpr); ok && droppedOperand[chain.Op] != "" {
			head = spanOf(chain) // and not what an if declares before it
		}
		return m.dropPart(head, path)
	}
	_, isStatement := statement.(ast.Stmt)
	switch {
	case how == "always" && condition != nil:
		return m.wrap(condition, "true || (%s)"), nil
	case how != "" || !isStatement:
		return edit{}, errors.New("the list does not say how to remove what is on this line")
	case call != nil:
		return m.wrap(call, "func() error { if false { return %s }; return nil }()"), nil
	case condition != nil:
		return m.wrap(condition, "false && (%s)"), nil
	}
	return m.wrap(statement, "if false { %s }"), nil
}

func (m marker) wrap(node ast.Node, format string) edit {
	return edit{spanOf(node), fmt.Sprintf(format, m.text(spanOf(node)))}
}

// conditionOf returns the condition of an if or a case, or nil.
func conditionOf(statement ast.Node) ast.Expr {
	switch statement := statement.(type) {
	case *ast.IfStmt:
		return statement.Cond
	case *ast.CaseClause:
		if len(statement.List) == 1 {
			return statement.List[0]
		}
	}
	return nil
}

// errorOf returns the expression whose error the statement returns, declares or tests, or nil.
func errorOf(statement ast.Node) ast.Expr {
	switch statement := statement.(type) {
	case *ast.ReturnStmt:
		if len(statement.Results) > 0 {
			return statement.Results[len(statement.Results)-1]
		}
	case *ast.IfStmt:
		return errorOf(statement.Init)
	case *ast.AssignStmt:
		name, ok := statement.Lhs[0].(*ast.Ident)
		if ok && len(statement.Lhs) == 1 && strings.HasSuffix(strings.ToLower(name.Name), "err") {
			return statement.Rhs[0]
		}
	}
	return nil
}

// droppedOperand has, for each operator, the form of an operand that changes nothing.
var droppedOperand = map[token.Token]string{
	token.LAND: "(true || %s)",
	token.LOR:  "(false && %s)",
	token.OR:   "(0 & %s)",
}

func (m marker) dropPart(within span, path string) (edit, error) {
	first, rest, nested := strings.Cut(path, ".")
	parts, separator := m.partsIn(within)
	number, err := strconv.Atoi(first)
	if err != nil || number < 1 || number > len(parts) {
		return edit{}, fmt.Errorf("%s has %d parts, and no part %s", m.text(within), len(parts), first)
	}
	part := parts[number-1]
	switch {
	case nested:
		return m.dropPart(spanOf(part), rest)
	case separator != token.COMMA:
		return m.wrap(part, droppedOperand[separator]), nil
	case m.source[m.lines.Offset(part.End())] == ',':
		return edit{span{part.Pos(), part.End() + 1}, ""}, nil
	}
	return edit{spanOf(part), ""}, nil
}

// partsIn returns the members of the outermost list in the span, and what separates them.
func (m marker) partsIn(within span) (parts []ast.Expr, separator token.Token) {
	for node := range ast.Preorder(m.file) {
		members, separator := membersOf(node)
		for _, member := range members {
			if member.Pos() >= within.start && member.End() <= within.end && spanOf(member) != within {
				parts = append(parts, member)
			}
		}
		if len(parts) > 0 {
			return parts, separator
		}
	}
	return nil, token.ILLEGAL
}

func membersOf(node ast.Node) (members []ast.Expr, separator token.Token) {
	switch node := node.(type) {
	case *ast.CompositeLit:
		return node.Elts, token.COMMA
	case *ast.CallExpr:
		if len(node.Args) > 1 {
			return node.Args, token.COMMA
		}
	case *ast.BinaryExpr:
		if droppedOperand[node.Op] != "" {
			return operands(node, node.Op), node.Op
		}
	}
	return nil, token.ILLEGAL
}

func operands(expression ast.Expr, operator token.Token) []ast.Expr {
	if chain, ok := expression.(*ast.BinaryExpr); ok && chain.Op == operator {
		return append(operands(chain.X, operator), chain.Y)
	}
	return []ast.Expr{expression}
}
