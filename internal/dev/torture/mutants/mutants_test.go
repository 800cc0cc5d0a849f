//go:build mutants

package mutants

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

var long = flag.Bool("long", false, "build and test each mutant, rather than only see that it still applies")

type mutant struct {
	name, file    string
	test          []string
	remove, place []string
}

func parse(text string) (m mutant) {
	for line := range strings.Lines(text) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); key {
		case "#":
			m.name = value
		case "in":
			m.file = value
		case "test":
			m.test = strings.Fields(value)
		case "-":
			m.remove = append(m.remove, value)
		case "+":
			m.place = append(m.place, value)
		}
	}
	return m
}

func TestMutants(t *testing.T) {
	root, err := filepath.Abs("../../../..")
	lists, globErr := filepath.Glob("testdata/*.txt")
	expect.OK(t, err, globErr)
	for _, list := range lists {
		text, err := os.ReadFile(list)
		expect.OK(t, err)
		area, tried, caught := strings.TrimSuffix(filepath.Base(list), ".txt"), 0, 0
		for block := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
			m := parse(block)
			t.Run(area+"/"+m.name, func(t *testing.T) {
				path, remove := filepath.Join(root, m.file), strings.Join(m.remove, "\n")
				source, err := os.ReadFile(path)
				expect.OK(t, err)
				if n := strings.Count(string(source), remove); n != 1 {
					t.Fatalf("%s holds this %d times, so update %s:\n%s", m.file, n, list, remove)
				}
				if *long {
					tried++
					m.mustFail(t, root, path, strings.Replace(string(source), remove, strings.Join(m.place, "\n"), 1))
					caught++
				}
			})
		}
		if tried > 0 {
			fmt.Printf("%s: %d checks removed, %d caught\n", area, tried, caught)
		}
	}
}

func (m mutant) mustFail(t *testing.T, root, path, mutated string) {
	source, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
	expect.OK(t, os.WriteFile(source, []byte(mutated), 0o600), os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace":{%q:%q}}`, path, source), 0o600))
	cmd := exec.Command("go", slices.Concat([]string{"test", "-count=1", "-failfast", "-vet=off", "-timeout=3m"}, m.test)...)
	// Through GOFLAGS, so that the programs which a test builds are mutants too.
	cmd.Dir, cmd.Env = root, append(os.Environ(), "GOFLAGS=-buildvcs=false -overlay="+overlay, "AUTHORITY_TEST_BIN=")
	output, err := cmd.CombinedOutput()
	switch said := string(output); {
	case strings.Contains(said, "[build failed]"), strings.Contains(said, "building the programs"):
		t.Fatalf("the mutant does not build:\n%s", said)
	case err == nil || !strings.Contains(said, "--- FAIL"):
		t.Fatalf("no test noticed:\n%s", said)
	}
}
