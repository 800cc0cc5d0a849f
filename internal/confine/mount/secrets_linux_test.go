package mount_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestNoContainerWritesOrReadsTheSettingsFile(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	config := expect.Mkdir(t, r.root+"/settings")
	r.File = config + "/host-authority/env"
	r.refuses(rw(config), "the settings file") // though there is none yet
	r.want(viewing(config), groupMounts, "settings /workspace/project")

	expect.Symlink(t, r.File, expect.WriteFile(t, r.root+"/dotfiles/env", ""))
	r.refuses(rw(config), "the settings file")
	r.refuses(viewing(r.root+"/dotfiles"), "the settings file")
}

func TestAStoredSecretRulesOutOpaqueMounts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.OK(t, r.Core.Secrets.Set(secret.Tessie, "token"))
	r.refuses(ro(r.root+"/opaque"), "with a stored secret")
}
