package server

import (
	"context"

	"google.golang.org/grpc/metadata"

	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func taskMessage(t *task.Task) *pb.Task {
	return &pb.Task{
		Id: t.ID, Group: t.Group.Folder, ChatJid: t.Group.JID, Prompt: t.Prompt, Script: t.Script,
		ScheduleType: t.Type, ScheduleValue: t.Value, Timezone: t.Zone, ContextMode: t.Context,
		Status: string(t.Status), NextRun: t.NextRun, AuthorTier: t.AuthorTier.String(),
		ContinuationCycleId: t.Continuation,
	}
}

func taskWithLastRun(t *task.Task) *pb.Task {
	message := taskMessage(t)
	if run := t.LastRun; run.ID != "" {
		message.LastRun = &pb.TaskRun{
			DispatchId: run.ID, ScheduledFor: schedule.Format(t.LastDue()),
			Outcome: string(run.Outcome), Detail: run.Detail,
		}
	}
	return message
}

func (s adminService) ListTasks(_ context.Context, request *pb.ListTasksRequest) (*pb.ListTasksResponse, error) {
	if request.GetGroup() != "" {
		tasks, err := s.tasks.List(request.GetGroup())
		return &pb.ListTasksResponse{Tasks: each(tasks, taskWithLastRun)}, err
	}
	tasks, next, err := s.tasks.Page(request.GetPageToken(), int(request.GetPageSize()))
	return &pb.ListTasksResponse{Tasks: each(tasks, taskWithLastRun), NextPageToken: next}, err
}

func (s adminService) RemoveTask(_ context.Context, request *pb.RemoveTaskRequest) (*pb.RemoveTaskResponse, error) {
	return &pb.RemoveTaskResponse{}, s.tasks.Remove(request.GetTaskId())
}

func (s adminService) Timezone(_ context.Context, request *pb.TimezoneRequest) (*pb.TimezoneResponse, error) {
	if request.GetHome() {
		return s.homeZone(request.GetZone())
	}
	if request.GetZone() == "" {
		zone, err := s.tasks.Zone()
		return &pb.TimezoneResponse{Zone: zone}, err
	}
	moved, err := s.tasks.SetZone(request.GetZone())
	return &pb.TimezoneResponse{Zone: request.GetZone(), Rescheduled: int32(moved)}, err
}

func (s adminService) DispatchTasks(
	request *pb.DispatchTasksRequest, stream pb.AdminService_DispatchTasksServer,
) error {
	runner, err := s.tasks.Connect(int(request.GetMaxRunning()), request.GetRunning())
	if err != nil {
		return err
	}
	defer runner.Close()
	// The header tells the runner that it was accepted, before any task is due.
	if err := stream.SendHeader(metadata.MD{}); err != nil {
		return err
	}
	for {
		dispatches, err := runner.Next(stream.Context())
		if err != nil {
			return err
		}
		for _, d := range dispatches {
			err := stream.Send(&pb.DispatchTasksResponse{
				DispatchId: d.ID, ScheduledFor: d.ScheduledFor, Timezone: d.Zone, Task: taskMessage(d.Task), Env: d.Env,
				GroupTier: d.Task.Group.Tier.String(),
			})
			if err != nil {
				return err
			}
		}
	}
}

func (s adminService) ReportDispatch(
	_ context.Context, request *pb.ReportDispatchRequest,
) (*pb.ReportDispatchResponse, error) {
	err := s.tasks.Report(request.DispatchId, request.Succeeded, request.Detail, request.Output)
	return &pb.ReportDispatchResponse{}, err
}

func (s adminService) ImportTasks(_ context.Context, request *pb.ImportTasksRequest) (*pb.ImportTasksResponse, error) {
	rows := each(request.GetTasks(), func(m *pb.Task) task.Foreign {
		return task.Foreign{Folder: m.GetGroup(), JID: m.GetChatJid(), Tier: m.GetAuthorTier(), Task: task.Task{
			ID: m.GetId(), Prompt: m.GetPrompt(), Script: m.GetScript(),
			Type: m.GetScheduleType(), Value: m.GetScheduleValue(), Zone: m.GetTimezone(), Context: m.GetContextMode(),
			Status: task.Status(m.GetStatus()), NextRun: m.GetNextRun(), Continuation: m.GetContinuationCycleId(),
		}}
	})
	results, err := s.tasks.Import(rows, task.ImportOptions{DryRun: request.DryRun, Planned: request.PlannedGroups})
	response := &pb.ImportTasksResponse{}
	for i, result := range results {
		message := &pb.ImportedTask{
			TaskId: rows[i].ID, Outcome: "imported", Historical: result.Historical, Due: result.Due,
		}
		switch {
		case result.Refusal != nil:
			message.Outcome, message.Reason = "refused", forOwner(result.Refusal)
		case result.Repeat:
			message.Outcome = "already_imported"
		default:
			message.Reason = textOf(result.Held)
		}
		response.Results = append(response.Results, message)
	}
	return response, err
}
