package task_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/ipc"
	"github.com/host-authority/host-authority/internal/testbed"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const brief = "Check the forecast and the calendar, and send the family a short brief for the day."

// crowded serves main and 200 trusted groups, with 10,000 tasks and a bridge.
func crowded(b *testing.B) *host {
	h := serve(b)
	folders := []string{"family"}
	for len(folders) < 200 {
		folders = append(folders, fmt.Sprint("g", len(folders)))
		h.AddGroup(folders[len(folders)-1], "trusted")
	}
	request := &pb.ImportTasksRequest{}
	for i := range 10_000 {
		request.Tasks = append(request.Tasks, &pb.Task{
			Id: fmt.Sprint("task-", i), Group: folders[i%len(folders)], Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 9 * * *",
			ContextMode: "isolated", Status: "active", NextRun: "2040-01-01T09:00:00.000Z", AuthorTier: "trusted",
		})
	}
	_, err := h.Admin.ImportTasks(b.Context(), request)
	h.check(err)
	h.Bridge()
	h.Ask("family", ipc.PauseTask{TaskID: "task-0"})
	return h
}

func BenchmarkOneChangeOverTheSocket(b *testing.B) {
	h := crowded(b)
	for i := 0; b.Loop(); i++ {
		_, err := h.Agent.UpdateTask(b.Context(), &pb.UpdateTaskRequest{Group: "family", RequestId: fmt.Sprint(i), TaskId: "task-0", Prompt: new(fmt.Sprint(brief, i))})
		h.check(err)
	}
}

// BenchmarkBurst times 1,000 schedule files from their arrival until the
// snapshot shows them all. Each round has a group of its own.
func BenchmarkBurst(b *testing.B) {
	h := crowded(b)
	for round := 1; b.Loop(); round++ {
		b.StopTimer()
		folder := fmt.Sprint("g", 1+round%199)
		var paths []string
		for i := range 1000 {
			data, err := ipc.Request{Body: ipc.ScheduleTask{Prompt: brief, ScheduleType: "cron", ScheduleValue: "0 9 * * *"}}.Encode()
			paths = append(paths, h.TaskPath(folder, fmt.Sprintf("%d-%d.json", round, i)))
			h.check(err)
			h.check(os.WriteFile(paths[i]+".tmp", data, 0o600))
		}
		b.StartTimer()
		for _, path := range paths {
			h.check(os.Rename(path+".tmp", path))
		}
		testbed.Eventually(b, "the burst is stored", func() bool {
			return strings.Count(h.read(h.IPCDir, folder, ipc.TaskSnapshot), `"id"`) >= 50+len(paths)
		})
	}
}
