package mount

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/state"
)

const (
	configuredSetting = "configured-paths"
	maxRemembered     = 16
)

// configured is the paths that the data directory's settings have named. While
// the service is stopped, plans are made from the owner's shell, which may lack
// the service's settings; what those named must stay guarded all the same.
type configured struct {
	IPCRoots   []string `json:"ipc_roots"`
	Allowlists []string `json:"allowlists"`
	SocketDirs []string `json:"socket_dirs"`
	KeyFiles   []string `json:"key_files"`
	Registries []string `json:"registries"`
}

// Remember stores what later plans must go on guarding: the paths that the
// present settings name, and whether private content is retained. Plan does so too.
func (p Planner) Remember() error {
	_, err := p.remember()
	return err
}

// remember returns the present paths, and the earlier ones that still exist.
func (p Planner) remember() (known configured, err error) {
	var stored string
	err = p.Core.DB.Read(func(tx *state.Tx) (err error) {
		if stored, err = tx.Setting(configuredSetting); err != nil || stored == "" {
			return err
		}
		return json.Unmarshal([]byte(stored), &known)
	})
	if err != nil {
		return known, err
	}
	config := p.Core.Settings
	toGuard := configured{
		IPCRoots:   merge(&known.IPCRoots, config.IPCDir),
		Allowlists: merge(&known.Allowlists, config.MountAllowlist),
		SocketDirs: merge(&known.SocketDirs, filepath.Dir(config.AgentSocket()), filepath.Dir(config.AdminSocket())),
		KeyFiles:   merge(&known.KeyFiles, config.OneCLI.APIKeyFile),
		Registries: merge(&known.Registries, config.HarnessRegistry),
	}
	now, err := json.Marshal(known)
	if err == nil && string(now) != stored {
		err = p.Core.DB.Write(func(tx *state.Tx) error { return tx.SetSetting(configuredSetting, string(now)) })
	}
	if err != nil {
		return known, err
	}
	return toGuard, p.noteRetention()
}

func merge(known *[]string, present ...string) (toGuard []string) {
	for _, path := range present {
		if filepath.IsAbs(path) && !slices.Contains(*known, path) {
			*known = append(*known, path)
		}
	}
	for _, path := range *known {
		if _, err := os.Lstat(path); err == nil || slices.Contains(present, path) {
			toGuard = append(toGuard, path)
		}
	}
	*known = (*known)[max(0, len(*known)-maxRemembered):]
	return toGuard
}
