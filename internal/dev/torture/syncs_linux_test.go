package torture_test

import (
	"path"
	"strings"
	"syscall"
	"testing"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// Some syncs cover for each other on the simulated disk, as they do on ext4:
// syncing either directory of a rename makes all of it durable, and a directory
// is born with its mode. POSIX promises less, so each of those is asked for by name.
func TestSyncsThatOthersCoverFor(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	synced := func(what string, program *disk.Program, want string) {
		t.Helper()
		syncs := " "
		for _, op := range program.Trace().Ops {
			if op.Name == "sync" {
				syncs += path.Base(op.Path) + " "
			}
		}
		if program.Set(disk.Fault{}); !strings.Contains(syncs, " "+want+" ") {
			t.Errorf("%s syncs%sand should sync %s", what, syncs, want)
		}
	}
	r.start(&disk.Fault{})
	synced("making a directory", r.authority, ".agent-empty tessie-authority")
	expect.OK(r.t, r.addGroup())
	r.disk.Kill()
	r.start(&disk.Fault{})
	synced("a start after a kill", r.authority, "data data tessie-authority authority state.db-wal state.db authority")

	c := &client{rig: r}
	for range 2 {
		c.startBridge(&disk.Fault{})
		c.roundTrip(ipc.NewID(), ipc.Policy{})
		c.bridge.Kill()
	}
	synced("a bridge's start after a kill", c.bridge, "data ipc .bridge")

	expect.OK(t, expect.ErrorOf(r.Admin.RemoveGroup(r.ctx(), &pb.RemoveGroupRequest{Folder: folder})))
	synced("removing a group", r.authority, "reserve events-000000000001.jsonl state.db-wal .removed ipc .removed ipc .removed workspaces .removed workspaces")

	expect.OK(r.t, r.authority.Signal(syscall.SIGTERM))
	r.authority.Wait()
	synced("a stop", r.authority, "events-000000000001.jsonl")
}
