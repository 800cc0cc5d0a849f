package server

import (
	"context"

	"github.com/host-authority/host-authority/internal/power/task"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s agentService) Snapshot(_ context.Context, request *pb.SnapshotRequest) (*pb.SnapshotResponse, error) {
	contents, err := s.tasks.Snapshot(request.GetGroup())
	return &pb.SnapshotResponse{TasksJson: string(contents.Tasks), GroupsJson: string(contents.Groups)}, err
}

func (s agentService) ChangeTasks(_ context.Context, request *pb.ChangeTasksRequest) (*pb.ChangeTasksResponse, error) {
	// A message can hold two million changes, so translate only enough of them to be refused.
	changes := request.GetChanges()
	requests := each(changes[:min(len(changes), task.MaxChanges+1)], changeRequest)
	answers, err := s.tasks.Change(requests...)
	response := &pb.ChangeTasksResponse{Results: make([]*pb.TaskChangeResult, len(answers))}
	for i, answer := range answers {
		result := &pb.TaskChangeResult{IdLookedUp: answer.LookedUp}
		switch {
		case answer.Refusal != "":
			result.Result = &pb.TaskChangeResult_Refusal{Refusal: string(answer.Refusal)}
		case requests[i].Verb == task.Cancel:
			result.Result = &pb.TaskChangeResult_Receipt{Receipt: receiptMessage(requests[i].ID, answer)}
		default:
			changed := &pb.ChangedTask{TaskId: answer.TaskID, NextRun: nextRun(answer)}
			result.Result = &pb.TaskChangeResult_Task{Task: changed}
		}
		response.Results[i] = result
	}
	return response, err
}

func (s agentService) ScheduleTask(
	_ context.Context, request *pb.ScheduleTaskRequest,
) (*pb.ScheduleTaskResponse, error) {
	answer, err := s.changeOne(scheduleRequest(request))
	return &pb.ScheduleTaskResponse{TaskId: answer.TaskID, NextRun: nextRun(answer)}, err
}

func (s agentService) UpdateTask(_ context.Context, request *pb.UpdateTaskRequest) (*pb.UpdateTaskResponse, error) {
	answer, err := s.changeOne(updateRequest(request))
	return &pb.UpdateTaskResponse{TaskId: answer.TaskID, NextRun: nextRun(answer)}, err
}

func (s agentService) PauseTask(_ context.Context, request *pb.PauseTaskRequest) (*pb.PauseTaskResponse, error) {
	answer, err := s.changeOne(taskRequest(task.Pause, request))
	return &pb.PauseTaskResponse{TaskId: answer.TaskID, NextRun: nextRun(answer)}, err
}

func (s agentService) ResumeTask(_ context.Context, request *pb.ResumeTaskRequest) (*pb.ResumeTaskResponse, error) {
	answer, err := s.changeOne(taskRequest(task.Resume, request))
	return &pb.ResumeTaskResponse{TaskId: answer.TaskID, NextRun: nextRun(answer)}, err
}

func (s agentService) CancelTask(_ context.Context, request *pb.CancelTaskRequest) (*pb.CancelTaskResponse, error) {
	answer, err := s.changeOne(taskRequest(task.Cancel, request))
	return receiptMessage(request.GetRequestId(), answer), err
}

func (s agentService) changeOne(request task.Request) (task.Answer, error) {
	answers, err := s.tasks.Change(request)
	if err != nil {
		return task.Answer{}, err
	}
	answer := answers[0]
	if answer.Refusal != "" {
		err = answer.Refusal.Errorf("a task operation was refused; the event log has the cause")
	}
	if answer.LookedUp {
		err = refusal.AfterLookup(err)
	}
	return answer, err
}

func changeRequest(change *pb.TaskChange) task.Request {
	switch operation := change.GetOperation().(type) {
	case *pb.TaskChange_Schedule:
		return scheduleRequest(operation.Schedule)
	case *pb.TaskChange_Update:
		return updateRequest(operation.Update)
	case *pb.TaskChange_Pause:
		return taskRequest(task.Pause, operation.Pause)
	case *pb.TaskChange_Resume:
		return taskRequest(task.Resume, operation.Resume)
	case *pb.TaskChange_Cancel:
		return taskRequest(task.Cancel, operation.Cancel)
	}
	return task.Request{}
}

// taskEnvelope is what the five operations' messages share.
type taskEnvelope interface {
	envelope
	GetTaskId() string
}

// taskRequest leaves out the verb of a malformed message, so that it is refused
// alone and not with the rest of its batch.
func taskRequest(verb task.Verb, message taskEnvelope) task.Request {
	if checkEnvelope(message) != nil {
		verb = ""
	}
	return task.Request{
		Request: requestOf(message), Undated: message.GetWrittenAt() == nil,
		Operation: task.Operation{Verb: verb, TaskID: message.GetTaskId()},
	}
}

func scheduleRequest(m *pb.ScheduleTaskRequest) task.Request {
	r := taskRequest(task.Schedule, m)
	r.Prompt, r.Script, r.Type, r.Value, r.Zone = &m.Prompt, &m.Script, &m.ScheduleType, &m.ScheduleValue, &m.Timezone
	r.Context, r.TargetJID, r.Continuation = m.GetContextMode(), m.GetTargetJid(), m.GetContinuationCycleId()
	return r
}

func updateRequest(m *pb.UpdateTaskRequest) task.Request {
	r := taskRequest(task.Update, m)
	r.Prompt, r.Script, r.Type, r.Value, r.Zone = m.Prompt, m.Script, m.ScheduleType, m.ScheduleValue, m.Timezone
	return r
}

func nextRun(answer task.Answer) *string {
	if answer.NextRun == "" {
		return nil
	}
	return &answer.NextRun
}

func receiptMessage(requestID string, answer task.Answer) *pb.CancelTaskResponse {
	return &pb.CancelTaskResponse{
		SchemaVersion: ipc.SchemaVersion, RequestId: requestID, TaskId: answer.TaskID,
		Outcome: string(answer.Outcome), ObservedAt: schedule.Format(answer.ObservedAt),
	}
}
