package manual

import (
	"fmt"
	"go/ast"
	"go/build"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	root     = "../../.."
	internal = "github.com/host-authority/host-authority/internal/"
)

// source reads the product's packages as text, which is the only way to reach
// an unexported constant. It compiles nothing, and is a types.Importer.
type source struct {
	positions *token.FileSet
	packages  map[string]*types.Package
	files     map[string][]*ast.File
}

func newSource() *source {
	return &source{token.NewFileSet(), map[string]*types.Package{}, map[string][]*ast.File{}}
}

// directoryOf finds only the product's own packages and time, since no limit is made of anything else.
func directoryOf(path string) (string, error) {
	if inner, isOwn := strings.CutPrefix(path, internal); isOwn {
		return filepath.Join(root, "internal", inner), nil
	}
	if path != "time" {
		return "", fmt.Errorf("%s is not loaded", path)
	}
	goRoot, err := exec.Command("go", "env", "GOROOT").Output() // a test built with -trimpath does not know it
	return filepath.Join(strings.TrimSpace(string(goRoot)), "src", path), err
}

func (s *source) Import(path string) (*types.Package, error) {
	if loaded := s.packages[path]; loaded != nil {
		return loaded, nil
	}
	dir, err := directoryOf(path)
	if err != nil {
		return nil, err
	}
	linux := build.Default
	linux.GOOS = "linux"
	listed, err := linux.ImportDir(dir, 0)
	if err != nil {
		return nil, err
	}
	for _, name := range listed.GoFiles {
		file, err := parser.ParseFile(s.positions, filepath.Join(dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		s.files[path] = append(s.files[path], file)
	}
	// The missing imports cause errors. A constant that they touch is unknown, which value refuses.
	config := types.Config{Importer: s, IgnoreFuncBodies: true, Error: func(error) {}}
	s.packages[path], _ = config.Check(path, s.positions, s.files[path], nil)
	return s.packages[path], nil
}

// value is that of a constant such as wire/ipc.maxIDBytes.
func (s *source) value(name string) (constant.Value, error) {
	dir, identifier, _ := strings.Cut(name, ".")
	loaded, err := s.Import(internal + dir)
	if err != nil {
		return nil, err
	}
	found, ok := loaded.Scope().Lookup(identifier).(*types.Const)
	if !ok || found.Val().Kind() == constant.Unknown {
		return nil, fmt.Errorf("%s is not a constant", name)
	}
	return found.Val(), nil
}

// stringsOfType is the value of each constant of a string type, in the order of the source.
func (s *source) stringsOfType(dir, typeName string) (values []string, err error) {
	err = s.inspect(dir, func(node ast.Node) {
		if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 && types.ExprString(spec.Type) == typeName {
			values = append(values, literal(spec.Values[0]))
		}
	})
	return values, err
}

// inspect visits every node of a package's files.
func (s *source) inspect(dir string, visit func(ast.Node)) error {
	if _, err := s.Import(internal + dir); err != nil {
		return err
	}
	for _, file := range s.files[internal+dir] {
		for node := range ast.Preorder(file) {
			visit(node)
		}
	}
	return nil
}

// literal is the text of a string literal, and empty for any other expression.
func literal(expression ast.Expr) string {
	if text, ok := expression.(*ast.BasicLit); ok && text.Kind == token.STRING {
		return constant.StringVal(constant.MakeFromLiteral(text.Value, text.Kind, 0))
	}
	return ""
}
