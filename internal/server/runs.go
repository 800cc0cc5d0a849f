package server

import (
	"context"

	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func pastRunMessage(run task.PastRun) *pb.PastRun {
	message := &pb.PastRun{
		DispatchId: run.ID, ScheduledFor: schedule.Format(run.ScheduledFor),
		Outcome: string(run.Outcome), Detail: run.Detail, Output: run.Output,
	}
	if !run.StartedAt.IsZero() {
		message.StartedAt = schedule.Format(run.StartedAt)
		if !run.EndedAt.IsZero() {
			message.DurationMs = new(max(0, run.EndedAt.Sub(run.StartedAt).Milliseconds()))
		}
	}
	return message
}

func (s agentService) TaskHistory(_ context.Context, request *pb.TaskHistoryRequest) (*pb.TaskHistoryResponse, error) {
	runs, err := s.tasks.History(request.GetGroup(), request.GetTaskId())
	return &pb.TaskHistoryResponse{Runs: each(runs, pastRunMessage)}, err
}

func (s agentService) ClaimOccurrence(
	_ context.Context, request *pb.ClaimOccurrenceRequest,
) (*pb.ClaimOccurrenceResponse, error) {
	claim, err := s.tasks.Claim(requestOf(request), ipc.ClaimOccurrence{
		TaskID: request.GetTaskId(), ScheduledFor: request.GetScheduledFor(), PerDate: request.GetPerDate(),
	})
	return &pb.ClaimOccurrenceResponse{Occurrence: claim.Occurrence, Claimed: claim.Claimed}, err
}

func (s agentService) ReportLostRequests(
	_ context.Context, request *pb.ReportLostRequestsRequest,
) (*pb.ReportLostRequestsResponse, error) {
	return &pb.ReportLostRequestsResponse{}, s.tasks.ReportLost(task.Lost{
		Folder: request.GetGroup(), Count: int(request.GetCount()), Type: ipc.Type(request.GetType()),
		Code: refusal.Code(request.GetCode()), Digest: request.GetDigest(),
	})
}

func (s adminService) AddTask(_ context.Context, request *pb.AddTaskRequest) (*pb.AddTaskResponse, error) {
	m := request.GetTask()
	t, err := s.tasks.Add(m.GetGroup(), task.Operation{
		TaskID: m.GetId(), Prompt: new(m.GetPrompt()), Script: new(m.GetScript()), Context: m.GetContextMode(),
		Type: new(m.GetScheduleType()), Value: new(m.GetScheduleValue()), Zone: new(m.GetTimezone()),
	})
	if err != nil {
		return nil, err
	}
	return &pb.AddTaskResponse{Task: taskWithLastRun(t)}, nil
}

func (s adminService) ListTaskRuns(
	_ context.Context, request *pb.ListTaskRunsRequest,
) (*pb.ListTaskRunsResponse, error) {
	t, runs, err := s.tasks.Show(request.GetTaskId())
	if err != nil {
		return nil, err
	}
	return &pb.ListTaskRunsResponse{Task: taskWithLastRun(t), Runs: each(runs, pastRunMessage)}, nil
}

func (s adminService) SetTaskPaused(
	_ context.Context, request *pb.SetTaskPausedRequest,
) (*pb.SetTaskPausedResponse, error) {
	t, err := s.tasks.SetPaused(request.GetTaskId(), request.GetPaused())
	if err != nil {
		return nil, err
	}
	return &pb.SetTaskPausedResponse{Task: taskMessage(t)}, nil
}

func (s adminService) RunTask(_ context.Context, request *pb.RunTaskRequest) (*pb.RunTaskResponse, error) {
	waitsFor, err := s.tasks.RunNow(request.GetTaskId())
	return &pb.RunTaskResponse{WaitsFor: waitsFor}, err
}
