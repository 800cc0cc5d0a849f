package install_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/cli/install"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAProgramIsReplacedOnlyIfTheOwnerAgrees(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	unpacked := filepath.Join(t.TempDir(), "authority")
	for _, step := range []struct {
		version, want string
		agree, asked  bool
	}{{"1", "1", false, false}, {"1", "1", false, false}, {"2", "1", false, true}, {"2", "2", true, true}} {
		for _, path := range []string{unpacked, install.BridgeBeside(unpacked)} {
			expect.OK(t, os.WriteFile(path, []byte(step.version), 0o600))
		}
		asked := false
		installer := install.Installer{Say: t.Logf, Confirm: func(string, bool) bool { asked = true; return step.agree }}
		installed, err := installer.Programs(unpacked)
		expect.OK(t, err)
		expect.Equal(t, asked, step.asked)
		for _, path := range []string{installed, install.BridgeBeside(installed)} {
			content, err := os.ReadFile(path)
			expect.OK(t, err)
			expect.Equal(t, string(content), step.want)
		}
	}
}
