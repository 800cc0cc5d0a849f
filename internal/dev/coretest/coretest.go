// Package coretest gives a test a real data directory in its own process, with
// the simulator as every provider. Package testbed runs the real programs.
package coretest

import (
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// DeadProxy keeps a test from reaching a real provider: nothing can listen on port 0.
const DeadProxy = "http://127.0.0.1:0"

// Settings has every power off and every path in a new directory, whose name
// is short enough for sockets.
func Settings(t testing.TB) *settings.Settings {
	t.Helper()
	root, err := os.MkdirTemp("", "ha") //nolint:usetesting // t.TempDir holds the test's whole name
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	expect.OK(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	return &settings.Settings{
		DataDir:        filepath.Join(root, "data"),
		IPCDir:         filepath.Join(root, "data", "ipc"),
		RunDir:         filepath.Join(root, "run"),
		MountAllowlist: filepath.Join(root, "mount-allowlist.json"),
		Direct:         settings.Direct{Proxy: DeadProxy},
		Zone:           "UTC",
		ApprovalTTL:    time.Minute,
		LogLevel:       slog.LevelWarn,
	}
}

// Open opens the data directory until the test ends or shut is called.
func Open(t testing.TB, config *settings.Settings) (c *core.Core, shut func()) {
	t.Helper()
	c, err := core.Open(config, core.Changing)
	expect.OK(t, err)
	shut = sync.OnceFunc(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(shut)
	return c, shut
}

// JID is the chat that AddGroup registers for folder.
func JID(folder string) string { return folder + "@chat.test" }

// AddGroup registers folder.
func AddGroup(t testing.TB, c *core.Core, folder string, tier group.Tier) *group.Group {
	t.Helper()
	g, err := c.Groups.Add(group.Group{Folder: folder, JID: JID(folder), Tier: tier})
	expect.OK(t, err)
	return g
}

// Events returns the selected records of the event log.
func Events(t testing.TB, config *settings.Settings, filter audit.Filter) (records []audit.Record) {
	t.Helper()
	dir, err := heldfs.Open(filepath.Join(config.DataDir, state.AuthorityDir))
	expect.OK(t, err)
	defer dir.Close()
	err = audit.NewReader(dir, filter).Read(func(r *audit.Record) error {
		records = append(records, *r)
		return nil
	})
	expect.OK(t, err)
	return records
}
