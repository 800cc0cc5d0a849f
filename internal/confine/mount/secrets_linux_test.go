package mount_test

import (
	"testing"

	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

func TestNoContainerWritesOrReadsTheSettingsFile(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	config := mkdir(t, f.root+"/settings")
	f.File = config + "/host-authority/env"
	f.refuses(rw(config), "the settings file") // though there is none yet
	f.want(viewing(config), groupMounts, "settings /workspace/project")

	link(t, f.File, write(t, f.root+"/dotfiles/env", ""))
	f.refuses(rw(config), "the settings file")
	f.refuses(viewing(f.root+"/dotfiles"), "the settings file")
}

func TestAStoredSecretRulesOutOpaqueMounts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	expect.OK(t, f.Core.Secrets.Set(secret.Tessie, "token"))
	f.refuses(ro(f.root+"/opaque"), "with a stored secret")
}
