//go:build mutants

package mutants

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
)

var long = flag.Bool("long", false, "build and test each mutant, rather than only see that it can be made")

const module = "github.com/host-authority/host-authority"

// quickBuild leaves out optimization and debugging data, because building takes most of a mutant's time.
const quickBuild = "-buildvcs=false -trimpath -ldflags=-s '-gcflags=" + module + "/...=-N -l -dwarf=false'"

// A mutant is a line of a list, with the edit that it stands for.
type mutant struct {
	marker
	removal edit
	command
}

// A command names the tests that must notice a mutant.
type command struct{ dir, tests string }

func TestMutants(t *testing.T) {
	began := time.Now()
	mutants := readMutants(t)
	if t.Failed() {
		return
	}
	unmutated := &baseline{dir: t.TempDir()}
	var tried, caught atomic.Int64
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			t.Logf("%s\n- %s\n+ %s", m.marker, m.text(m.removal.span), m.removal.text)
			if *long {
				t.Parallel()
				tried.Add(1)
				expect.OK(t, unmutated.passes(m.command))
				m.mustFail(t)
				caught.Add(1)
			}
		})
	}
	if *long {
		t.Cleanup(func() {
			fmt.Printf("%d checks removed, %d caught, in %s\n", tried.Load(), caught.Load(), time.Since(began).Round(time.Second))
		})
	}
}

var listLine = regexp.MustCompile(`^([a-z0-9-]+) +(\S+) +(\S+) *(.*)$`)

// readMutants pairs each marker with its line in the lists, and fails unless they match one to one.
func readMutants(t *testing.T) (mutants []mutant) {
	internal, err := filepath.Abs("../../..")
	markers, findErr := findMarkers(filepath.Dir(internal))
	lists, globErr := filepath.Glob("testdata/*.txt")
	expect.OK(t, err, findErr, globErr)
	unlisted := map[string]marker{}
	for _, m := range markers {
		if other, taken := unlisted[m.name]; taken {
			t.Errorf("%s marks both %s and %s", m.name, other, m)
		}
		unlisted[m.name] = m
	}
	for _, list := range lists {
		text, err := os.ReadFile(list)
		expect.OK(t, err)
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
				continue
			}
			fields := listLine.FindStringSubmatch(line)
			if fields == nil {
				t.Errorf("%s: %q is not NAME PACKAGE TESTS [HOW]", list, line)
				continue
			}
			name, dir, tests, how := fields[1], fields[2], fields[3], fields[4]
			m, marked := unlisted[name]
			if !marked {
				t.Errorf("%s: %s has no marker, or is listed twice", list, name)
				continue
			}
			delete(unlisted, name)
			removal, err := m.removal(how)
			if err != nil {
				t.Errorf("%s: %s: %v", m, name, err)
			}
			mutants = append(mutants, mutant{m, removal, command{filepath.Join(internal, dir), tests}})
		}
	}
	for name, m := range unlisted {
		t.Errorf("%s: %s is in no list in testdata", m, name)
	}
	return mutants
}

// A baseline runs commands on the unmutated code, since only a test that
// passes there says anything by failing on a mutant. It builds everything once.
type baseline struct {
	dir   string
	steps sync.Map // of each step's func() error, by name
}

// once does the named step for the first caller, and gives every caller its result.
func (b *baseline) once(name string, step func() error) error {
	first, _ := b.steps.LoadOrStore(name, sync.OnceValue(step))
	return first.(func() error)()
}

func (b *baseline) passes(c command) error {
	env := []string{"GOFLAGS=" + quickBuild, "AUTHORITY_TEST_BIN=" + b.dir}
	binary := filepath.Join(b.dir, strings.ReplaceAll(c.dir, "/", "_")+".test")
	if err := errors.Join(
		b.once(b.dir, func() error { return c.build(env, "build", "-o", b.dir, module+"/cmd/...") }),
		b.once(binary, func() error { return c.build(env, "test", "-c", "-vet=off", "-o", binary) }),
	); err != nil {
		return err
	}
	return b.once(binary+" "+c.tests, func() error {
		switch output, err := c.test(env, binary); {
		case err != nil:
			return fmt.Errorf("%s fails with no check removed: %w\n%s", c.tests, err, output)
		case strings.Contains(output, "no tests to run") || !strings.Contains(output, "--- PASS"):
			return fmt.Errorf("%s runs no test in %s:\n%s", c.tests, c.dir, output)
		}
		return nil
	})
}

func (m mutant) mustFail(t *testing.T) {
	dir := t.TempDir()
	source, overlay, binary := dir+"/mutant.go", dir+"/overlay.json", dir+"/mutant.test"
	expect.OK(t,
		os.WriteFile(source, []byte(m.apply(m.removal)), 0o600),
		os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace":{%q:%q}}`, m.path, source), 0o600))
	// Through GOFLAGS, so that the programs which a test builds are mutants too.
	env := []string{"GOFLAGS=" + quickBuild + " -overlay=" + overlay, "AUTHORITY_TEST_BIN="}
	expect.OK(t, m.build(env, "test", "-c", "-vet=off", "-o", binary))
	switch output, err := m.test(env, binary); {
	case strings.Contains(output, "building the programs"):
		t.Fatalf("the mutant does not build:\n%s", output)
	case err == nil || strings.Contains(output, "panic: test timed out"):
		t.Fatalf("%s did not notice:\n%s", m.tests, output)
	default:
		t.Log(output)
	}
}

func (c command) build(env []string, args ...string) error {
	if output, err := c.run(env, "go", args...); err != nil {
		return fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return nil
}

func (c command) test(env []string, binary string) (string, error) {
	return c.run(env, binary, "-test.run="+c.tests, "-test.v", "-test.failfast", "-test.timeout=5m")
}

func (c command) run(env []string, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = c.dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}
