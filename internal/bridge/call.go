package bridge

import (
	"cmp"
	"context"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// answer is the authority's decision on one request.
type answer struct {
	// reply is an ipc.Reply or an ipc.Receipt.
	reply   any
	refused refusal.Code
}

func refused(code refusal.Code) answer { return answer{reply: ipc.Refused(code), refused: code} }

func (a answer) encode() []byte {
	// Tessie's JSON passes as it is, and a search for repeated names in it would
	// cost more than all the rest of the encoding.
	file, err := json.Marshal(a.reply, jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))
	switch {
	case err != nil:
		return refused(refusal.Internal).encode()
	case len(file) > ipc.MaxReplyBytes:
		return refused(refusal.ReplyTooLarge).encode()
	}
	return file
}

// call translates claims into one call, and its response into their answers.
// Only task operations come more than one at a time.
func call(ctx context.Context, authority pb.AuthorityServiceClient, group string, claims []*claim) ([]answer, error) {
	c := claims[0]
	var reply any
	switch body := c.file.request.Body.(type) {
	case ipc.Policy:
		response, err := authority.Policy(ctx, &pb.PolicyRequest{Group: group})
		if err != nil {
			return nil, err
		}
		reply = vehicleReply(200, response.GetDataJson(), nil)
	case ipc.Vehicle:
		id, writtenAt := c.envelope()
		response, err := authority.Request(ctx, &pb.RequestRequest{
			Group: group, RequestId: id, WrittenAt: writtenAt,
			Method: body.Method, Path: body.Path, Query: body.Query, BodyJson: string(body.Body), Confirmation: body.Confirmation,
		})
		if err != nil {
			return nil, err
		}
		reply = vehicleReply(response.GetStatus(), response.GetDataJson(), response.DispatchedAtEpoch)
	case ipc.ListHarnesses:
		response, err := authority.ListHarnesses(ctx, &pb.ListHarnessesRequest{Group: group})
		if err != nil {
			return nil, err
		}
		reply = ipc.Answered(harnessList(response))
	case ipc.RunHarness:
		id, writtenAt := c.envelope()
		run, err := authority.RunHarness(ctx, &pb.RunHarnessRequest{
			Group: group, RequestId: id, WrittenAt: writtenAt,
			Name: body.Name, Subcommand: body.Subcommand, Args: body.Args, GlobalFlags: body.GlobalFlags,
		})
		if err != nil {
			return nil, err
		}
		reply = ipc.Answered(ipc.HarnessResult{
			Harness: run.GetHarness(), Subcommand: run.GetSubcommand(), RC: int(run.GetRc()),
			Stdout: run.GetStdout(), Stderr: run.GetStderr(), Truncated: run.GetTruncated(), TimedOut: run.GetTimedOut(),
		})
	default:
		return changeTasks(ctx, authority, group, claims)
	}
	return []answer{{reply: reply}}, nil
}

// envelope is the id and the time that the authority knows the request by.
func (c *claim) envelope() (id string, writtenAt *timestamppb.Timestamp) {
	return cmp.Or(c.file.request.ID, c.digest), timestamppb.New(c.writtenAt)
}

func vehicleReply(status int32, data string, dispatchedAt *float64) ipc.RawReply {
	return ipc.RawReply{
		SchemaVersion: ipc.SchemaVersion, Status: int(status),
		Data: jsontext.Value(cmp.Or(data, "null")), DispatchedAtEpoch: dispatchedAt,
	}
}

func harnessList(response *pb.ListHarnessesResponse) (list ipc.HarnessList) {
	for _, h := range response.GetHarnesses() {
		list.Harnesses = append(list.Harnesses, ipc.Harness{
			Name: h.GetName(), Package: h.GetPackage(), Version: h.GetVersion(), Subcommands: h.GetSubcommands(),
			GlobalFlags: h.GetGlobalFlags(), Network: h.GetNetwork(), TimeoutSeconds: int(h.GetTimeoutSeconds()),
		})
	}
	return list
}

func changeTasks(ctx context.Context, authority pb.AuthorityServiceClient, group string, claims []*claim) ([]answer, error) {
	request := &pb.ChangeTasksRequest{}
	for _, c := range claims {
		request.Changes = append(request.Changes, taskChange(group, c))
	}
	response, err := authority.ChangeTasks(ctx, request)
	if err != nil {
		return nil, err
	}
	if len(response.GetResults()) != len(claims) {
		return nil, fmt.Errorf("%d changes got %d results", len(claims), len(response.GetResults()))
	}
	answers := make([]answer, len(claims))
	for i, result := range response.GetResults() {
		switch task, receipt := result.GetTask(), result.GetReceipt(); {
		case task != nil:
			answers[i].reply = ipc.Answered(ipc.ChangedTask{TaskID: task.GetTaskId(), NextRun: task.NextRun})
		case receipt != nil:
			answers[i].reply = ipc.Receipt{
				SchemaVersion: int(receipt.GetSchemaVersion()), RequestID: receipt.GetRequestId(), TaskID: receipt.GetTaskId(),
				Outcome: receipt.GetOutcome(), ObservedAt: receipt.GetObservedAt(),
			}
		default:
			answers[i] = refused(cmp.Or(refusal.Code(result.GetRefusal()), refusal.Internal))
		}
	}
	return answers, nil
}

func taskChange(group string, c *claim) *pb.TaskChange {
	id, at := c.envelope()
	change := &pb.TaskChange{}
	switch t := c.file.request.Body.(type) {
	case ipc.ScheduleTask:
		change.Operation = &pb.TaskChange_Schedule{Schedule: &pb.ScheduleTaskRequest{
			Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID, Prompt: t.Prompt, Script: t.Script,
			ScheduleType: t.ScheduleType, ScheduleValue: t.ScheduleValue, Timezone: t.Timezone,
			ContextMode: t.ContextMode, TargetJid: t.TargetJID, ContinuationCycleId: t.ContinuationCycleID,
		}}
	case ipc.UpdateTask:
		change.Operation = &pb.TaskChange_Update{Update: &pb.UpdateTaskRequest{
			Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID, Prompt: t.Prompt, Script: t.Script,
			ScheduleType: t.ScheduleType, ScheduleValue: t.ScheduleValue, Timezone: t.Timezone,
		}}
	case ipc.PauseTask:
		change.Operation = &pb.TaskChange_Pause{Pause: &pb.PauseTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}}
	case ipc.ResumeTask:
		change.Operation = &pb.TaskChange_Resume{Resume: &pb.ResumeTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}}
	case ipc.CancelTask:
		change.Operation = &pb.TaskChange_Cancel{Cancel: &pb.CancelTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}}
	}
	return change
}
