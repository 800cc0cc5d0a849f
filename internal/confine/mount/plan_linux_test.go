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
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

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

func TestEachTier(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for folder, isMain := range map[string]string{"main": "1", "trusted": "0"} {
		for _, session := range []string{"default", "maintenance"} {
			dir := "project/ipc/" + folder
			plan := r.want(mount.Request{Folder: folder, Session: session}, 0,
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
	r.want(asking("untrusted"), 0,
		"project/ipc/untrusted/messages /workspace/ipc/messages rw",
		"project/ipc/untrusted/input-default /workspace/ipc/input")
}

func TestBubblewrapGetsEachMountsAccess(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	args := expect.Must(expect.Must(r.Plan(asking("untrusted"))).BubblewrapArguments(false))
	expect.Says(t, strings.Join(args, " "), fmt.Sprintf(
		"--bind %s/messages /workspace/ipc/messages --ro-bind %[1]s/input-default /workspace/ipc/input --remount-ro / ", r.IPCDir+"/untrusted"))
}

func TestRefusedRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	docs := expect.Mkdir(t, r.root+"/docs")
	extra := mount.Extra{HostPath: docs}
	r.refuses(asking("stranger"), "no group is registered")
	r.refuses(mount.Request{Folder: "main", Session: "../x"}, "not default or maintenance")
	r.refuses(mount.Request{Folder: "trusted", Project: docs}, "only a main group")
	r.refuses(asking("untrusted", extra), "no additional mounts")
	r.refuses(asking("main", slices.Repeat([]mount.Extra{extra}, 33)...), "the limit is 32")
	r.refuses(viewing(r.root+"/absent"), "no such file")
	r.refuses(viewing(expect.WriteFile(t, docs+"/file", "")), "a project is a directory")
	r.refuses(ro("docs"), "must be absolute")
	r.refuses(ro("/"+strings.Repeat("a/", 3000)), "longer than")
	for _, name := range []string{"a\nb", "a\x1b[2J", "a\u202eb", "a\xff", "a "} {
		r.refuses(ro(expect.Mkdir(t, docs+"/"+name)), "rename it")
	}
	expect.OK(t, syscall.Mkfifo(docs+"/fifo", 0o600))
	r.refuses(ro(docs+"/fifo"), "only a directory or a regular file")
	for _, name := range []string{"/etc", "../ipc", "a/../../ipc", ".", "a:rw", strings.Repeat("n", 256)} {
		r.refuses(asking("main", mount.Extra{HostPath: docs, Name: name}), "its name must be")
	}
	r.refuses(asking("main", extra, extra), "overlaps")
	r.refuses(asking("main", extra, mount.Extra{HostPath: docs, Name: "docs/inner"}), "overlaps")
	expect.OK(t, os.Remove(r.root+"/bin/ipc-bridge"))
	r.refuses(asking("main"), "install it beside authority")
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
	r := newRig(t)
	expect.WriteFile(t, r.root+"/project/.env", "")
	expect.Mkdir(t, r.DataDir+"/.env")
	const x = "/workspace/extra/x"
	r.want(ro(r.root+"/project"), groupMounts, "stand-in "+x, "/dev/null "+x+"/.env", "project/data "+x+"/data",
		emptyMask+x+"/data/tessie-authority", emptyMask+x+"/data/authority", emptyMask+x+"/data/workspaces", emptyMask+x+"/ipc")

	other := filepath.Dir(expect.Symlink(t, r.root+"/other/.env", expect.WriteFile(t, r.root+"/other/keys/production", "")))
	expect.WriteFile(t, other+"/odd\n", "")
	plan := r.want(viewing(other), groupMounts,
		"stand-in /workspace/project", "stand-in /workspace/project/keys", "/dev/null /workspace/project/keys/production")
	expect.Says(t, strings.Join(plan.Notes, ""), `odd\n" is left out`)
	both := rw(other)
	both.Project = other
	r.refuses(both, "could not be kept hidden")
	for i := range 500 {
		expect.WriteFile(t, fmt.Sprint(other, "/", i), "")
	}
	r.refuses(viewing(other), "the limit is 500")
}

func TestHomeSecretsAreMasked(t *testing.T) {
	r := newRig(t)
	t.Setenv("HOME", r.root+"/home")
	expect.WriteFile(t, r.root+"/home/.ssh/id_rsa", "")
	r.want(ro(r.root+"/home"), groupMounts, "home /workspace/extra/x", emptyMask+"/workspace/extra/x/.ssh")
	expect.WriteFile(t, r.root+"/home/.netrc", "")
	r.want(ro(r.root+"/home"), groupMounts, "stand-in /workspace/extra/x", "/dev/null /workspace/extra/x/.netrc", emptyMask+"/workspace/extra/x/.ssh")
}

func TestNoPathIsPrintedBeneathAPlannedWriter(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	shared := r.root + "/shared"
	part := asking("trusted", mount.Extra{HostPath: expect.Mkdir(t, shared+"/a/b")})
	expect.Must(r.Plan(rw(shared)))
	r.shut()
	r.Core, _ = coretest.Open(t, r.Settings)
	r.refuses(part, "authority mounts main --session default")
	expect.Must(r.Plan(asking("trusted", mount.Extra{HostPath: shared})))
	expect.Must(r.Plan(mount.Request{Folder: "trusted", Extras: part.Extras, ByDescriptor: true}))

	expect.Must(r.Plan(asking("main")))
	expect.Must(r.Plan(part))
	r.refuses(rw(shared), "the last for trusted")
	expect.OK(t, r.Core.Groups.Remove("trusted"))
	expect.Must(r.Plan(rw(shared)))

	expect.WriteFile(t, shared+"/.env", "") // so each of its entries would be printed
	r.refuses(mount.Request{Folder: "main", Session: "maintenance", Project: shared}, "the last for main")
}

func TestAnExecLeavesItsSessionsPrintedPlanOnRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	shared := r.root + "/shared"
	inner := mount.Extra{HostPath: expect.Mkdir(t, shared+"/a/b")}
	exec := func(request mount.Request) mount.Request {
		request.ByDescriptor = true
		return request
	}
	expect.Must(r.Plan(rw(shared)))
	expect.Must(r.Plan(exec(asking("main"))))
	r.refuses(asking("trusted", inner), "the last for main")

	expect.Must(r.Plan(asking("main", inner)))
	r.refuses(exec(rw(shared)), "the last for main")

	expect.Must(r.Plan(asking("main")))
	expect.Must(r.Plan(exec(rw(shared))))
	r.refuses(asking("trusted", inner), "the last for main --session default give")
	expect.Must(r.Plan(asking("main")))
	expect.Must(r.Plan(asking("trusted", inner)))
}

func TestMountRoundTheMask(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allow(allowing(r.root, false))
	project, store := r.root+"/project", r.DataDir+"/tessie-authority"
	for _, private := range []string{
		store, store + "/.agent-empty", store + "/absent", r.DataDir + "/authority", r.DataDir + "/authority/lock",
		r.DataDir + "/workspaces/trusted", r.IPCDir, r.IPCDir + "/main", expect.Symlink(t, r.root+"/to-store", store),
	} {
		r.refuses(ro(private), "never mounted")
	}
	r.refuses(viewing(store), "never mounted")
	r.want(ro(project), groupMounts, masks("/workspace/extra/x")...)
	r.want(viewing(project), groupMounts, masks("/workspace/project")...)
	toParent := expect.Symlink(t, r.root+"/to-parent", project)
	r.refuses(ro(toParent), "through the symbolic link")
	r.want(viewing(toParent), groupMounts, masks("/workspace/project")...)
	r.want(ro(expect.Mkdir(t, r.DataDir+"/authority-notes")), groupMounts, "project/data/authority-notes /workspace/extra/x")
}

func TestUnsafeStorageRefusesEveryPlan(t *testing.T) {
	t.Parallel()
	for reason, spoil := range map[string]func(*rig) error{
		"mode is 0755": func(r *rig) error { return os.Chmod(r.DataDir+"/tessie-authority", 0o755) },
		"mode is 0777": func(r *rig) error { return os.Chmod(r.Core.Stores.Mask.Path(), 0o777) },
		"must be empty": func(r *rig) error {
			mask := r.Core.Stores.Mask.Path()
			return errors.Join(os.Chmod(mask, 0o700), os.WriteFile(mask+"/file", nil, 0o600), os.Chmod(mask, 0o555))
		},
		"moved": func(r *rig) error { return os.Rename(r.IPCDir, r.IPCDir+"-old") },
	} {
		r := newRig(t)
		expect.OK(t, spoil(r))
		r.refuses(asking("untrusted"), reason)
		expect.OK(t, os.Chmod(r.Core.Stores.Mask.Path(), 0o700)) // so that it can be removed
	}
}

func TestSocketsAndKeyAreNeverMounted(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.allow(allowing("/", false))
	key := expect.WriteFile(t, r.root+"/keys/onecli", "key")
	r.OneCLI.APIKeyFile = expect.Symlink(t, r.root+"/config/key", key)
	for _, path := range []string{r.root, expect.Mkdir(t, r.RunDir), expect.Mkdir(t, r.RunDir+"/admin"), expect.Symlink(t, r.root+"/to-run", r.RunDir)} {
		r.refuses(ro(path), "socket directory")
		r.refuses(viewing(path), "socket directory")
	}
	expect.OK(t, os.Link(key, r.root+"/hard"))
	for _, path := range []string{key, r.root + "/keys", r.OneCLI.APIKeyFile, r.root + "/hard"} {
		r.refuses(ro(path), "gateway key file")
	}
	r.refuses(viewing(r.root+"/keys"), "gateway key file")
	r.refuses(ro("/proc"), "processes or devices")
	r.OneCLI.APIKeyFile = expect.WriteFile(t, r.IPCDir+"/main/key", "key")
	r.refuses(asking("main"), "gateway key file")
}

func TestEarlierSettingsStayGuarded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	shell := *r.Settings
	r.OneCLI.APIKeyFile, r.HarnessRegistry = expect.WriteFile(t, r.root+"/keys/key", ""), expect.WriteFile(t, r.root+"/registry/registry.json", "")
	r.RunDir = filepath.Dir(expect.Mkdir(t, r.root+"/service/admin"))
	r.IPCDir, r.MountAllowlist = expect.Mkdir(t, r.root+"/nanoclaw/ipc"), expect.WriteFile(t, r.root+"/lists/allowlist.json", "")
	expect.OK(t, r.Remember())
	*r.Settings = shell
	r.want(viewing(r.root+"/nanoclaw"), groupMounts, "nanoclaw /workspace/project", emptyMask+"/workspace/project/ipc")
	r.refuses(rw(r.root+"/nanoclaw"), "IPC root")
	r.refuses(rw(r.root+"/lists"), "mount allowlist")
	r.refuses(ro(r.root+"/opaque"), "every mount must be checked")
	r.refuses(viewing(r.root+"/keys"), "gateway key file")
	r.refuses(ro(r.root+"/service"), "socket directory")
	r.refuses(rw(r.root+"/registry"), "harness registry")
	expect.OK(t, os.Remove(r.root+"/keys/key"))
	r.want(viewing(r.root+"/keys"), groupMounts, "keys /workspace/project")
}

func TestWritableAliasesAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	program := expect.WriteFile(t, r.root+"/tools/tool", "#!/bin/sh\n")
	expect.OK(t, os.Chmod(program, 0o700))
	r.HarnessRegistry = expect.Symlink(t, r.root+"/registry-link/registry.json", expect.WriteFile(t, r.root+"/registry/registry.json", fmt.Sprintf(
		`{"version": 1, "harnesses": [{"name": "t", "package": "t", "version": "1", "sha256": "%064d", "command": %q, "subcommands": ["go"]}]}`,
		0, expect.Symlink(t, r.root+"/tool-link/tool", program))))
	for path, reason := range map[string]string{
		"project": "data directory", "project/data": "data directory", "project/data/other": "data directory",
		"bin": "the program", "config": "mount allowlist", "registry": "harness registry", "registry-link": "harness registry",
		"tools": "harness", "tool-link": "harness",
	} {
		path = expect.Mkdir(t, r.root+"/"+path)
		r.refuses(rw(path), reason)
		if _, err := r.Plan(ro(path)); err != nil {
			t.Errorf("read-only: %v", err)
		}
	}
	r.refuses(rw(r.root+"/bin/ipc-bridge"), "the program")
	r.want(rw(expect.Mkdir(t, r.root+"/docs")), groupMounts, "docs /workspace/extra/x rw")

	r.shut()
	r.IPCDir = expect.Symlink(t, r.root+"/ipc-link/ipc", expect.Mkdir(t, r.root+"/nanoclaw/ipc"))
	r.Core, _ = coretest.Open(t, r.Settings)
	r.refuses(rw(r.root+"/nanoclaw"), "IPC root")
	r.refuses(rw(r.root+"/ipc-link"), "IPC root")
	r.MountAllowlist = r.DataDir + "/workspaces/main/allowlist.json"
	r.refuses(asking("main"), "mount allowlist")
}

func TestPlantedLinksRedirectNothing(t *testing.T) {
	t.Parallel()
	for _, entry := range []string{"ipc/main", "ipc/main/tasks", "ipc/main/messages", "ipc/main/input", "ipc/main/input-default", "data/workspaces/main"} {
		r := newRig(t)
		expect.OK(t, os.RemoveAll(r.root+"/project/"+entry))
		expect.Symlink(t, r.root+"/project/"+entry, r.IPCDir+"/trusted")
		r.refuses(asking("main"), "a link or a file")
	}

	r := newRig(t)
	shared, other := expect.Mkdir(t, r.root+"/shared"), expect.Mkdir(t, r.root+"/other")
	planted := expect.Symlink(t, shared+"/planted", other)
	r.allow(fmt.Sprintf(`{"allowedRoots": [{"path": %q, "allowReadWrite": true}, {"path": %q}], "blockedPatterns": [], "nonMainReadOnly": true}`, shared, planted))
	r.refuses(ro(planted), "could have planted")
	r.refuses(viewing(planted), "could have planted")
	r.refuses(ro(other), "its allowed root leads through")
	r.refuses(viewing(expect.Symlink(t, r.DataDir+"/workspaces/trusted/planted", other)), "could have planted")
	r.want(ro(expect.Symlink(t, r.root+"/owners-link", shared)), groupMounts, "shared /workspace/extra/x")
	r.allow("{")
	r.refuses(viewing(planted), "is unusable")
}

func TestLinkPlantedAfterThePlanIsNotFollowed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	plan := expect.Must(r.Plan(ro(expect.Mkdir(t, r.root+"/shared/data/authority"))))
	expect.OK(t, os.RemoveAll(r.root+"/shared/data"))
	expect.Symlink(t, r.root+"/shared/data", r.DataDir)
	_, err := plan.Run(t.Context(), []string{"true"}, nil, false)
	if err == nil || !strings.Contains(err.Error(), "a symbolic link was put in its way") {
		t.Errorf("got %v", err)
	}
}

func TestAllowlist(t *testing.T) {
	r := newRig(t)
	t.Setenv("HOME", r.root)
	const saved = `{"allowedRoots": [
  {"path": "~/docs/fixed", "description": "the first match wins"},
  {"path": "~/docs/", "allowReadWrite": true}
], "blockedPatterns": ["token"], "nonMainReadOnly": true, "comment": "ignored"}`
	docs, fixed := r.root+"/docs", expect.Mkdir(t, r.root+"/docs/fixed")
	utf16 := expect.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(saved))
	for _, form := range []string{"\uFEFF" + strings.ReplaceAll(saved, "\n", "\r\n"), utf16, saved} {
		r.allow(form)
		r.want(rw(docs), groupMounts, "docs /workspace/extra/x rw")
	}
	r.want(ro(docs), groupMounts, "docs /workspace/extra/x")
	if plan := r.want(rw(fixed), groupMounts, "docs/fixed /workspace/extra/x"); len(plan.Notes) != 1 {
		t.Errorf("the owner is told %q", plan.Notes)
	}
	r.want(asking("trusted", mount.Extra{HostPath: docs, Writable: true}), groupMounts, "docs /workspace/extra/docs")
	r.refuses(ro(expect.Mkdir(t, docs+"-2")), "under no allowed root")
	r.refuses(ro(expect.Mkdir(t, docs+"/my-tokens")), `blocked pattern "token"`)
	r.refuses(ro(expect.Symlink(t, r.root+"/keys", expect.Mkdir(t, docs+"/.ssh"))), `blocked pattern ".ssh"`)

	for broken, reason := range map[string]string{
		"":                          "unusable",
		strings.Repeat(" ", 65<<10): "the limit is 65536",
		strings.Replace(saved, "nonMainReadOnly", "nonMainReadonly", 1): `"nonMainReadOnly" is missing`,
		strings.Replace(saved, "~/docs/fixed", "docs", 1):               "must be an absolute path",
		strings.Replace(saved, `Write": true`, `Write": "false"`, 1):    "allowReadWrite",
		strings.Replace(saved, `["token"]`, `[7]`, 1):                   "blockedPatterns",
	} {
		r.allow(broken)
		r.refuses(ro(docs), reason)
	}
	r.allow(saved)
	expect.OK(t, os.Chmod(r.MountAllowlist, 0o666))
	r.refuses(ro(docs), "anyone may write")
	expect.OK(t, os.Remove(r.MountAllowlist))
	r.refuses(ro(docs), "there is no mount allowlist")
}

func TestOpaqueMountNeedsEveryPrecondition(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	opaque := r.root + "/host/docs"
	plan := r.want(rw(opaque), groupMounts, "host/docs /workspace/extra/x rw opaque")
	if _, err := plan.BubblewrapArguments(false); err == nil || len(plan.Notes) != 1 {
		t.Errorf("bubblewrap: %v, notes: %q", err, plan.Notes)
	}
	opened := ro(opaque)
	opened.ByDescriptor = true
	r.refuses(opened, "no such file")
	r.refuses(ro(r.root+"-elsewhere"), "under no allowed root")
	r.refuses(ro(opaque+"/.aws"), "blocked pattern")
	r.refuses(ro(r.RunDir+"/admin"), "socket directory")
	r.allow(allowing(r.root, false))
	r.refuses(ro(expect.Symlink(t, r.root+"/dangling", opaque)), "no such file")

	off := *r.Settings
	for _, turnOn := range []func(){
		func() { r.TessieEnabled = true },
		func() { r.TasksEnabled = true },
		func() { r.HarnessRegistry = r.root + "/registry.json" },
		func() { r.OneCLI.APIKeyFile = r.root + "/key" },
	} {
		turnOn()
		r.refuses(ro(opaque), "name a path that the authority can resolve")
		*r.Settings = off
		r.want(ro(opaque), groupMounts, "host/docs /workspace/extra/x opaque")
	}
}

func TestOpaqueExceptionClosesForGood(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"policy.json", "unknown"} {
		r := newRig(t)
		retained := expect.WriteFile(t, r.DataDir+"/tessie-authority/"+name, "")
		expect.Must(r.Plan(asking("untrusted")))
		r.refuses(ro(r.root+"/opaque"), "for good")
		r.shut()
		expect.OK(t, os.Remove(retained))
		r.Core, _ = coretest.Open(t, r.Settings)
		r.refuses(ro(r.root+"/opaque"), "for good")
	}
	r := newRig(t)
	expect.OK(t, r.Core.Log.Intend(audit.Event{Kind: audit.KindHarness, Action: "run"}))
	r.refuses(ro(r.root+"/opaque"), "for good")
}

func TestDirectoryClosedByAnAgentIsNotOpaque(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	planted := expect.Symlink(t, r.root+"/shared/closed/planted", r.DataDir)
	expect.OK(t, os.Chmod(filepath.Dir(planted), 0))
	defer os.Chmod(filepath.Dir(planted), 0o700) //nolint:errcheck // only so that it can be removed
	r.refuses(ro(planted), "cannot mount")
}

func TestPlansAndRefusalsAreLogged(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	expect.Must(r.Plan(asking("untrusted")))
	r.refuses(asking("main", mount.Extra{HostPath: r.IPCDir}, mount.Extra{HostPath: expect.Mkdir(t, r.RunDir)}), "never mounted")
	events := coretest.Events(t, r.Settings, audit.Filter{Kind: audit.KindMount})
	if len(events) != 2 || events[0].Verdict != audit.Allowed || events[0].Group != "untrusted" || len(events[0].Args) != 2 ||
		events[1].Code != refusal.Denied || !strings.Contains(events[1].Reason, "IPC root") || !strings.Contains(events[1].Reason, "socket directory") {
		t.Errorf("got %+v", events)
	}
}
