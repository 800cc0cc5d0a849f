package protected_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/host-authority/host-authority/internal/core/protected"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func open(t *testing.T) (db *state.DB, config *settings.Settings, root string) {
	config = coretest.Settings(t)
	c, _ := coretest.Open(t, config)
	return c.DB, config, filepath.Dir(config.DataDir)
}

func remember(t *testing.T, db *state.DB, config *settings.Settings) []protected.Path {
	t.Helper()
	paths, err := protected.Remember(db, config)
	expect.OK(t, err)
	return paths
}

func TestEveryIPCRootThatStillExistsIsListed(t *testing.T) {
	db, config, root := open(t)
	want := []string{config.IPCDir}
	for i := range 40 {
		earlier, dir := *config, fmt.Sprint(root, "/ipc", i)
		earlier.IPCDir = dir + "-link"
		expect.OK(t, os.Mkdir(dir, 0o700), os.Symlink(dir, earlier.IPCDir))
		remember(t, db, &earlier)
		expect.OK(t, os.Remove(earlier.IPCDir))
		if i%2 == 0 {
			expect.OK(t, os.Remove(dir))
		} else {
			want = append(want, dir)
		}
	}
	got, err := protected.IPCRoots(db, config)
	expect.OK(t, err)
	expect.Equal(t, got, want)
}

func TestStoredPathsOpenAndAreWrittenOnlyWhenTheyChange(t *testing.T) {
	db, config, root := open(t)
	stored := fmt.Sprintf(`{"ipc_roots":[%q],"allowlists":[%[1]q],"socket_dirs":[%[1]q],"key_files":[%[1]q],"registries":[%[1]q]}`, root)
	expect.OK(t, db.Write(func(tx *state.Tx) error { return tx.SetSetting("configured-paths", stored) }))
	first := remember(t, db, config)
	expect.Equal(t, len(slices.DeleteFunc(slices.Clone(first), func(p protected.Path) bool { return p.Path != root })), 5)

	expect.OK(t, db.Read(func(tx *state.Tx) error {
		_, err := tx.Exec("PRAGMA query_only = ON")
		return err
	}))
	expect.Equal(t, remember(t, db, config), first)
	config.HarnessRegistry = root + "/new.json"
	if _, err := protected.Remember(db, config); err == nil {
		t.Error("a new path was accepted without being stored")
	}
}
