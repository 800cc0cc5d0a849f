package program

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// lay makes executable files under root, or links where the contents start with "->". @ stands for root.
func lay(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, contents := range files {
		path, contents := filepath.Join(root, name), strings.ReplaceAll(contents, "@/", root+"/")
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if target, isLink := strings.CutPrefix(contents, "->"); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(contents), 0o700)
		}
		expect.OK(t, err)
	}
}

func TestLocate(t *testing.T) {
	for name, test := range map[string]struct {
		files       map[string]string
		environment string
		shown, own  []string
	}{
		"a link into a venv on a private Python": {map[string]string{
			"tool": "->venv/bin/tool", "venv/bin/tool": "#!@/venv/bin/python\n", "venv/bin/python": "->@/py/bin/python3",
			"venv/pyvenv.cfg": "home = @/py/bin\r\n", "py/bin/python3": "", "py/lib/python3.11/os.py": "", "py/conda-meta/history": "",
		}, "venv", []string{"py", "venv"}, []string{"py/bin/python3", "venv"}},
		"a Python installed straight under .local": {map[string]string{
			"tool": "#!@/venv/bin/python\n", "venv/bin/python": "->@/.local/bin/python3", "venv/pyvenv.cfg": "home = @/.local/bin",
			".local/bin/python3": "", ".local/lib/python3.11/os.py": "",
		}, "venv", []string{".local/bin/python3", ".local/lib", "tool", "venv"}, []string{".local/bin/python3", "tool", "venv"}},
		"a venv whose home is no installation": {map[string]string{
			"tool": "->venv/bin/tool", "venv/bin/tool": "", "venv/pyvenv.cfg": "home = @/documents/bin", "documents/bin/python": "",
		}, "venv", []string{"venv"}, []string{"venv"}},
		"an interpreter with a space in its path": {map[string]string{
			"tool": "#!/bin/sh\n'''exec' \"@/a b/python\" \"$0\" \"$@\"\n' '''\n", "a b/python": "",
		}, "", []string{"a b/python", "tool"}, []string{"a b/python", "tool"}},
		"a conda environment": {map[string]string{
			"tool": "->env/bin/tool", "env/bin/tool": "", "env/conda-meta/history": "",
		}, "env", []string{"env"}, []string{"env"}},
		"a prefix that is no environment": {map[string]string{
			"tool": "->local/bin/tool", "local/bin/tool": "", "local/lib/python3.11/dist-packages/a.py": "", "local/etc/secret": "",
		}, "", []string{"local/bin/tool", "local/lib/python3.11/dist-packages"}, []string{"local/bin/tool", "local/lib/python3.11/dist-packages"}},
	} {
		t.Run(name, func(t *testing.T) {
			root := hostpath.Real(t.TempDir())
			t.Setenv("HOME", root)
			lay(t, root, test.files)
			relative := func(paths ...string) (names []string) {
				for _, path := range slices.Sorted(slices.Values(paths)) {
					names = append(names, strings.TrimPrefix(path, root+"/"))
				}
				return names
			}
			i := expect.Must(Locate(filepath.Join(root, "tool"), nil))
			want := [][]string{{test.environment}, test.shown, test.own}
			if diff := cmp.Diff(want, [][]string{relative(i.Environment), relative(i.Real...), relative(i.Own...)}); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLocateEndsOnLoops(t *testing.T) {
	root := t.TempDir()
	lay(t, root, map[string]string{"link": "->link", "script": "#!@/script\n"})
	for _, name := range []string{"link", "script"} {
		if _, err := Locate(filepath.Join(root, name), nil); err == nil {
			t.Errorf("%s was located", name)
		}
	}
}

var tree = map[string]string{"a": "one", "dir/b": "two", "dir/link": "->b"}

func TestDigestFollowsEveryChange(t *testing.T) {
	for name, change := range map[string]func(root string) error{
		"same size and mtime": func(root string) error {
			before := expect.Must(os.Stat(root + "/dir/b")).ModTime()
			lay(t, root, map[string]string{"dir/b": "owt"})
			return os.Chtimes(root+"/dir/b", before, before)
		},
		"mode":      func(root string) error { return os.Chmod(root+"/dir/b", 0o600) },
		"new file":  func(root string) error { return os.WriteFile(root+"/dir/c", nil, 0o600) },
		"removal":   func(root string) error { return os.Remove(root + "/dir/b") },
		"rename":    func(root string) error { return os.Rename(root+"/dir/b", root+"/dir/c") },
		"hard link": func(root string) error { return os.Link(root+"/a", root+"/c") },
		"link target": func(root string) error {
			lay(t, root, map[string]string{"new": "->../a"})
			return os.Rename(root+"/new", root+"/dir/link")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			lay(t, root, tree)
			var digester Digester
			later := time.Now().Add(time.Hour)
			before := expect.Must(digester.digest([]string{root}, later))
			time.Sleep(20 * time.Millisecond) // a tick of the file system's clock
			expect.OK(t, change(root))
			if after := expect.Must(digester.digest([]string{root}, later)); after == before || after != expect.Must(new(Digester).digest([]string{root}, later)) {
				t.Error("the digest is not that of the changed tree")
			}
		})
	}
}

// A wrong sum in the cache stands in for a change that left the ctime as it was.
func TestSumIsReusedOnlyOnceItsCtimeIsSafelyPast(t *testing.T) {
	root := t.TempDir()
	lay(t, root, tree)
	paths, written := []string{root + "/a"}, expect.Must(os.Stat(root+"/a")).ModTime()
	for age, wantReused := range map[time.Duration]bool{settleTime / 2: false, 2 * settleTime: true} {
		var digester Digester
		right := expect.Must(digester.digest(paths, written.Add(age)))
		for version := range digester.known {
			digester.known[version] = file{}
		}
		if reused := expect.Must(digester.digest(paths, written.Add(time.Hour))) != right; reused != wantReused {
			t.Errorf("a sum taken after %v: reused is %v", age, reused)
		}
	}
}

func TestWarmDigestEqualsAColdOne(t *testing.T) {
	base := t.TempDir()
	expect.Property(t, func(t *rapid.T) {
		root := expect.Must(os.MkdirTemp(base, "")) //nolint:usetesting // one for each case
		var warm Digester
		for step := range 6 {
			path := filepath.Join(root, filepath.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 3).Draw(t, "path")...))
			// A step that the tree's shape forbids changes nothing, which is a case too.
			_ = os.RemoveAll(path)
			if rapid.Bool().Draw(t, "write") {
				_ = os.MkdirAll(filepath.Dir(path), 0o700)
				_ = os.WriteFile(path, fmt.Append(nil, step), 0o600)
			}
			if expect.Must(warm.Digest(&Installation{Own: []string{hostpath.Real(root)}})) != expect.Must(DigestTree(root)) {
				t.Fatal("they differ")
			}
		}
	})
}

func TestDigestRefusesSocketsAndEndlessDepth(t *testing.T) {
	root := expect.Must(os.MkdirTemp("", "ha")) //nolint:usetesting // short enough for a socket
	defer os.RemoveAll(root)
	defer expect.Must(net.Listen("unix", root+"/socket")).Close()
	if _, err := DigestTree(root); err == nil || !strings.Contains(err.Error(), "is a socket") {
		t.Errorf("a socket: %v", err)
	}
	lay(t, root, map[string]string{strings.Repeat("d/", maxDepth+1) + "file": ""})
	if _, err := DigestTree(root + "/d"); err == nil || !strings.Contains(err.Error(), "deep") {
		t.Errorf("a deep tree: %v", err)
	}
}
