package manual

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

var repository = os.DirFS(root)

func TestNoLinkIsDeadInTheArchive(t *testing.T) {
	archive := archivedPaths(t)
	pages := map[string]page{}
	for name := range archive {
		if path.Ext(name) == ".md" {
			pages[name] = parsePage(t, name)
		}
	}
	if len(pages["README.md"].links) == 0 {
		t.Fatal("found no README.md with links in what packaging/dist.mk copies")
	}
	for name, p := range pages {
		for _, link := range p.links {
			target, err := url.Parse(link)
			expect.OK(t, err)
			file := name
			if target.Path != "" {
				file = path.Join(path.Dir(name), target.Path)
			}
			switch {
			case target.IsAbs():
			case !archive[file] || path.IsAbs(target.Path):
				t.Errorf("%s links to %s, which is not in the archive", name, link)
			case target.Fragment != "" && !pages[file].anchors[target.Fragment]:
				t.Errorf("%s links to %s, and that page has no such heading", name, link)
			}
		}
	}
}

var mention = regexp.MustCompile(`\b(docs/[\w/-]+\.md)(?:#([\w-]+))?`)

func TestEveryPageThatTheSourceMentionsExists(t *testing.T) {
	for _, top := range []string{"cmd", "examples", "internal", "packaging", "proto"} {
		walk(t, top, func(name string, entry fs.DirEntry) {
			if !entry.Type().IsRegular() {
				return
			}
			for _, match := range mention.FindAllStringSubmatch(expect.ReadFile(t, path.Join(root, name)), -1) {
				file, anchor := match[1], match[2]
				if _, err := fs.Stat(repository, file); err != nil || anchor != "" && !parsePage(t, file).anchors[anchor] {
					t.Errorf("%s mentions %s, which does not exist", name, match[0])
				}
			}
		})
	}
}

// copied matches a line of dist.mk that puts files in every archive, each at its path in the repository.
var copied = regexp.MustCompile(`cp -R (.+) dist/stage/shared/`)

// archivedPaths is the files and directories that the archive takes from the repository.
func archivedPaths(t *testing.T) map[string]bool {
	paths := map[string]bool{}
	for _, match := range copied.FindAllStringSubmatch(expect.ReadFile(t, path.Join(root, "packaging/dist.mk")), -1) {
		for top := range strings.FieldsSeq(match[1]) {
			paths[path.Dir(top)] = true
			walk(t, top, func(name string, _ fs.DirEntry) {
				if !strings.HasSuffix(name, ".pb.go") {
					paths[name] = true
				}
			})
		}
	}
	return paths
}

func walk(t *testing.T, top string, visit func(name string, entry fs.DirEntry)) {
	expect.OK(t, fs.WalkDir(repository, top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == "node_modules" {
			return fs.SkipDir
		}
		visit(name, entry)
		return nil
	}))
}

// page is where a Markdown file links to, and where a link to it can point.
type page struct {
	links   []string
	anchors map[string]bool
}

func parsePage(t *testing.T, name string) page {
	markdown := []byte(expect.ReadFile(t, path.Join(root, name)))
	document := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(markdown))
	p := page{anchors: map[string]bool{}}
	expect.OK(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.Heading:
			p.addAnchor(plainText(node, markdown))
		}
		return ast.WalkContinue, nil
	}))
	return p
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)

// addAnchor names a heading as GitHub does, which numbers those that repeat.
func (p page) addAnchor(heading string) {
	first := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	anchor := first
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", first, n)
	}
	p.anchors[anchor] = true
}

func plainText(node ast.Node, markdown []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(markdown))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, markdown))
	}
	return all.String()
}
