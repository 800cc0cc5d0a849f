package core

import (
	"errors"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
)

const servedFile = "served.json"

// served is the directories that the service last started with. The owner's
// shell may lack the service's settings, and commands must agree with it.
type served struct {
	DataDir string `json:"data_dir"`
	IPCDir  string `json:"ipc_dir"`
	RunDir  string `json:"run_dir"`
}

// RecordServed stores the service's directories for LastServed.
func (c *Core) RecordServed() error {
	now := served{DataDir: c.Stores.Data.Path(), IPCDir: c.Settings.IPCDir, RunDir: c.Settings.RunDir}
	if readServed(c.Settings.DataDir) == now {
		return nil
	}
	encoded, err := json.Marshal(now)
	if err != nil {
		return err
	}
	return c.Stores.Authority.Replace(servedFile, encoded)
}

// LastServed is config with the directories that its data directory was last
// served with, if it has been. It needs no lock.
func LastServed(config settings.Settings) *settings.Settings {
	// A copy of a data directory must not lead to the original's directories.
	if last := readServed(config.DataDir); last.DataDir == hostpath.Real(config.DataDir) {
		config.IPCDir, config.RunDir = last.IPCDir, last.RunDir
	}
	return &config
}

func readServed(dataDir string) (last served) {
	path := filepath.Join(dataDir, state.AuthorityDir, servedFile)
	saved, _, err := heldfs.ReadPath(path, heldfs.Rule{MaxBytes: 64 << 10, Private: true})
	if err != nil || json.Unmarshal(saved, &last) != nil {
		return served{}
	}
	return last
}

// IsServing reports whether a service holds the data directory, or is waiting to.
func IsServing(dataDir string) bool {
	dir, err := heldfs.Open(filepath.Join(dataDir, state.AuthorityDir))
	if err != nil {
		return false
	}
	defer dir.Close()
	lock, err := dir.Lock(serviceLock)
	if err == nil {
		_ = lock.Close()
	}
	return errors.Is(err, heldfs.ErrLocked)
}
