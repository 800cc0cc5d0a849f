package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/packaging"
)

const (
	authorityUnit = "host-authority.service"
	bridgeUnit    = "host-authority-bridge.service"
)

// Systemd is this user's service manager.
type Systemd struct {
	home   string
	config *settings.Settings
}

// FindSystemd returns the manager, or why the user units cannot serve config here.
func FindSystemd(ctx context.Context, config *settings.Settings) (*Systemd, error) {
	home := os.Getenv("HOME")
	output, err := systemctl(ctx, "show-environment")
	manager := strings.Split(output, "\n")
	restricted, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	needsEscape := func(r rune) bool { return strings.ContainsRune(`"\%:`, r) || unicode.IsControl(r) }
	switch {
	// Another home's manager would run another home's programs.
	case err != nil || !slices.Contains(manager, "HOME="+home):
		return nil, errors.New("this user has no systemd")
	case strings.TrimSpace(string(restricted)) == "1":
		return nil, errors.New("this system does not let a user's systemd confine them")
	case !slices.Contains(manager, "XDG_RUNTIME_DIR="+filepath.Dir(config.RunDir)) ||
		filepath.Base(config.RunDir) != "host-authority":
		return nil, errors.New("the systemd units keep the sockets elsewhere than AUTHORITY_RUN_DIR")
	case strings.ContainsFunc(config.File+config.DataDir+config.IPCDir, needsEscape):
		return nil, errors.New("a directory's name holds a character that is special to systemd")
	}
	return &Systemd{home: home, config: config}, nil
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, "systemctl", append([]string{"--user"}, args...)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("systemctl --user %s: %w\n%s", strings.Join(args, " "), err, output)
	}
	return string(output), nil
}

// IsActive reports whether systemd runs the authority.
func (*Systemd) IsActive(ctx context.Context) bool {
	_, err := systemctl(ctx, "is-active", authorityUnit)
	return err == nil
}

// Restart returns once both programs are serving.
func (*Systemd) Restart(ctx context.Context) error {
	_, err := systemctl(ctx, "restart", authorityUnit, bridgeUnit)
	if err != nil {
		return fmt.Errorf("%wSee journalctl --user -u 'host-authority*'", err)
	}
	return nil
}

// Units installs and enables the two units. One that the owner may have edited is kept by default.
func (i *Installer) Units(ctx context.Context, systemd *Systemd) error {
	if err := i.writeUnits(systemd); err != nil {
		return err
	}
	// This reloads the units too.
	_, err := systemctl(ctx, "enable", authorityUnit, bridgeUnit)
	return err
}

func (i *Installer) writeUnits(systemd *Systemd) error {
	dir := filepath.Join(systemd.home, ".config/systemd/user")
	files := []file{
		{filepath.Join(dir, authorityUnit), packaging.AuthorityUnit},
		{filepath.Join(dir, bridgeUnit), packaging.BridgeUnit},
	}
	if err := i.put("the systemd units", files, 0o644, false); err != nil {
		return err
	}
	for _, dropIn := range systemd.dropIns(dir) {
		if err := i.put("the list of directories", []file{dropIn}, 0o644, true); err != nil {
			return err
		}
	}
	return nil
}

// dropIns tell each unit of directories that are not where it expects them. Once
// there are such files they are kept up to date, even if the directories move back.
func (s *Systemd) dropIns(dir string) []file {
	const (
		authority = "[Service]\nEnvironment=\"XDG_CONFIG_HOME=%s\"\nBindPaths=\"%s\" \"%s\"\n"
		bridge    = "[Service]\nEnvironmentFile=\nEnvironment=\"AUTHORITY_IPC_DIR=%s\"\nBindPaths=\"%[1]s\"\n"
	)
	c, usual := s.config, filepath.Join(s.home, ".local/state/host-authority")
	path := func(unit string) string { return filepath.Join(dir, unit+".d", "setup.conf") }
	files := []file{
		{path(authorityUnit), fmt.Appendf(nil, authority, c.ConfigHome(), c.DataDir, c.IPCDir)},
		{path(bridgeUnit), fmt.Appendf(nil, bridge, c.IPCDir)},
	}
	moved := c.DataDir != usual || c.IPCDir != usual+"/ipc" || c.ConfigHome() != filepath.Join(s.home, ".config")
	if _, err := os.Lstat(files[0].path); !moved && err != nil {
		return nil
	}
	return files
}
