package mount_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestAStoredSecretIsNotPassedToAContainer(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	expect.OK(t, os.WriteFile(filepath.Join(h.DataDir, state.AuthorityDir, "secret-tessie"), []byte("stored-token"), 0o600))
	passed := h.Try("exec", "trusted", "--env", "COPY=Bearer stored-token", "--", "env")
	expect.Says(t, passed.Stderr, "a stored secret")
	expect.Equal(t, passed.Stdout, "")
}
