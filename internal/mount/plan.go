// Package mount decides what a group's container sees of the host, and says so
// as Docker or bubblewrap arguments.
//
// Containers run under the host's own UID, so file modes keep nothing from
// them: every guarantee of the authority rests on these mounts.
package mount

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"runtime"

	"github.com/host-authority/host-authority/internal/audit"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/group"
	"github.com/host-authority/host-authority/internal/heldfs"
	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/refusal"
	"github.com/host-authority/host-authority/internal/sandbox"
	"github.com/host-authority/host-authority/internal/sandbox/hostpath"
)

// Places in the container.
const (
	ipcTarget     = "/workspace/ipc"
	projectTarget = "/workspace/project"
	extraTarget   = "/workspace/extra"
	bridgeTarget  = "/usr/local/bin/" + bridgeName
)

const (
	bridgeName = "ipc-bridge"
	// inputName is the empty entry of a group's directory that a session's input
	// is mounted on. It cannot be made once that directory is mounted read-only.
	inputName = "input"
	maxExtras = 32
)

// Request asks for one container's mounts.
type Request struct {
	Folder  string
	Session ipc.Session
	Project string // an absolute path, or empty
	Extras  []Extra
	// ByDescriptor is the caller's promise to open each source without following
	// any link, and to mount what it opened.
	ByDescriptor bool
}

// Extra is an additional mount that the owner asks for.
type Extra struct {
	HostPath string
	Name     string // beneath /workspace/extra; HostPath's last element if empty
	Writable bool
}

// Mount shows Source, a host path with no link in it, at Target.
type Mount struct {
	Source, Target string
	Writable       bool
	Opaque         bool // the authority cannot see Source
}

func (m Mount) String() string {
	access := "read-only"
	if m.Writable {
		access = "writable"
	}
	if m.Opaque {
		access += ", opaque"
	}
	return fmt.Sprintf("%s at %s, %s", m.Source, m.Target, access)
}

// Plan is what one container gets.
type Plan struct {
	Mounts      []Mount // to be made in this order
	Environment map[string]string
	User        string   // uid:gid, the owner of the group's files
	Hidden      []string // what no other mount of the container may show
	Notes       []string // for the owner
}

// Planner makes plans for the groups of one data directory.
type Planner struct {
	Core *core.Core
	// Executable is the authority's own program. ipc-bridge lies beside it.
	Executable string
}

// Plan returns the whole plan or, if any mount is refused, the reason for each.
// Either way the event log has it.
func (p Planner) Plan(request Request) (*Plan, error) {
	event := audit.Event{Kind: audit.KindMount, Action: "plan", Group: request.Folder, Subject: string(request.Session), By: audit.ByOwner}
	g, err := p.Core.Groups.Identify(request.Folder)
	if err != nil {
		return nil, p.Core.Log.Refuse(event, err)
	}
	event.JID = g.JID
	plan, err := p.plan(g, request)
	if err != nil {
		return nil, p.Core.Log.Refuse(event, err)
	}
	for _, m := range plan.Mounts {
		event.Args = append(event.Args, m.String())
	}
	if err := p.Core.Log.Record(event); err != nil {
		return nil, err
	}
	return plan, nil
}

// draft is a plan being made.
type draft struct {
	Planner
	Plan
	group     *group.Group
	request   Request
	guards    *guards
	allowlist *allowlist
}

func (p Planner) plan(g *group.Group, request Request) (*Plan, error) {
	if err := request.check(g); err != nil {
		return nil, err
	}
	if err := p.Core.Stores.VerifyMask(); err != nil {
		return nil, err
	}
	guards, err := p.guards()
	if err != nil {
		return nil, refusal.Storage.Wrap(err)
	}
	d := &draft{Planner: p, group: g, request: request, guards: guards}
	d.Environment, d.Hidden = d.environment(), guards.hidden()
	if err := d.addGroupMounts(); err != nil {
		return nil, err
	}
	if err := d.addOwnerMounts(); err != nil {
		return nil, refusal.Denied.Wrap(err)
	}
	return &d.Plan, nil
}

func (r Request) check(g *group.Group) error {
	switch {
	case r.Session != ipc.DefaultSession && r.Session != ipc.MaintenanceSession:
		return refusal.InvalidRequest.Errorf("session %q is not default or maintenance", r.Session)
	case len(r.Extras) > maxExtras:
		return refusal.TooLarge.Errorf("%d additional mounts are asked for, and the limit is %d", len(r.Extras), maxExtras)
	case r.Project != "" && g.Tier != group.Main:
		return refusal.Denied.Errorf("%s is %s, and only a main group sees the project", g.Folder, g.Tier)
	case len(r.Extras) > 0 && g.Tier == group.Untrusted:
		return refusal.Denied.Errorf("%s is untrusted, so it gets no additional mounts", g.Folder)
	}
	return nil
}

func (d *draft) environment() map[string]string {
	environment := map[string]string{
		"NANOCLAW_CHAT_JID":     d.group.JID,
		"NANOCLAW_GROUP_FOLDER": d.group.Folder,
		"NANOCLAW_IS_MAIN":      "0",
		"NANOCLAW_SESSION_NAME": string(d.request.Session),
	}
	if d.group.Tier == group.Main {
		environment["NANOCLAW_IS_MAIN"] = "1"
	}
	if zone := d.Core.Settings.Zone; zone != "" {
		environment["TZ"] = zone
	}
	return environment
}

// addGroupMounts adds what the group's tier gives it.
func (d *draft) addGroupMounts() error {
	home, err := d.prepareDirectories()
	if err != nil {
		return refusal.Storage.Wrap(err)
	}
	d.User = fmt.Sprintf("%d:%d", home.UID, home.GID)

	trusted := d.group.Tier >= group.Trusted
	dir := d.Core.Stores.IPC.Join(d.group.Folder)
	child := func(name, as string, writable bool) Mount {
		return Mount{Source: path.Join(dir, name), Target: path.Join(ipcTarget, as), Writable: writable}
	}
	if trusted {
		d.Mounts = []Mount{
			{Source: dir, Target: ipcTarget},
			child(ipc.TasksDir, ipc.TasksDir, true),
			{Source: d.Core.Stores.Workspaces.Join(d.group.Folder), Target: sandbox.WorkspacePath, Writable: true},
		}
	}
	d.Mounts = append(d.Mounts, child(ipc.MessagesDir, ipc.MessagesDir, true), child(d.request.Session.InputDir(), inputName, trusted))
	for _, m := range d.Mounts {
		if err := errors.Join(checkSpelling(m.Source), d.guards.checkGroupMount(m)); err != nil {
			return refusal.Denied.Errorf("cannot mount %q: %w", m.Source, err)
		}
	}
	if trusted {
		return d.addBridge()
	}
	return nil
}

// prepareDirectories makes what is missing, and refuses a link in place of any
// of the group's directories. No container can plant one afterwards, because
// their parents are writable in none.
func (d *draft) prepareDirectories() (home heldfs.Info, err error) {
	stores := d.Core.Stores
	for _, root := range []*heldfs.Dir{stores.IPC, stores.Workspaces} {
		if _, err := root.Attached(); err != nil {
			return home, err
		}
	}
	if err := d.Core.Groups.MakeDirectories(d.group); err != nil {
		return home, err
	}
	dir, err := stores.IPC.OpenDir(d.group.Folder)
	if err != nil {
		return home, err
	}
	defer dir.Close()
	input, err := dir.EnsureDir(inputName, 0o700)
	if err != nil {
		return home, err
	}
	input.Close()
	return dir.Stat()
}

func (p Planner) bridgePath() string { return filepath.Join(filepath.Dir(p.Executable), bridgeName) }

func (d *draft) addBridge() error {
	if runtime.GOOS != "linux" {
		d.Notes = append(d.Notes, "this host's ipc-bridge cannot run in a Linux container; put a Linux build in the image")
		return nil
	}
	route, err := hostpath.Resolve(d.bridgePath())
	if err == nil && !route.Info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a file", route.Real)
	}
	if err = errors.Join(err, checkSpelling(route.Real)); err != nil {
		return refusal.Storage.Errorf("the container needs ipc-bridge: %w; install it beside authority", err)
	}
	d.Mounts = append(d.Mounts, Mount{Source: route.Real, Target: bridgeTarget})
	return nil
}
