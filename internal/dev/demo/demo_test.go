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

func TestTheDemoRunsAndWhatItKeepsWorks(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	demo := h.Start(h.Command("authority", "demo", "--keep"))
	testbed.Eventually(t, "the demo is over", func() bool { return demo.Exited() || strings.Contains(demo.Output(), "Ctrl-C") })
	expect.Says(t, demo.Output(), "container of its own", "12. The other is cancelled",
		"phone | [Always] [Deny] [Once]", "phone | Paused.", "low tire pressure", "Every step turned out as told")

	firstTwo := regexp.MustCompile(`\. (/\S+/env)\n.*`).FindStringSubmatch(demo.Output())
	result := testbed.Finish(t, exec.Command("sh", "-ec", firstTwo[0]+"\nauthority doctor\nauthority charging plan"))
	expect.Says(t, result.Stdout+result.Stderr, "Red: lock confirmed", "would be raised from 80% to 91%")
	expect.Equal(t, []int{result.Code, demo.Stop()}, []int{0, 0})
	for _, dir := range []string{filepath.Dir(firstTwo[1]), h.DataDir} {
		_, err := os.Stat(dir)
		expect.Equal(t, os.IsNotExist(err), true)
	}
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
