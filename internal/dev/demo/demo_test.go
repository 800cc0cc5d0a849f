package demo_test

import (
	"fmt"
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

const prompt = "To press a button"

func TestTheDemoRunsAndTheTourGoesOnFromIt(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	cmd := h.Command("authority", "demo", "--keep")
	cmd.Env = append(cmd.Env, "TMPDIR="+h.Root)
	keyboard := expect.Must(cmd.StdinPipe())
	demo := h.Start(cmd)
	typeLine := func(line string) { expect.Must(fmt.Fprintln(keyboard, line)) }
	await := func(part string, count int) {
		t.Helper()
		expect.Eventually(t, "the demo says "+part, func() bool {
			return demo.Exited() || strings.Count(demo.Output(), part) >= count
		})
	}
	await("Ctrl-C", 1)
	expect.Says(t, demo.Output(), "container of its own", "12. The other is cancelled",
		"phone | [Once] [Always] [Deny]", "phone | Paused.", "low tire pressure", "Every step turned out as told")

	env := regexp.MustCompile(`\. (/\S+/env)\n`).FindStringSubmatch(demo.Output())
	shell := func(script string) *exec.Cmd { return exec.Command("sh", "-ec", env[0]+script) }
	tour := h.Start(shell(tourCommands(t)))
	expect.Equal(t, filepath.Dir(filepath.Dir(env[1])), h.Root)
	await(prompt, 1)
	typeLine("yes")
	await("Type one of: Once, Always, Deny.", 1)
	typeLine(" once\r")
	await(prompt, 2)
	typeLine("O")
	expect.Eventually(t, "the tour is over", tour.Exited)
	expect.Says(t, tour.Output(), "waiting for the owner", "Red: unlock confirmed", "milk; rm -rf x\neggs",
		"would be raised from 80% to 91%", "is raised from 80% to 91%")
	expect.Eventually(t, "the task has run", func() bool {
		return strings.Contains(testbed.Finish(t, shell("authority tasks show plants")).Stdout, "| Water the plants")
	})

	// A question that was answered in a terminal leaves nothing to press.
	ask := func(count int, answer string) string {
		t.Helper()
		unlock := h.Start(shell("authority exec family -- ipc-bridge agent control unlock"))
		await(prompt, count)
		list := testbed.Finish(t, shell("authority approvals list --json")).Stdout
		id := regexp.MustCompile(`"id": *"(\w+)"`).FindStringSubmatch(list)[1]
		testbed.Finish(t, shell("authority approvals "+answer+" "+id))
		unlock.Exit()
		return unlock.Output()
	}
	expect.Says(t, ask(3, "deny"), "did not allow")
	await("denied unlock Red", 1)
	typeLine("once")
	await("No question is open", 1)
	typeLine("/pause")
	await("phone | Paused.", 2)
	testbed.Finish(t, shell("authority resume"))
	expect.OK(t, keyboard.Close())
	await("Nothing can be typed here", 1)
	expect.Says(t, ask(4, "approve"), "unlock confirmed")

	expect.Equal(t, []int{testbed.Finish(t, shell("authority doctor")).Code, demo.Stop()}, []int{0, 0})
	for _, dir := range []string{filepath.Dir(env[1]), h.DataDir} {
		_, err := os.Stat(dir)
		expect.Equal(t, os.IsNotExist(err), true)
	}
}

// tourCommands returns what the tour has its reader type in the second terminal.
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
	tooLong := filepath.Join(h.Root, strings.Repeat("x", 100)) // for a socket
	expect.OK(t, os.Mkdir(tooLong, 0o700))
	demo := h.Command("authority", "demo")
	demo.Env = append(demo.Env, "PATH="+h.Root, "TMPDIR="+tooLong)
	result := testbed.Finish(t, demo)
	expect.Says(t, result.Stdout, "in /tmp/authority-demo-", "the agents run on the host", `"uncertain"`)
	expect.Says(t, result.Stderr, "the demo failed", "bubblewrap")
	expect.Equal(t, result.Code, 1)
}
