package torture_test

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	taskID = "water-the-plants"
	// swept is the id of the request that meets the fault.
	swept = "swept"
)

// task returns the stored task, or nil, and checks that the snapshot agrees.
func (r *rig) task() (found *pb.Task) {
	r.t.Helper()
	for _, task := range expect.Must(r.Admin.ListTasks(r.ctx(), &pb.ListTasksRequest{})).GetTasks() {
		if task.GetId() == taskID {
			found = task
		}
	}
	snapshot := expect.Must(os.ReadFile(filepath.Join(r.IPCDir, folder, ipc.TaskSnapshot)))
	if bytes.Contains(snapshot, []byte(taskID)) != (found != nil) || !bytes.Contains(snapshot, []byte(found.GetPrompt())) {
		r.t.Fatalf("the stored task is %v and the snapshot is %s", found, snapshot)
	}
	return found
}

func (r *rig) schedule(id string) error {
	_, err := r.Agent.ScheduleTask(r.ctx(), &pb.ScheduleTaskRequest{
		Group: folder, RequestId: id, TaskId: taskID, Prompt: "first", ScheduleType: "cron", ScheduleValue: "0 9 * * *",
	})
	return err
}

func (r *rig) update(id, prompt string) error {
	_, err := r.Agent.UpdateTask(r.ctx(), &pb.UpdateTaskRequest{Group: folder, RequestId: id, TaskId: taskID, Prompt: &prompt})
	return err
}

func (r *rig) pause(id string) error {
	_, err := r.Agent.PauseTask(r.ctx(), &pb.PauseTaskRequest{Group: folder, RequestId: id, TaskId: taskID})
	return err
}

func (r *rig) resume(id string) error {
	_, err := r.Agent.ResumeTask(r.ctx(), &pb.ResumeTaskRequest{Group: folder, RequestId: id, TaskId: taskID})
	return err
}

// cancel turns a receipt into the refusal that means the same.
func (r *rig) cancel(id string) error {
	receipt, err := r.Agent.CancelTask(r.ctx(), &pb.CancelTaskRequest{Group: folder, RequestId: id, TaskId: taskID})
	switch outcome := receipt.GetOutcome(); {
	case err != nil, outcome == "cancelled":
		return err
	case outcome == "uncertain":
		return rpc.Refusal(refusal.Uncertain.Errorf("a receipt"), outcome)
	case outcome != "failed":
		r.t.Errorf("the cancellation's outcome is %s", outcome)
	}
	return rpc.Refusal(refusal.Storage.Errorf("a receipt"), "failed")
}

func TestTaskOperations(t *testing.T) {
	withTask := func(r *rig) {
		expect.OK(r.t, r.addGroup())
		expect.OK(r.t, r.schedule("setup"))
	}
	record := func(action string) audit.Event {
		return audit.Event{Kind: audit.KindTask, Action: action, Request: swept}
	}
	sweepChanges(t, func(r *rig) { r.TasksEnabled = true }, []change{{
		name:    "task schedule",
		setUp:   func(r *rig) { expect.OK(r.t, r.addGroup()) },
		request: func(r *rig) error { return r.schedule(swept) },
		inForce: func(r *rig) bool { return r.task() != nil },
		undo:    func(r *rig) error { return r.cancel("undo") },
		record:  record("schedule"),
		// A commit whose sync fails can still be in force after a restart.
		delicate: []string{"sync " + dataDir + "/authority/state.db-wal"},
	}, {
		name:    "task update",
		setUp:   withTask,
		request: func(r *rig) error { return r.update(swept, "second") },
		inForce: func(r *rig) bool { return r.task().GetPrompt() == "second" },
		undo:    func(r *rig) error { return r.update("undo", "third") },
		record:  record("update"),
	}, {
		name:    "task pause",
		setUp:   withTask,
		request: func(r *rig) error { return r.pause(swept) },
		inForce: func(r *rig) bool { return r.task().GetStatus() == "paused" },
		undo:    func(r *rig) error { return r.resume("undo") },
		record:  record("pause"),
	}, {
		name: "task resume",
		setUp: func(r *rig) {
			withTask(r)
			expect.OK(r.t, r.pause("paused"))
		},
		request: func(r *rig) error { return r.resume(swept) },
		inForce: func(r *rig) bool { return r.task().GetStatus() == "active" },
		undo:    func(r *rig) error { return r.pause("undo") },
		record:  record("resume"),
	}, {
		name:         "task cancel",
		setUp:        withTask,
		request:      func(r *rig) error { return r.cancel(swept) },
		inForce:      func(r *rig) bool { return r.task() == nil },
		undo:         func(r *rig) error { return r.schedule("undo") },
		record:       record("cancel"),
		keepsFailure: true,
	}})
}

// importDue stores an hourly task that came due so long ago.
func (r *rig) importDue(id string, ago time.Duration) {
	r.t.Helper()
	imported := expect.Must(r.Admin.ImportTasks(r.ctx(), &pb.ImportTasksRequest{Tasks: []*pb.Task{{
		Id: id, Group: folder, Prompt: "hourly", ScheduleType: "interval", ScheduleValue: "3600000", ContextMode: "isolated",
		Status: "active", AuthorTier: "main", NextRun: time.Now().Add(-ago).UTC().Format("2006-01-02T15:04:05.000Z"),
	}}})).GetResults()[0]
	if !imported.GetDue() {
		r.t.Fatalf("the task is not due: %v", imported)
	}
}

// runUntil is a runner that leaves once it has reported on the task last.
func (r *rig) runUntil(ctx context.Context, last string) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	dispatches, err := r.Admin.DispatchTasks(ctx, &pb.DispatchTasksRequest{})
	for id := ""; id != last && err == nil; {
		var dispatch *pb.DispatchTasksResponse
		if dispatch, err = dispatches.Recv(); err == nil {
			id = dispatch.GetTask().GetId()
			r.witness(id)
			_, err = r.Admin.ReportDispatch(ctx, &pb.ReportDispatchRequest{DispatchId: dispatch.GetDispatchId(), Succeeded: true})
		}
	}
	return err
}

func TestDispatch(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.TasksEnabled = true
	r.serve()
	expect.OK(r.t, r.addGroup())
	r.importDue(taskID, time.Minute)
	// Tasks go out longest waiting first, so a later one shows that the first is not coming.
	drain := func() {
		r.t.Helper()
		r.serve()
		later := ipc.NewID()
		r.importDue(later, time.Second)
		expect.OK(r.t, r.runUntil(r.ctx(), later))
		r.effects.take(later)
	}
	r.sweep("dispatch", func(p plan) disk.Trace {
		r.effects.take(taskID)
		r.serve()
		r.authority.Set(p.fault)
		reported := r.runUntil(r.untilStruck(r.authority), taskID) == nil
		trace := r.authority.Trace()
		if p.ending == killThenCut {
			r.disk.Kill()
			drain()
		}
		expect.OK(r.t, r.disk.CutPower(p.ending.loss()))
		drain()

		effects, outcome := r.effects.take(taskID), r.task().GetLastRun().GetOutcome()
		switch {
		case len(effects) > 1:
			r.t.Fatalf("one due time was dispatched %d times", len(effects))
		case reported && outcome != "succeeded":
			r.t.Fatalf("an acknowledged report was lost: the outcome is %q", outcome)
		case len(effects) == 0 && (outcome != "uncertain" || p.fault.Step == 0):
			r.t.Fatalf("the due time is gone and the outcome is %q", outcome)
		}
		for _, image := range effects {
			if !r.stored(image, "SELECT 1 FROM tasks WHERE id = ? AND run_id NOT NULL", taskID) ||
				!logged(image, audit.Event{Kind: audit.KindDispatch, Action: "dispatch"}) {
				r.t.Fatal("the dispatch came before its advance and log record were durable")
			}
		}
		totals.add("all sweeps", "effects checked for a durable intent and record", len(effects))
		return trace
	})
}
