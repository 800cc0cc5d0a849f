package torture_test

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// released is the data directory that 0.1 stored. Package compat checks that a
// migration with no fault gives 0.1's own answers.
var released = os.DirFS("../compat/testdata/v0.1/data")

// everything is the authority's answers about all that 0.1 could store.
func (r *rig) everything() []proto.Message {
	ctx := r.ctx()
	return []proto.Message{
		expect.Must(r.Admin.ListGroups(ctx, &pb.ListGroupsRequest{})),
		expect.Must(r.Admin.ListChats(ctx, &pb.ListChatsRequest{})),
		expect.Must(r.Admin.ListRules(ctx, &pb.ListRulesRequest{})),
		expect.Must(r.Admin.ListTasks(ctx, &pb.ListTasksRequest{})),
		expect.Must(r.Admin.ListJournal(ctx, &pb.ListJournalRequest{})),
	}
}

func TestMigration(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.TasksEnabled = true
	r.WithTessie()
	expect.OK(r.t, fs.WalkDir(released, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return os.MkdirAll(filepath.Join(r.DataDir, name), 0o700)
		}
		return os.WriteFile(filepath.Join(r.DataDir, name), expect.Must(fs.ReadFile(released, name)), 0o600)
	}))
	if r.stored(r.save(), "SELECT 1 FROM pragma_user_version WHERE user_version != 3") {
		t.Fatal("the fixture is not the released database")
	}
	var want []proto.Message
	r.sweep("migration from 0.1", func(p plan) disk.Trace {
		r.start(&p.fault)
		trace := r.authority.Trace()
		if want == nil {
			want = r.everything()
		}
		r.restartAfter(p, func() {
			r.expectRestored(true) // the fixture is a copy
			for i, got := range r.everything() {
				if !proto.Equal(got, want[i]) || proto.Size(got) == 0 {
					r.t.Fatalf("the answer is %v, and with no fault was %v", got, want[i])
				}
			}
		})
		const damage = `SELECT 1 FROM pragma_integrity_check WHERE integrity_check != 'ok'
			UNION SELECT 1 FROM pragma_foreign_key_check`
		if r.stored(r.durable(), damage) {
			r.t.Fatal("the database is damaged")
		}
		return trace
	}, "sync "+path.Join(dataDir, state.AuthorityDir, state.DatabaseFile+"-wal"))
}
