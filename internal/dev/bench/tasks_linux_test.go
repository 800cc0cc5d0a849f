package bench

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	_ "modernc.org/sqlite"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const brief = "Check the forecast and the calendar, and send the family a short brief for the day."

// crowded has main and 200 trusted groups, with that many tasks spread among them.
func crowded(b *testing.B, tasks int) (r *rig, folders []string) {
	folders = testbed.Folders(200**scale - 1)
	r = newRig(b).start(folders...)
	r.importTasks("task-", tasks, folders, "2040-01-01T09:00:00.000Z")
	return r, folders
}

// importTasks spreads numbered tasks among the folders. Each runs once a year after nextRun.
func (r *rig) importTasks(prefix string, tasks int, folders []string, nextRun string) {
	request := &pb.ImportTasksRequest{}
	for i := range tasks {
		request.Tasks = append(request.Tasks, &pb.Task{
			Id: fmt.Sprint(prefix, i), Group: folders[i%len(folders)], Prompt: brief, NextRun: nextRun,
			ScheduleType: "cron", ScheduleValue: "0 9 1 1 *", ContextMode: "isolated", Status: "active", AuthorTier: "trusted",
		})
	}
	expect.Must(r.Admin.ImportTasks(r.b.Context(), request))
}

// oneCommit returns the floor of a durable change to one row.
func (r *rig) oneCommit() func() {
	db, err := sql.Open("sqlite", filepath.Join(r.Root, "floor.db"))
	expect.OK(r.b, err)
	r.b.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	expect.Must(db.Exec("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE t (v); INSERT INTO t VALUES (0)"))
	return func() { expect.Must(db.Exec("UPDATE t SET v = v + 1")) }
}

// copies returns the floor of atomically writing those groups' files as they now are.
func (r *rig) copies(folders []string, names ...string) func() {
	root := r.b.TempDir()
	files := map[string][]byte{}
	for _, folder := range folders {
		expect.OK(r.b, os.Mkdir(filepath.Join(root, folder), 0o700))
		for _, name := range names {
			data, err := os.ReadFile(filepath.Join(r.IPCDir, folder, name))
			expect.OK(r.b, err)
			files[filepath.Join(root, folder, name)] = data
			expect.OK(r.b, os.WriteFile(filepath.Join(root, folder, name), nil, 0o600))
		}
	}
	return func() {
		for path, data := range files {
			// A rename over the old file would make ext4 write the new one out first.
			expect.OK(r.b, os.WriteFile(path+".new", data, 0o600),
				unix.Renameat2(unix.AT_FDCWD, path+".new", unix.AT_FDCWD, path, unix.RENAME_EXCHANGE), unix.Unlink(path+".new"))
		}
	}
}

func BenchmarkTaskChange(b *testing.B) {
	for _, tasks := range []int{10, 10_000 * *scale} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			r, _ := crowded(b, tasks)
			change := func() {
				id := ipc.NewID()
				expect.Must(r.Agent.UpdateTask(b.Context(), &pb.UpdateTaskRequest{Group: "g0", RequestId: id, TaskId: "task-0", Prompt: new(brief + id)}))
			}
			compareWithCall(b, fmt.Sprintf("One task change, %d stored", tasks), change,
				all(r.oneCommit(), r.copies([]string{"owner", "g0"}, ipc.TaskSnapshot)), all(r.healthCheck, r.appendAndSync()))
		})
	}
}

// BenchmarkRepublish has main change one task of every group in one call, which touches every view.
func BenchmarkRepublish(b *testing.B) {
	r, folders := crowded(b, 10_000**scale)
	changeAll := func() {
		for chunk := range slices.Chunk(folders, 256) {
			request := &pb.ChangeTasksRequest{}
			for _, folder := range chunk {
				id := ipc.NewID()
				request.Changes = append(request.Changes, &pb.TaskChange{Operation: &pb.TaskChange_Update{Update: &pb.UpdateTaskRequest{
					Group: "owner", RequestId: id, TaskId: "task-" + folder[1:], Prompt: new(brief + id),
				}}})
			}
			response, err := r.Agent.ChangeTasks(b.Context(), request)
			if err != nil || slices.ContainsFunc(response.GetResults(), func(result *pb.TaskChangeResult) bool { return result.GetTask() == nil }) {
				b.Fatal(response, err)
			}
		}
	}
	compare(b, fmt.Sprintf("A change in every group, with all their views, %d stored", 10_000**scale),
		changeAll, r.oneCommit(), r.copies(append(folders, "owner"), ipc.TaskSnapshot))
}

// BenchmarkBurst times 1,000 schedule files, from the writing of the first to the last reply.
func BenchmarkBurst(b *testing.B) {
	r, folders := crowded(b, 10_000**scale)
	var bursts samples
	for round := 0; b.Loop(); round++ {
		folder := folders[round]
		replies := r.replies(folder)
		var ids []string
		bursts.time(func() {
			for range 1000 {
				ids = append(ids, r.Send(folder, ipc.NewID(), ipc.ScheduleTask{Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 9 * * *"}))
			}
			for answered := 0; answered < len(ids); {
				answered += len(replies.next())
			}
		})
		for _, id := range ids {
			expect.Says(b, r.ReplyFile(folder, id), "next_run")
		}
	}
	figure(fmt.Sprintf("A burst of 1,000 schedule files, %d stored", 10_000**scale), "%.0f ms", bursts.ms(50))
}

// BenchmarkDrain has one runner take and report the first 10,000 tasks of a backlog, in groups of 1,000.
func BenchmarkDrain(b *testing.B) {
	for _, tasks := range []int{2000, 10_000 * *scale} {
		b.Run(fmt.Sprint(tasks), func(b *testing.B) {
			folders, taken := testbed.Folders(tasks/1000), min(tasks, 10_000)
			r := newRig(b).start(folders...)
			var drains samples
			for round := 0; b.Loop(); round++ {
				r.importTasks(fmt.Sprint(round, "-"), tasks, folders, "2020-01-01T09:00:00.000Z")
				ctx, disconnect := context.WithCancel(b.Context())
				drains.time(func() {
					stream, err := r.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
					expect.OK(b, err)
					for range taken {
						dispatch, err := stream.Recv()
						expect.OK(b, err)
						expect.Must(r.Admin.ReportDispatch(ctx, &pb.ReportDispatchRequest{DispatchId: dispatch.DispatchId, Succeeded: true}))
					}
				})
				disconnect()
				for _, folder := range folders { // this empties them for the next round
					expect.Must(r.Admin.RemoveGroup(b.Context(), &pb.RemoveGroupRequest{Folder: folder}))
					r.AddGroup(folder, "trusted")
				}
			}
			figure(fmt.Sprintf("A dispatch and its report, draining %d due tasks", tasks), "%.2f ms", drains.ms(50)/float64(taken))
		})
	}
}
