package packaging_test

import (
	"encoding/xml"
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

func TestTheExampleNamesOnlyRealSettings(t *testing.T) {
	t.Parallel()
	help := testbed.New(t).Run("--help")
	settings := regexp.MustCompile(`(?m)^#?(\w+)=`).FindAllStringSubmatch(string(expect.Must(os.ReadFile("env.example"))), -1)
	if len(settings) == 0 {
		t.Fatal("the example has no settings")
	}
	for _, setting := range settings {
		if !strings.Contains(help, "($"+setting[1]+")") {
			t.Errorf("%s is not a setting", setting[1])
		}
	}
}

func TestTheLaunchAgentsServeWithTheSettingsFile(t *testing.T) {
	t.Parallel()
	host := testbed.New(t)
	inHome := func(path string) string {
		path = filepath.Join(host.Root, path)
		expect.OK(t, os.MkdirAll(filepath.Dir(path), 0o700))
		return path
	}
	env := string(expect.Must(os.ReadFile("env.example"))) + "DATA_DIR=" + host.DataDir + "\nAUTHORITY_RUN_DIR=" + host.RunDir + "\n"
	expect.OK(t, os.WriteFile(inHome(".config/host-authority/env"), []byte(env), 0o600))
	for _, agent := range []struct{ label, program, ready string }{
		{"authority", "authority", "data=" + host.DataDir},
		{"bridge", "ipc-bridge", "attached to the authority"},
	} {
		var plist struct {
			Arguments []string `xml:"dict>array>string"`
		}
		expect.OK(t, xml.Unmarshal(expect.Must(os.ReadFile("launchd/local.host-authority."+agent.label+".plist")), &plist))
		expect.OK(t, os.Symlink(testbed.Binary(t, agent.program), inHome(".local/bin/"+agent.program)))
		log := inHome("Library/Logs/host-authority." + agent.label + ".log")
		cmd := exec.Command(plist.Arguments[0], plist.Arguments[1:]...)
		cmd.Env = []string{"HOME=" + host.Root}
		process := host.Start(cmd)
		expect.Eventually(t, agent.program+" logs that it serves", func() bool {
			text, _ := os.ReadFile(log)
			return strings.Contains(string(text), agent.ready)
		})
		// launchd signals the process that it started, which must be the program itself.
		defer func() {
			if code := process.Stop(); code != 0 {
				t.Errorf("%s ended with %d at a stop", agent.program, code)
			}
		}()
	}
}
