// Package mount decides what a group's container sees of the host, and says so
// as Docker, Podman or bubblewrap arguments.
//
// Containers run under the host's own UID, so file modes keep nothing from
// them: every guarantee of the authority rests on these mounts.
package mount

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Mount points in the container.
const (
	projectTarget = "/workspace/project"
	extrasTarget  = "/workspace/extra"
	bridgeTarget  = "/usr/local/bin/" + bridgeName
)

const (
	bridgeName   = "ipc-bridge"
	maxExtras    = 32
	maxPathBytes = 4095
)

// Request asks for one container's mounts.
type Request struct {
	Folder  string
	Session string // the default session if empty
	Project string // an absolute path, or empty
	Extras  []Extra
	// ByDescriptor is the caller's promise to open each source without following
	// any link, and to mount what it opened.
	ByDescriptor bool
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
	// HarnessFiles lists the files of the harnesses in the registry that the settings name.
	HarnessFiles func(*settings.Settings) []string
	// OS is the host's system, or empty for the one that this program runs on.
	OS string
}

func (p Planner) isLinux() bool { return cmp.Or(p.OS, runtime.GOOS) == "linux" }

// Plan returns the whole plan or, if any mount is refused, the reason for each.
// Either way the event log has it.
func (p Planner) Plan(request Request) (*Plan, error) {
	event := audit.Event{
		Kind: audit.KindMount, Action: "plan", By: audit.ByOwner,
		Group: request.Folder, Subject: cmp.Or(request.Session, string(ipc.DefaultSession)),
	}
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
	group      *group.Group
	session    ipc.Session
	request    Request
	hostMounts hostpath.Table
	protected  []protectedPath
	allowlist  *allowlist
	printsIn   []string // the parents of printed paths that some container could be allowed to write

	heldPrivateContent bool
}

func (p Planner) plan(g *group.Group, request Request) (*Plan, error) {
	session, err := ipc.ParseSession(request.Session)
	if err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	if err := request.check(g); err != nil {
		return nil, err
	}
	if err := p.Core.Stores.VerifyMask(); err != nil { // check: mask-is-empty
		return nil, err
	}
	d := &draft{Planner: p, group: g, session: session, request: request}
	d.Environment = d.environment()
	d.heldPrivateContent, err = p.notePrivateContent()
	if err != nil {
		return nil, refusal.Storage.Wrap(err)
	}
	if err := d.findProtected(); err != nil {
		return nil, refusal.Storage.Wrap(err)
	}
	if err := d.addGroupMounts(); err != nil {
		return nil, err
	}
	if err := d.addOwnerMounts(); err != nil {
		return nil, refusal.Denied.Wrap(err)
	}
	return &d.Plan, d.replaceLastPlan()
}

func (r Request) check(g *group.Group) error {
	switch {
	case len(r.Extras) > maxExtras:
		return refusal.TooLarge.Errorf("%d additional mounts are asked for, and the limit is %d",
			len(r.Extras), maxExtras)
	case r.Project != "" && g.Tier != group.Main: // check: only-main-sees-project
		return refusal.Denied.Errorf("%s is %s, and only a main group sees the project", g.Folder, g.Tier)
	case len(r.Extras) > 0 && g.Tier == group.Untrusted: // check: untrusted-gets-no-extra-mount
		return refusal.Denied.Errorf("%s is untrusted, so it gets no additional mounts", g.Folder)
	}
	return nil
}

// checkSpelling refuses a path that Docker or a terminal would change.
func checkSpelling(path string) error {
	switch {
	case !filepath.IsAbs(path):
		return errors.New("the path must be absolute")
	case len(path) > maxPathBytes:
		return fmt.Errorf("the path is longer than %d bytes", maxPathBytes)
	case !utf8.ValidString(path) || strings.ContainsFunc(path, disturbsTerminal) || path != strings.TrimSpace(path):
		return fmt.Errorf("the path %q holds a control character or invalid UTF-8, or ends in a space; rename it", path)
	}
	return nil
}

func disturbsTerminal(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }
