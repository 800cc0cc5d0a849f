package install

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// rig is a home with the usual directories, and an owner who gives each default answer.
type rig struct {
	*Systemd
	t *testing.T
}

func newRig(t *testing.T) rig {
	home := t.TempDir()
	data := filepath.Join(home, ".local/state/host-authority")
	config := &settings.Settings{DataDir: data, IPCDir: data + "/ipc", File: home + "/.config/host-authority/env"}
	return rig{&Systemd{home: home, config: config}, t}
}

func (r rig) write() (changed bool) {
	installer := Installer{Say: r.t.Logf, Confirm: func(_ string, fallback bool) bool { return fallback }}
	expect.OK(r.t, installer.writeUnits(r.Systemd))
	return installer.Changed
}

func (r rig) path(name string) string { return filepath.Join(r.home, ".config/systemd/user", name) }

func (r rig) read(name string) string {
	saved, _ := os.ReadFile(r.path(name))
	return string(saved)
}
