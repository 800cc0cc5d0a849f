package torture_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// folder is the group that asks.
const folder = "family"

func (r *rig) addGroup() error {
	_, err := r.Admin.AddGroup(r.ctx(), &pb.AddGroupRequest{Group: &pb.Group{Folder: folder, Jid: coretest.JID(folder), Tier: "main"}})
	return err
}

func (r *rig) registered() bool {
	groups := expect.Must(r.Admin.ListGroups(r.ctx(), &pb.ListGroupsRequest{})).GetGroups()
	return slices.ContainsFunc(groups, func(g *pb.Group) bool { return g.GetFolder() == folder })
}

func (r *rig) setPaused(paused bool) error {
	_, err := r.Admin.SetPaused(r.ctx(), &pb.SetPausedRequest{Paused: paused})
	return err
}

func (r *rig) paused() bool {
	return r.stored(r.durable(), "SELECT 1 FROM settings WHERE name = 'paused' AND value = 'true'")
}

func TestOwnerChanges(t *testing.T) {
	sweepChanges(t, func(r *rig) { r.TasksEnabled = true }, []change{{
		name:    "group add",
		request: (*rig).addGroup,
		inForce: func(r *rig) bool {
			registered := r.registered()
			if registered && !expect.Exists(filepath.Join(r.IPCDir, folder, "tasks")) {
				r.t.Error("a registered group has no directory")
			}
			return registered
		},
		record:   audit.Event{Kind: audit.KindGroup, Action: "add"},
		delicate: []string{"mkdir state/data/workspaces/*"},
	}, {
		name: "group remove",
		setUp: func(r *rig) {
			expect.OK(r.t, r.addGroup())
			expect.OK(r.t, os.WriteFile(filepath.Join(r.DataDir, state.WorkspacesDir, folder, "notes"), []byte("private"), 0o600))
		},
		request: func(r *rig) error {
			_, err := r.Admin.RemoveGroup(r.ctx(), &pb.RemoveGroupRequest{Folder: folder})
			return err
		},
		inForce: func(r *rig) bool {
			removed := !r.registered()
			if removed && (expect.Exists(filepath.Join(r.IPCDir, folder)) || expect.Exists(filepath.Join(r.DataDir, state.WorkspacesDir, folder))) {
				r.t.Error("the folder's next chat would inherit files")
			}
			if kept, _ := filepath.Glob(filepath.Join(r.DataDir, state.WorkspacesDir, ".removed", "*", "notes")); removed && len(kept) != 1 {
				r.t.Errorf("the workspace was not set aside once: %q", kept)
			}
			return removed
		},
		record:   audit.Event{Kind: audit.KindGroup, Action: "remove"},
		repeated: refusal.UnknownGroup,
		delicate: []string{"sync " + dataDir + "/authority/state.db-wal"},
	}, {
		name:    "pause",
		request: func(r *rig) error { return r.setPaused(true) },
		inForce: (*rig).paused,
		record:  audit.Event{Kind: audit.KindService, Action: "pause"},
	}, {
		name:    "resume",
		setUp:   func(r *rig) { expect.OK(r.t, r.setPaused(true)) },
		request: func(r *rig) error { return r.setPaused(false) },
		inForce: func(r *rig) bool { return !r.paused() },
		record:  audit.Event{Kind: audit.KindService, Action: "resume"},
	}})
}

// startTrial has the fault strike while the authority starts. A group that it
// held, or acknowledges afterwards, must last.
func (r *rig) startTrial(p plan, acknowledged bool) disk.Trace {
	served := r.start(&p.fault)
	trace := r.authority.Trace()
	if served && r.addGroup() == nil {
		acknowledged = true
	}
	if p.ending == killThenCut {
		r.disk.Kill()
		r.serve()
		if acknowledged && !r.registered() {
			r.t.Fatal("an acknowledged change was lost to a kill")
		}
		expect.OK(r.t, r.addGroup())
		acknowledged = true
	}
	expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
	if r.serve(); acknowledged && !r.registered() {
		r.t.Fatal("an acknowledged change was lost")
	}
	return trace
}

func TestFirstStart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sweep("first start", func(p plan) disk.Trace { return r.startTrial(p, false) },
		"chmod state", "chmod "+dataDir, "chmod "+dataDir+"/tessie-authority/.agent-empty")
}

// The start has a write-ahead log to recover and half a record to drop.
func TestStartAfterCrash(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serve()
	expect.OK(r.t, r.addGroup())
	r.disk.Kill()
	log := expect.Must(os.OpenFile(filepath.Join(r.DataDir, state.AuthorityDir, "events-000000000001.jsonl"), os.O_WRONLY|os.O_APPEND, 0))
	expect.OK(t, expect.ErrorOf(log.WriteString(`{"seq":3,"ti`)))
	expect.OK(r.t, log.Close())
	r.sweep("start after a crash", func(p plan) disk.Trace { return r.startTrial(p, true) })
}

// A stop folds the write-ahead log into the database.
func TestStop(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.sweep("stop", func(p plan) disk.Trace {
		r.serve()
		expect.OK(r.t, r.addGroup())
		r.authority.Set(p.fault)
		expect.OK(r.t, r.authority.Signal(syscall.SIGTERM))
		r.authority.Wait()
		trace := r.authority.Trace()
		if p.ending == killThenCut {
			r.disk.Kill()
			r.serve()
		}
		expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
		if r.serve(); !r.registered() {
			r.t.Fatal("an acknowledged change was lost")
		}
		return trace
	})
}

// The start's own record fills the log's last file, so the next record has the
// oldest file thinned and a new one begun.
func TestLogRotation(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.serve()
	expect.OK(r.t, r.addGroup())
	r.disk.Kill()
	r.fillLog()
	r.sweep("log rotation", func(p plan) disk.Trace {
		trace := change{
			request: func(r *rig) error {
				// SQLite syncs the directory with its first commit, which would cover for the log.
				if _, err := r.Admin.ReportChats(r.ctx(), &pb.ReportChatsRequest{Chats: []*pb.Chat{{Jid: "a", LastActivity: "2030-01-31T09:00:00Z"}}}); err != nil {
					return err
				}
				return r.setPaused(true)
			},
			inForce: (*rig).paused,
			record:  audit.Event{Kind: audit.KindService, Action: "pause"},
		}.trial(r, p)
		if p.fault.Step == 0 && !slices.ContainsFunc(trace.Ops, func(op disk.Op) bool { return op.Name == "rename" }) {
			r.t.Errorf("no file was thinned: %v", trace.Ops)
		}
		if !logged(r.durable(), audit.Event{Kind: audit.KindGroup, Action: "add"}) {
			r.t.Error("an effect in the oldest file was lost")
		}
		return trace
	})
}

// fillLog leaves as many whole files as are kept, the last all but full.
func (r *rig) fillLog() {
	dir := expect.Must(heldfs.Open(filepath.Join(r.DataDir, state.AuthorityDir)))
	defer dir.Close()
	limits := audit.DefaultRetention
	filler := audit.Event{Kind: audit.KindRequest, Action: "filler", Reason: "x"}

	small := limits
	small.SegmentBytes = 1
	log := expect.Must(audit.Open(dir, small))
	for range limits.WholeSegments - 1 {
		expect.OK(r.t, log.Record(filler))
	}
	expect.OK(r.t, log.Close())

	files := expect.Must(filepath.Glob(dir.Join("events-*")))
	room := func() int { return int(limits.SegmentBytes - expect.Must(os.Stat(files[len(files)-1])).Size()) }
	log = expect.Must(audit.Open(dir, limits))
	defer log.Close()
	large := filler
	large.Args = slices.Repeat([]string{strings.Repeat("x", 2000)}, 16)
	for room() > 40_000 {
		expect.OK(r.t, log.Record(large))
	}
	var overhead int
	for room() > 1000 {
		before := room()
		expect.OK(r.t, log.Record(filler))
		overhead = before - room()
	}
	filler.Reason = strings.Repeat("x", room()-overhead-50)
	expect.OK(r.t, log.Record(filler))
}
