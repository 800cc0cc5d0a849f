package demo_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestTheDemoRunsAndTheTourGoesOnFromIt(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	demo := h.Start(h.Command("authority", "demo", "--keep"))
	expect.Eventually(t, "the demo is over", func() bool { return demo.Exited() || strings.Contains(demo.Output(), "Ctrl-C") })
	expect.Says(t, demo.Output(), "container of its own", "12. The other is cancelled",
		"phone | [Once] [Always] [Deny]", "phone | Paused.", "low tire pressure", "Every step turned out as told")

	env := regexp.MustCompile(`\. (/\S+/env)\n`).FindStringSubmatch(demo.Output())
	shell := func(script string) *exec.Cmd { return exec.Command("sh", "-ec", env[0]+script) }
	tour := h.Start(shell(tourCommands(t)))
	expect.Eventually(t, "the tour is over", func() bool {
		list := testbed.Finish(t, shell("authority approvals list --json")).Stdout
		if id := regexp.MustCompile(`"id": *"(\w+)"`).FindStringSubmatch(list); id != nil {
			testbed.Finish(t, shell("authority approvals approve "+id[1]))
		}
		return tour.Exited()
	})
	expect.Says(t, tour.Output(), "waiting for the owner", "Red: unlock confirmed", "milk; rm -rf x\neggs",
		"would be raised from 80% to 91%", "is raised from 80% to 91%")
	expect.Eventually(t, "the task has run", func() bool {
		return strings.Contains(testbed.Finish(t, shell("authority tasks show plants")).Stdout, "| Water the plants")
	})
	expect.Equal(t, []int{testbed.Finish(t, shell("authority doctor")).Code, demo.Stop()}, []int{0, 0})
	for _, dir := range []string{filepath.Dir(env[1]), h.DataDir} {
		_, err := os.Stat(dir)
		expect.Equal(t, os.IsNotExist(err), true)
	}
}

// tourCommands returns what the tour has its reader type in the third terminal.
func tourCommands(t *testing.T) string {
	page, err := os.ReadFile("../../../docs/tour.md")
	expect.OK(t, err)
	_, steps, _ := strings.Cut(string(page), "## Approve an unlock")
	var script strings.Builder
	command := regexp.MustCompile(`(?m)^ +(?:\$ )?(authority (?:.*\\\n)*.*\n)`)
	for _, match := range command.FindAllStringSubmatch(steps, -1) {
		script.WriteString(match[1])
	}
	return script.String()
}

func TestTheDemoFailsAtTheFirstStepThatCannotWork(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	for _, tool := range []string{"sh", "cat", "mv", "rm", "sleep"} { // but no bubblewrap
		path, err := exec.LookPath(tool)
		expect.OK(t, err, os.Symlink(path, filepath.Join(h.Root, tool)))
	}
	demo := h.Command("authority", "demo")
	demo.Env = append(demo.Env, "PATH="+h.Root)
	result := testbed.Finish(t, demo)
	expect.Says(t, result.Stdout, "the agents run on the host", `"uncertain"`)
	expect.Says(t, result.Stderr, "the demo failed", "bubblewrap")
	expect.Equal(t, result.Code, 1)
}
