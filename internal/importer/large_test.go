package importer_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/importer"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// manyGroups brings the database to count groups. Each new one is trusted, and has a chat and a task.
func manyGroups(count int) string {
	return fmt.Sprintf(`
		WITH RECURSIVE n(i) AS (SELECT 4 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO registered_groups (folder, jid, container_config) SELECT 'g' || i, 'many:' || i, '{"trusted":true}' FROM n;
		INSERT INTO chats (jid, is_group) SELECT jid, 1 FROM registered_groups WHERE jid LIKE 'many:%%' LIMIT 9000;
		INSERT INTO scheduled_tasks (id, group_folder, chat_jid, status)
			SELECT folder, folder, jid, 'active' FROM registered_groups WHERE jid LIKE 'many:%%'`, count)
}

// execInState runs a statement in the database of an authority that is stopped.
func (r *rig) execInState(statement string) {
	db, err := sql.Open("sqlite", filepath.Join(r.DataDir, state.AuthorityDir, "state.db"))
	expect.OK(r.t, err)
	_, err = db.Exec(statement)
	expect.OK(r.t, err, db.Close())
}

func TestALargeImportIsStoredWholeAndInOneCommit(t *testing.T) {
	const count = 500
	r := newRig(t, manyGroups(count))
	r.execInState(fmt.Sprintf(`CREATE TRIGGER refuse_last BEFORE INSERT ON groups WHEN new.folder = 'g%d'
		BEGIN SELECT raise(ABORT, 'not the last one'); END`, count))
	result := r.imports("--tasks", "--yes")
	expect.Says(t, result.Stderr, "stopped part-way", "not the last one")
	r.has("", "")

	r.execInState("DROP TRIGGER refuse_last")
	service := r.Serve()
	expect.Says(t, r.imports("--tasks", "--yes").Stdout, "Imported 500 groups, 500 chats and 502 tasks.")
	service.Kill()
	r.Serve()
	groups, err := r.Admin.ListGroups(t.Context(), &pb.ListGroupsRequest{})
	expect.OK(t, err)
	expect.Equal(t, len(groups.Groups), count)
	for _, g := range groups.Groups {
		if number, many := strings.CutPrefix(g.Folder, "g"); many {
			expect.Equal(t, g.Jid+" "+g.Tier, "many:"+number+" trusted")
		}
	}
	expect.Equal(t, r.imports("--tasks"), testbed.Result{Stdout: "Nothing changed.\nLeft alone: 502 tasks imported before.\n"})
}

// rebindMany gives each of manyGroups another chat.
const rebindMany = "UPDATE registered_groups SET jid = jid || '+' WHERE jid LIKE 'many:%'"

// removalCounter counts the calls that remove groups, each of which rewrites main's snapshots.
type removalCounter struct {
	pb.AdminServiceClient
	calls int
}

func (c *removalCounter) RemoveGroup(
	ctx context.Context, request *pb.RemoveGroupRequest, options ...grpc.CallOption,
) (*pb.RemoveGroupResponse, error) {
	c.calls++
	return c.AdminServiceClient.RemoveGroup(ctx, request, options...)
}

func TestManyGroupsAreReboundWithOneRemoval(t *testing.T) {
	const count, rebound = 23, 20
	r := newRig(t, manyGroups(count))
	service := r.Serve()
	expect.Equal(t, r.imports("--tasks", "--yes").Code, 0)
	_, err := r.Admin.RemoveGroup(t.Context(), &pb.RemoveGroupRequest{Folder: "home", OtherFolders: []string{"unknown"}})
	expect.Equal(t, rpc.RefusalCode(err), refusal.UnknownGroup)

	r.exec(rebindMany, "DELETE FROM scheduled_tasks")
	admin := &removalCounter{AdminServiceClient: r.Admin}
	expect.OK(t, importer.Import(t.Context(), admin, r.read(), io.Discard, func(string) bool { return true }))
	expect.Equal(t, admin.calls, 1)
	service.Kill()
	expect.Equal(t, strings.Count(r.Run("group", "list"), "+ "), rebound)
	tasks := r.Run("tasks", "list")
	expect.Says(t, tasks, "wake") // of home, which the refused removal left
	expect.Equal(t, regexp.MustCompile(`(?m)^g\d+ `).FindString(tasks), "")
	removals := slices.DeleteFunc(coretest.Events(t, r.Settings, audit.Filter{Kind: audit.KindGroup}),
		func(record audit.Record) bool { return record.Action != "remove" })
	expect.Equal(t, len(removals), rebound)
	for _, root := range []string{r.IPCDir, filepath.Join(r.DataDir, state.WorkspacesDir)} {
		setAside, err := os.ReadDir(filepath.Join(root, group.RemovedDir))
		expect.OK(t, err)
		expect.Equal(t, len(setAside), rebound)
	}
}

func BenchmarkRebind(b *testing.B) {
	for _, count := range []int{200, 2000} {
		b.Run(fmt.Sprintf("%d groups", count), func(b *testing.B) {
			source, h := newStore(b, manyGroups(count)), testbed.New(b)
			h.TasksEnabled = true
			h.Serve()
			h.Run("import", "nanoclaw", source.path, "--yes")
			for b.Loop() {
				source.exec(rebindMany)
				h.Run("import", "nanoclaw", source.path, "--yes")
			}
		})
	}
}

func BenchmarkImport(b *testing.B) {
	for _, count := range []int{200, 2000} {
		for _, service := range []string{"running", "stopped"} {
			b.Run(fmt.Sprintf("%d groups/%s", count, service), func(b *testing.B) {
				path := newStore(b, manyGroups(count)).path
				for b.Loop() {
					b.StopTimer()
					h := testbed.New(b)
					h.TasksEnabled = true
					h.Run("init")
					if service == "running" {
						h.Serve()
					}
					b.StartTimer()
					h.Run("import", "nanoclaw", path, "--tasks", "--yes")
				}
			})
		}
	}
}
