package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/confine/sandbox"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// newShellRig has a harness whose argument is a script.
func newShellRig(t *testing.T, configure ...func(*settings.Settings)) *rig {
	r := newRig(t, configure...)
	r.install(`eval "$2"`)
	return r
}

func (r *rig) sh(folder, script string) sandbox.Result {
	r.t.Helper()
	request := call(ipc.NewID(), "echo", script)
	request.Folder, request.Name = folder, r.notes.Entry.Name
	return r.approved(request, approval.Once).ends("")
}

func (r *rig) homes() int {
	return len(expect.Must(filepath.Glob(r.core.Stores.Authority.Join(homesDir) + "/*")))
}

const (
	keepSession = "mkdir -p ~/.config/app && echo kept >~/.config/app/session; chmod 500 ~/.config/app"
	readSession = "cat ~/.config/app/session"
)

func TestAHomeBelongsToOneRegistrationAndOneHarness(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	coretest.AddGroup(t, r.core, "other", group.Trusted)
	r.sh("family", keepSession)
	r.restart()
	expect.Equal(t, r.sh("family", readSession).Stdout, "kept\n")
	expect.Equal(t, r.sh("other", readSession+"; ls -A . ~").Stdout, ".:\n\n/home/sandbox:\n")

	first := r.notes.Entry
	becomes := func(name, partOf, packageName, want string) {
		t.Helper()
		r.notes.Entry.Name, r.notes.Entry.PartOf, r.notes.Entry.Package = name, partOf, packageName
		expect.OK(r.t, r.notes.WriteRegistry())
		expect.Equal(t, r.sh("family", readSession).Stdout, want)
	}
	becomes("second", "", first.Package, "")
	becomes("notes", "", "another-program", "")
	becomes("notes-2", "notes", first.Package, "kept\n")

	expect.OK(r.t, os.WriteFile(r.notes.Registry, []byte("{"), 0o600), r.TidyHomes())
	expect.Equal(t, r.homes(), 4) // a typing error costs no home
	expect.OK(r.t, r.notes.WriteRegistry(), r.TidyHomes())
	expect.Equal(t, r.homes(), 2)
	expect.OK(r.t, r.core.Groups.Remove("family"))
	expect.Equal(t, r.homes(), 1)
	coretest.AddGroup(t, r.core, "family", group.Trusted)
	expect.Equal(t, r.sh("family", readSession).Stdout, "")
}

func TestAGroupThatGetsAForgottenGroupsIDDoesNotGetItsHome(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	r.sh("family", keepSession)
	forgotten := r.core.Groups.ByFolder("family").ID
	r.shut()
	database := filepath.Join(r.config.DataDir, state.AuthorityDir, state.DatabaseFile)
	expect.OK(t, os.Remove(database), os.Remove(database+"-wal"))

	// The service is still stopped, so no start has tidied the homes.
	c := expect.Must(core.Open(r.config, core.AcceptingLoss))
	coretest.AddGroup(t, c, "strangers", group.Trusted)
	expect.Equal(t, c.Groups.ByFolder("strangers").ID, forgotten)
	expect.OK(t, c.Pause.Set(false), c.Close())
	r.open()
	expect.Equal(t, r.sh("strangers", readSession).Stdout, "")
	expect.Equal(t, r.homes(), 1)
}

func TestAHomeIsNotCarriedIntoASandboxThatReachesMore(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	for _, widen := range []func(){
		func() { r.notes.Entry.Network = true },
		func() { r.notes.Entry.ReadPaths = []string{t.TempDir()} },
	} {
		r.sh("family", keepSession)
		expect.Equal(t, r.sh("family", readSession).Stdout, "kept\n")
		widen()
		expect.OK(r.t, r.notes.WriteRegistry())
		expect.Equal(t, r.sh("family", readSession).Stdout, "")
	}
}

func TestAFullHomeLosesItsCacheAndThenAll(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	r.sh("family", keepSession+"; mkdir ~/.cache; truncate -s 65M ~/.cache/big")
	expect.Equal(t, r.sh("family", readSession+"; ls ~/.cache").Stdout, "kept\n")
	expect.Says(t, r.sh("family", "truncate -s 65M ~/big").Stderr, "sandbox: the home directory was emptied", "64 MiB")
	expect.Equal(t, r.sh("family", "ls -A ~").Stdout, "")
}

func TestAHomeKeepsStateAndNoCode(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	const list = "cd; find . ! -type d | LC_ALL=C sort"
	r.sh("family", `cd; for file in .config/app/session .config/GIMP/2.10/gimprc .local/share/app/db \
		.node_modules/a.js .local/lib/python3.11/site-packages/a.pth .bashrc .gitconfig .config/GIMP/2.10/plug-ins/a
		do mkdir -p $(dirname $file); touch $file; done`)
	expect.Equal(t, r.sh("family", list).Stdout,
		"./.config/GIMP/2.10/gimprc\n./.config/app/session\n./.local/share/app/db\n")

	outside := t.TempDir()
	expect.OK(r.t, os.Mkdir(outside+"/git", 0o700))
	r.sh("family", "cd; rm -r .config .local; mkdir -p x/lib; touch x/lib/a; ln -s x .local; ln -s "+outside+" .config")
	expect.Equal(t, r.sh("family", list).Stdout, "./x/lib/a\n")
	expect.OK(r.t, os.Remove(outside+"/git")) // no link was followed

	r.sh("family", "cd; rm -r x; mkdir .node_modules; touch .node_modules/a.js; chmod 500 .node_modules .")
	expect.Equal(t, r.sh("family", list).Stdout, "")
}

func TestAHarnessHasTheAuthoritysZoneAndFindsItsPrograms(t *testing.T) {
	t.Parallel()
	r := newShellRig(t, func(s *settings.Settings) { s.Zone = "Asia/Tokyo" })
	suite := t.TempDir()
	for _, path := range []string{r.notes.Venv + "/bin/beside", suite + "/app"} {
		expect.OK(r.t, os.WriteFile(path, []byte("#!/bin/sh\necho found"), 0o700))
	}
	r.notes.Entry.ReadPaths, r.notes.Entry.Path = []string{suite}, []string{"/tmp", r.inWorkspace("family", "")}
	expect.OK(r.t, r.notes.WriteRegistry())
	expect.Equal(t, r.sh("family", "echo $TZ; beside; app; echo $PATH").Stdout,
		"Asia/Tokyo\nfound\nfound\n"+strings.Join([]string{r.notes.Venv + "/bin", sandbox.SystemPath, r.notes.Venv, suite}, ":")+"\n")
}

func TestTheOwnerHearsOnceOfALapsedRule(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allowAlways("family", "echo")
	r.install("echo upgraded")
	r.approved(call("a", "echo"), approval.Once).ends("")
	r.approved(call("b", "echo"), approval.Once).ends("")
	var texts []string
	for _, n := range expect.Must(r.core.Notices.All()) {
		if n.Kind == notice.LapsedRule {
			texts = append(texts, n.Text)
		}
	}
	expect.Equal(t, len(texts), 1)
	expect.Says(t, texts, "family run notes echo", "authority harness renew notes")
}

func TestTidyingRemovesTheHomeOfNoGroup(t *testing.T) {
	t.Parallel()
	r := newShellRig(t)
	r.sh("family", keepSession)
	id := r.core.Groups.ByFolder("family").ID
	for _, name := range []string{fmt.Sprint(id, "0.notes.0"), "stray"} {
		expect.OK(r.t, os.Mkdir(filepath.Join(r.core.Stores.Authority.Join("homes"), name), 0o700))
	}
	// With no registry to read, only the group decides.
	expect.OK(r.t, os.WriteFile(r.notes.Registry, []byte("{"), 0o600), r.TidyHomes(), r.notes.WriteRegistry())
	expect.Equal(t, r.homes(), 1)
	expect.Equal(t, r.sh("family", readSession).Stdout, "kept\n")
}
