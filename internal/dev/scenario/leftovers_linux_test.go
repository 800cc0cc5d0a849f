package scenario_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
)

func TestAStartRemovesTheTemporaryFilesThatACrashLeft(t *testing.T) {
	t.Parallel()
	h := testbed.New(t)
	h.Run("init")
	yesterday := time.Now().Add(-24 * time.Hour)
	stays := map[string]bool{}
	for _, store := range []string{state.AuthorityDir, state.TessieDir} {
		for name, modified := range map[string]time.Time{".tmp-left": yesterday, ".tmp-in-use": time.Now(), "notes": yesterday} {
			path := filepath.Join(h.DataDir, store, name)
			expect.OK(t, os.WriteFile(path, nil, 0o600), os.Chtimes(path, modified, modified))
			stays[path] = name != ".tmp-left"
		}
	}
	h.Serve()
	for path, want := range stays {
		expect.Equal(t, expect.Exists(path), want, path)
	}
}
