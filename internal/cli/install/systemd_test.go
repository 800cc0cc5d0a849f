package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/packaging"
)

func TestTheUnitsAreWrittenOnceAndAnEditedOneIsKept(t *testing.T) {
	r := newRig(t)
	expect.Equal(t, r.write(), true)
	expect.Equal(t, r.read(authorityUnit), string(packaging.AuthorityUnit))
	expect.Equal(t, r.read(bridgeUnit), string(packaging.BridgeUnit))
	expect.Equal(t, r.read(authorityUnit+".d/setup.conf"), "")

	expect.OK(t, os.WriteFile(r.path(bridgeUnit), []byte("edited"), 0o600))
	expect.Equal(t, r.write(), false)
	expect.Equal(t, r.read(bridgeUnit), "edited")
}

func TestTheUnitsFollowDirectoriesThatMoveAndMoveBack(t *testing.T) {
	r := newRig(t)
	for _, ipc := range []string{"/srv/my agents/ipc", r.config.IPCDir} {
		r.config.IPCDir = ipc
		expect.Equal(t, r.write(), true)
		expect.Says(t, r.read(authorityUnit+".d/setup.conf"), `BindPaths="`+r.config.DataDir+`" "`+ipc+`"`)
		expect.Says(t, r.read(bridgeUnit+".d/setup.conf"), `"AUTHORITY_IPC_DIR=`+ipc+`"`, `BindPaths="`+ipc+`"`)
	}
}

func TestSystemdAcceptsTheUnitsAndTheirDropIns(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed")
	}
	r := newRig(t)
	r.config.DataDir, r.config.IPCDir = "/srv/my data", "/srv/my agents/ipc"
	r.write()
	for _, program := range []string{"authority", "ipc-bridge"} { // verify wants them to exist
		expect.OK(t, file{path: filepath.Join(r.home, ".local/bin", program)}.write(0o700))
	}
	verify := func() string {
		cmd := exec.Command("systemd-analyze", "--user", "--generators=no", "verify", authorityUnit, bridgeUnit)
		cmd.Env = []string{"HOME=" + r.home, "XDG_RUNTIME_DIR=" + t.TempDir()}
		output, err := cmd.CombinedOutput()
		expect.OK(t, err)
		return string(output)
	}
	expect.Equal(t, verify(), "")

	// A fault in a drop-in is only a warning, so show that one would be seen.
	r.config.IPCDir = "relative"
	r.write()
	expect.Says(t, verify(), "setup.conf")
}
