package mount_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/host-authority/host-authority/internal/confine/mount"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// fixture has one group of each tier, named for it. Its data directory is
// root/project/data, and its allowlist admits all of root for writing.
type fixture struct {
	mount.Planner
	*settings.Settings
	t    *testing.T
	root string
	shut func()
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{Settings: coretest.Settings(t), t: t}
	f.root = filepath.Dir(f.DataDir)
	f.DataDir, f.IPCDir, f.RunDir = f.root+"/project/data", f.root+"/project/ipc", f.root+"/live/run"
	f.MountAllowlist = write(t, f.root+"/config/allowlist.json", allowing(f.root, true))
	f.HarnessFiles = registry.Protected
	f.Executable = write(t, f.root+"/bin/authority", "")
	write(t, f.root+"/bin/ipc-bridge", "")
	f.Core, f.shut = coretest.Open(t, f.Settings)
	for tier := range group.Main + 1 {
		coretest.AddGroup(t, f.Core, tier.String(), tier)
	}
	return f
}

func (f *fixture) allow(allowlist string) { write(f.t, f.MountAllowlist, allowlist) }

func asking(folder string, extras ...mount.Extra) mount.Request {
	return mount.Request{Folder: folder, Extras: extras}
}

func viewing(project string) mount.Request {
	return mount.Request{Folder: "main", Project: project}
}

func ro(path string) mount.Request { return asking("main", mount.Extra{HostPath: path, Name: "x"}) }
func rw(path string) mount.Request {
	return asking("main", mount.Extra{HostPath: path, Name: "x", Writable: true})
}

// groupMounts is how many mounts a trusted group has before the owner's.
const groupMounts = 6

// want checks the plan's mounts from the skip-th on, written without the root.
func (f *fixture) want(request mount.Request, skip int, want ...string) *mount.Plan {
	f.t.Helper()
	plan, err := f.Plan(request)
	expect.OK(f.t, err)
	var got []string
	for _, m := range plan.Mounts[skip:] {
		if strings.Contains(m.Source, "/authority/mount-points/") {
			m.Source = "stand-in"
		}
		line := strings.TrimPrefix(m.Source, f.root+"/") + " " + m.Target
		if m.Writable {
			line += " rw"
		}
		if m.Opaque {
			line += " opaque"
		}
		got = append(got, line)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		f.t.Errorf("%+v (-want +got):\n%s", request, diff)
	}
	return plan
}

func (f *fixture) refuses(request mount.Request, reason string) {
	f.t.Helper()
	plan, err := f.Plan(request)
	if plan != nil || err == nil || refusal.CodeOf(err) == refusal.Internal || !strings.Contains(err.Error(), reason) {
		f.t.Errorf("%.200v: got %v, want a refusal with %q", request, err, reason)
	}
}

func TestEachTier(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for folder, isMain := range map[string]string{"main": "1", "trusted": "0"} {
		for _, session := range []string{"default", "maintenance"} {
			dir := "project/ipc/" + folder
			plan := f.want(mount.Request{Folder: folder, Session: session}, 0,
				dir+" /workspace/ipc",
				dir+"/tasks /workspace/ipc/tasks rw",
				"project/data/workspaces/"+folder+" /workspace/harness rw",
				dir+"/messages /workspace/ipc/messages rw",
				dir+"/input-"+session+" /workspace/ipc/input rw",
				"bin/ipc-bridge /usr/local/bin/ipc-bridge")
			if diff := cmp.Diff(map[string]string{
				"NANOCLAW_CHAT_JID": coretest.JID(folder), "NANOCLAW_GROUP_FOLDER": folder,
				"NANOCLAW_IS_MAIN": isMain, "NANOCLAW_SESSION_NAME": session, "TZ": "UTC", "AUTHORITY_GROUP_TIER": folder,
			}, plan.Environment); diff != "" {
				t.Error(diff)
			}
		}
	}
	f.want(asking("untrusted"), 0,
		"project/ipc/untrusted/messages /workspace/ipc/messages rw",
		"project/ipc/untrusted/input-default /workspace/ipc/input")
}

func TestBubblewrapGetsEachMountsAccess(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	args := must(must(f.Plan(asking("untrusted"))).BubblewrapArguments(false))
	expect.Says(t, strings.Join(args, " "), fmt.Sprintf(
		"--bind %s/messages /workspace/ipc/messages --ro-bind %[1]s/input-default /workspace/ipc/input --remount-ro / ", f.IPCDir+"/untrusted"))
}

func TestRefusedRequests(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	docs := mkdir(t, f.root+"/docs")
	extra := mount.Extra{HostPath: docs}
	f.refuses(asking("stranger"), "no group is registered")
	f.refuses(mount.Request{Folder: "main", Session: "../x"}, "not default or maintenance")
	f.refuses(mount.Request{Folder: "trusted", Project: docs}, "only a main group")
	f.refuses(asking("untrusted", extra), "no additional mounts")
	f.refuses(asking("main", slices.Repeat([]mount.Extra{extra}, 33)...), "the limit is 32")
	f.refuses(viewing(f.root+"/absent"), "no such file")
	f.refuses(viewing(write(t, docs+"/file", "")), "a project is a directory")
	f.refuses(ro("docs"), "must be absolute")
	f.refuses(ro("/"+strings.Repeat("a/", 3000)), "longer than")
	for _, name := range []string{"a\nb", "a\x1b[2J", "a\u202eb", "a\xff", "a "} {
		f.refuses(ro(mkdir(t, docs+"/"+name)), "rename it")
	}
	expect.OK(t, syscall.Mkfifo(docs+"/fifo", 0o600))
	f.refuses(ro(docs+"/fifo"), "only a directory or a regular file")
	for _, name := range []string{"/etc", "../ipc", "a/../../ipc", ".", "a:rw", strings.Repeat("n", 256)} {
		f.refuses(asking("main", mount.Extra{HostPath: docs, Name: name}), "its name must be")
	}
	f.refuses(asking("main", extra, extra), "overlaps")
	f.refuses(asking("main", extra, mount.Extra{HostPath: docs, Name: "docs/inner"}), "overlaps")
	expect.OK(t, os.Remove(f.root+"/bin/ipc-bridge"))
	f.refuses(asking("main"), "install it beside authority")
}

const emptyMask = "project/data/tessie-authority/.agent-empty "

func masks(target string) []string {
	return []string{
		"project " + target, emptyMask + target + "/data/tessie-authority", emptyMask + target + "/data/authority",
		emptyMask + target + "/data/workspaces", emptyMask + target + "/ipc",
	}
}

func TestTheHostsEnvFileIsMaskedInEveryView(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	write(t, f.root+"/project/.env", "")
	mkdir(t, f.DataDir+"/.env")
	const x = "/workspace/extra/x"
	f.want(ro(f.root+"/project"), groupMounts, "stand-in "+x, "/dev/null "+x+"/.env", "project/data "+x+"/data",
		emptyMask+x+"/data/tessie-authority", emptyMask+x+"/data/authority", emptyMask+x+"/data/workspaces", emptyMask+x+"/ipc")

	other := filepath.Dir(link(t, f.root+"/other/.env", write(t, f.root+"/other/keys/production", "")))
	write(t, other+"/odd\n", "")
	plan := f.want(viewing(other), groupMounts,
		"stand-in /workspace/project", "stand-in /workspace/project/keys", "/dev/null /workspace/project/keys/production")
	expect.Says(t, strings.Join(plan.Notes, ""), `odd\n" is left out`)
	both := rw(other)
	both.Project = other
	f.refuses(both, "could not be kept hidden")
	for i := range 500 {
		write(t, fmt.Sprint(other, "/", i), "")
	}
	f.refuses(viewing(other), "the limit is 500")
}

func TestHomeSecretsAreMasked(t *testing.T) {
	f := newFixture(t)
	t.Setenv("HOME", f.root+"/home")
	write(t, f.root+"/home/.ssh/id_rsa", "")
	f.want(ro(f.root+"/home"), groupMounts, "home /workspace/extra/x", emptyMask+"/workspace/extra/x/.ssh")
	write(t, f.root+"/home/.netrc", "")
	f.want(ro(f.root+"/home"), groupMounts, "stand-in /workspace/extra/x", "/dev/null /workspace/extra/x/.netrc", emptyMask+"/workspace/extra/x/.ssh")
}

func TestNoPathIsPrintedBeneathAPlannedWriter(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	shared := f.root + "/shared"
	part := asking("trusted", mount.Extra{HostPath: mkdir(t, shared+"/a/b")})
	must(f.Plan(rw(shared)))
	f.shut()
	f.Core, _ = coretest.Open(t, f.Settings)
	f.refuses(part, "authority mounts main --session default")
	must(f.Plan(asking("trusted", mount.Extra{HostPath: shared})))
	must(f.Plan(mount.Request{Folder: "trusted", Extras: part.Extras, ByDescriptor: true}))

	must(f.Plan(asking("main")))
	must(f.Plan(part))
	f.refuses(rw(shared), "the last for trusted")
	expect.OK(t, f.Core.Groups.Remove("trusted"))
	must(f.Plan(rw(shared)))

	write(t, shared+"/.env", "") // so each of its entries would be printed
	f.refuses(mount.Request{Folder: "main", Session: "maintenance", Project: shared}, "the last for main")
}

func TestMountRoundTheMask(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.allow(allowing(f.root, false))
	project, store := f.root+"/project", f.DataDir+"/tessie-authority"
	for _, private := range []string{
		store, store + "/.agent-empty", store + "/absent", f.DataDir + "/authority", f.DataDir + "/authority/lock",
		f.DataDir + "/workspaces/trusted", f.IPCDir, f.IPCDir + "/main", link(t, f.root+"/to-store", store),
	} {
		f.refuses(ro(private), "never mounted")
	}
	f.refuses(viewing(store), "never mounted")
	f.want(ro(project), groupMounts, masks("/workspace/extra/x")...)
	f.want(viewing(project), groupMounts, masks("/workspace/project")...)
	toParent := link(t, f.root+"/to-parent", project)
	f.refuses(ro(toParent), "through the symbolic link")
	f.want(viewing(toParent), groupMounts, masks("/workspace/project")...)
	f.want(ro(mkdir(t, f.DataDir+"/authority-notes")), groupMounts, "project/data/authority-notes /workspace/extra/x")
}

func TestUnsafeStorageRefusesEveryPlan(t *testing.T) {
	t.Parallel()
	for reason, spoil := range map[string]func(*fixture) error{
		"mode is 0755": func(f *fixture) error { return os.Chmod(f.DataDir+"/tessie-authority", 0o755) },
		"mode is 0777": func(f *fixture) error { return os.Chmod(f.Core.Stores.Mask.Path(), 0o777) },
		"must be empty": func(f *fixture) error {
			mask := f.Core.Stores.Mask.Path()
			return errors.Join(os.Chmod(mask, 0o700), os.WriteFile(mask+"/file", nil, 0o600), os.Chmod(mask, 0o555))
		},
		"moved": func(f *fixture) error { return os.Rename(f.IPCDir, f.IPCDir+"-old") },
	} {
		f := newFixture(t)
		expect.OK(t, spoil(f))
		f.refuses(asking("untrusted"), reason)
		expect.OK(t, os.Chmod(f.Core.Stores.Mask.Path(), 0o700)) // so that it can be removed
	}
}

func TestSocketsAndKeyAreNeverMounted(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.allow(allowing("/", false))
	key := write(t, f.root+"/keys/onecli", "key")
	f.OneCLI.APIKeyFile = link(t, f.root+"/config/key", key)
	for _, path := range []string{f.root, mkdir(t, f.RunDir), mkdir(t, f.RunDir+"/admin"), link(t, f.root+"/to-run", f.RunDir)} {
		f.refuses(ro(path), "socket directory")
		f.refuses(viewing(path), "socket directory")
	}
	expect.OK(t, os.Link(key, f.root+"/hard"))
	for _, path := range []string{key, f.root + "/keys", f.OneCLI.APIKeyFile, f.root + "/hard"} {
		f.refuses(ro(path), "gateway key file")
	}
	f.refuses(viewing(f.root+"/keys"), "gateway key file")
	f.refuses(ro("/proc"), "processes or devices")
	f.OneCLI.APIKeyFile = write(t, f.IPCDir+"/main/key", "key")
	f.refuses(asking("main"), "gateway key file")
}

func TestEarlierSettingsStayGuarded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	shell := *f.Settings
	f.OneCLI.APIKeyFile, f.HarnessRegistry = write(t, f.root+"/keys/key", ""), write(t, f.root+"/registry/registry.json", "")
	f.RunDir = filepath.Dir(mkdir(t, f.root+"/service/admin"))
	f.IPCDir, f.MountAllowlist = mkdir(t, f.root+"/nanoclaw/ipc"), write(t, f.root+"/lists/allowlist.json", "")
	expect.OK(t, f.Remember())
	*f.Settings = shell
	f.want(viewing(f.root+"/nanoclaw"), groupMounts, "nanoclaw /workspace/project", emptyMask+"/workspace/project/ipc")
	f.refuses(rw(f.root+"/nanoclaw"), "IPC root")
	f.refuses(rw(f.root+"/lists"), "mount allowlist")
	f.refuses(ro(f.root+"/opaque"), "every mount must be checked")
	f.refuses(viewing(f.root+"/keys"), "gateway key file")
	f.refuses(ro(f.root+"/service"), "socket directory")
	f.refuses(rw(f.root+"/registry"), "harness registry")
	expect.OK(t, os.Remove(f.root+"/keys/key"))
	f.want(viewing(f.root+"/keys"), groupMounts, "keys /workspace/project")
}

func TestWritableAliasesAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	program := write(t, f.root+"/tools/tool", "#!/bin/sh\n")
	expect.OK(t, os.Chmod(program, 0o700))
	f.HarnessRegistry = link(t, f.root+"/registry-link/registry.json", write(t, f.root+"/registry/registry.json", fmt.Sprintf(
		`{"version": 1, "harnesses": [{"name": "t", "package": "t", "version": "1", "sha256": "%064d", "command": %q, "subcommands": ["go"]}]}`,
		0, link(t, f.root+"/tool-link/tool", program))))
	for path, reason := range map[string]string{
		"project": "data directory", "project/data": "data directory", "project/data/other": "data directory",
		"bin": "the program", "config": "mount allowlist", "registry": "harness registry", "registry-link": "harness registry",
		"tools": "harness", "tool-link": "harness",
	} {
		path = mkdir(t, f.root+"/"+path)
		f.refuses(rw(path), reason)
		if _, err := f.Plan(ro(path)); err != nil {
			t.Errorf("read-only: %v", err)
		}
	}
	f.refuses(rw(f.root+"/bin/ipc-bridge"), "the program")
	f.want(rw(mkdir(t, f.root+"/docs")), groupMounts, "docs /workspace/extra/x rw")

	f.shut()
	f.IPCDir = link(t, f.root+"/ipc-link/ipc", mkdir(t, f.root+"/nanoclaw/ipc"))
	f.Core, _ = coretest.Open(t, f.Settings)
	f.refuses(rw(f.root+"/nanoclaw"), "IPC root")
	f.refuses(rw(f.root+"/ipc-link"), "IPC root")
	f.MountAllowlist = f.DataDir + "/workspaces/main/allowlist.json"
	f.refuses(asking("main"), "mount allowlist")
}

func TestPlantedLinksRedirectNothing(t *testing.T) {
	t.Parallel()
	for _, entry := range []string{"ipc/main", "ipc/main/tasks", "ipc/main/messages", "ipc/main/input", "ipc/main/input-default", "data/workspaces/main"} {
		f := newFixture(t)
		expect.OK(t, os.RemoveAll(f.root+"/project/"+entry))
		link(t, f.root+"/project/"+entry, f.IPCDir+"/trusted")
		f.refuses(asking("main"), "a link or a file")
	}

	f := newFixture(t)
	shared, other := mkdir(t, f.root+"/shared"), mkdir(t, f.root+"/other")
	planted := link(t, shared+"/planted", other)
	f.allow(fmt.Sprintf(`{"allowedRoots": [{"path": %q, "allowReadWrite": true}, {"path": %q}], "blockedPatterns": [], "nonMainReadOnly": true}`, shared, planted))
	f.refuses(ro(planted), "could have planted")
	f.refuses(viewing(planted), "could have planted")
	f.refuses(ro(other), "its allowed root leads through")
	f.refuses(viewing(link(t, f.DataDir+"/workspaces/trusted/planted", other)), "could have planted")
	f.want(ro(link(t, f.root+"/owners-link", shared)), groupMounts, "shared /workspace/extra/x")
	f.allow("{")
	f.refuses(viewing(planted), "is unusable")
}

func TestLinkPlantedAfterThePlanIsNotFollowed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	plan := must(f.Plan(ro(mkdir(t, f.root+"/shared/data/authority"))))
	expect.OK(t, os.RemoveAll(f.root+"/shared/data"))
	link(t, f.root+"/shared/data", f.DataDir)
	_, err := plan.Run(t.Context(), []string{"true"}, nil, false)
	if err == nil || !strings.Contains(err.Error(), "a symbolic link was put in its way") {
		t.Errorf("got %v", err)
	}
}

func TestAllowlist(t *testing.T) {
	f := newFixture(t)
	t.Setenv("HOME", f.root)
	const saved = `{"allowedRoots": [
  {"path": "~/docs/fixed", "description": "the first match wins"},
  {"path": "~/docs/", "allowReadWrite": true}
], "blockedPatterns": ["token"], "nonMainReadOnly": true, "comment": "ignored"}`
	docs, fixed := f.root+"/docs", mkdir(t, f.root+"/docs/fixed")
	utf16 := must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved))
	for _, form := range []string{"\uFEFF" + strings.ReplaceAll(saved, "\n", "\r\n"), utf16, saved} {
		f.allow(form)
		f.want(rw(docs), groupMounts, "docs /workspace/extra/x rw")
	}
	f.want(ro(docs), groupMounts, "docs /workspace/extra/x")
	if plan := f.want(rw(fixed), groupMounts, "docs/fixed /workspace/extra/x"); len(plan.Notes) != 1 {
		t.Errorf("the owner is told %q", plan.Notes)
	}
	f.want(asking("trusted", mount.Extra{HostPath: docs, Writable: true}), groupMounts, "docs /workspace/extra/docs")
	f.refuses(ro(mkdir(t, docs+"-2")), "under no allowed root")
	f.refuses(ro(mkdir(t, docs+"/my-tokens")), `blocked pattern "token"`)
	f.refuses(ro(link(t, f.root+"/keys", mkdir(t, docs+"/.ssh"))), `blocked pattern ".ssh"`)

	for broken, reason := range map[string]string{
		"":                          "unusable",
		strings.Repeat(" ", 65<<10): "the limit is 65536",
		strings.Replace(saved, "nonMainReadOnly", "nonMainReadonly", 1): `"nonMainReadOnly" is missing`,
		strings.Replace(saved, "~/docs/fixed", "docs", 1):               "must be an absolute path",
		strings.Replace(saved, `Write": true`, `Write": "false"`, 1):    "allowReadWrite",
		strings.Replace(saved, `["token"]`, `[7]`, 1):                   "blockedPatterns",
	} {
		f.allow(broken)
		f.refuses(ro(docs), reason)
	}
	f.allow(saved)
	expect.OK(t, os.Chmod(f.MountAllowlist, 0o666))
	f.refuses(ro(docs), "anyone may write")
	expect.OK(t, os.Remove(f.MountAllowlist))
	f.refuses(ro(docs), "there is no mount allowlist")
}

func TestOpaqueMountNeedsEveryPrecondition(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opaque := f.root + "/host/docs"
	plan := f.want(rw(opaque), groupMounts, "host/docs /workspace/extra/x rw opaque")
	if _, err := plan.BubblewrapArguments(false); err == nil || len(plan.Notes) != 1 {
		t.Errorf("bubblewrap: %v, notes: %q", err, plan.Notes)
	}
	opened := ro(opaque)
	opened.ByDescriptor = true
	f.refuses(opened, "no such file")
	f.refuses(ro(f.root+"-elsewhere"), "under no allowed root")
	f.refuses(ro(opaque+"/.aws"), "blocked pattern")
	f.refuses(ro(f.RunDir+"/admin"), "socket directory")
	f.allow(allowing(f.root, false))
	f.refuses(ro(link(t, f.root+"/dangling", opaque)), "no such file")

	off := *f.Settings
	for _, turnOn := range []func(){
		func() { f.TessieEnabled = true },
		func() { f.TasksEnabled = true },
		func() { f.HarnessRegistry = f.root + "/registry.json" },
		func() { f.OneCLI.APIKeyFile = f.root + "/key" },
	} {
		turnOn()
		f.refuses(ro(opaque), "name a path that the authority can resolve")
		*f.Settings = off
		f.want(ro(opaque), groupMounts, "host/docs /workspace/extra/x opaque")
	}
}

func TestOpaqueExceptionClosesForGood(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"policy.json", "unknown"} {
		f := newFixture(t)
		retained := write(t, f.DataDir+"/tessie-authority/"+name, "")
		must(f.Plan(asking("untrusted")))
		f.refuses(ro(f.root+"/opaque"), "for good")
		f.shut()
		expect.OK(t, os.Remove(retained))
		f.Core, _ = coretest.Open(t, f.Settings)
		f.refuses(ro(f.root+"/opaque"), "for good")
	}
	f := newFixture(t)
	expect.OK(t, f.Core.Log.Intend(audit.Event{Kind: audit.KindHarness, Action: "run"}))
	f.refuses(ro(f.root+"/opaque"), "for good")
}

func TestDirectoryClosedByAnAgentIsNotOpaque(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	planted := link(t, f.root+"/shared/closed/planted", f.DataDir)
	expect.OK(t, os.Chmod(filepath.Dir(planted), 0))
	defer os.Chmod(filepath.Dir(planted), 0o700) //nolint:errcheck // only so that it can be removed
	f.refuses(ro(planted), "cannot mount")
}

func TestPlansAndRefusalsAreLogged(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	must(f.Plan(asking("untrusted")))
	f.refuses(asking("main", mount.Extra{HostPath: f.IPCDir}, mount.Extra{HostPath: mkdir(t, f.RunDir)}), "never mounted")
	events := coretest.Events(t, f.Settings, audit.Filter{Kind: audit.KindMount})
	if len(events) != 2 || events[0].Verdict != audit.Allowed || events[0].Group != "untrusted" || len(events[0].Args) != 2 ||
		events[1].Code != refusal.Denied || !strings.Contains(events[1].Reason, "IPC root") || !strings.Contains(events[1].Reason, "socket directory") {
		t.Errorf("got %+v", events)
	}
}
