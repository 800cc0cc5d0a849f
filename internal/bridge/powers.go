package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// The queues. A group's requests past a limit wait. The limits of controls and
// harness runs lie above the authority's own, so that these requests wait there,
// or are told that it is busy, and do not expire here.
var (
	vehicleLists = &queue{limit: 4, readOnly: true}
	vehicleReads = &queue{limit: 4, readOnly: true}
	controls     = &queue{limit: 96}
	harnessLists = &queue{limit: 4, readOnly: true}
	harnessRuns  = &queue{limit: 72}
	taskChanges  = &queue{limit: 1, batched: true}
	malformed    = &queue{limit: 1, batched: true}
)

// sharedLimits keeps all groups together within the 32 reads that the authority
// admits. A semaphore serves its waiters in order, so groups take turns.
func sharedLimits() map[*queue]*semaphore.Weighted {
	return map[*queue]*semaphore.Weighted{
		vehicleLists: semaphore.NewWeighted(8),
		vehicleReads: semaphore.NewWeighted(24),
	}
}

// route gives a request its queue and its call. A new power adds its case here.
func route(body ipc.Body) (queueKey, callFunc) {
	switch body := body.(type) {
	case ipc.Policy:
		return queueKey{queue: vehicleLists}, single(callPolicy)
	case ipc.Vehicle:
		return vehicleQueue(body), single(callVehicle)
	case ipc.ListHarnesses:
		return queueKey{queue: harnessLists}, single(listHarnesses)
	case ipc.RunHarness:
		return queueKey{queue: harnessRuns}, single(runHarness)
	case ipc.TaskHistory:
		return queueKey{queue: taskHistories}, single(taskHistory)
	case ipc.ClaimOccurrence:
		return queueKey{queue: taskClaims}, single(claimOccurrence)
	case ipc.Workflow:
		return queueKey{queue: workflowQueues[body.Type]}, single(runWorkflow)
	default:
		return queueKey{queue: taskChanges}, changeTasks
	}
}

func vehicleQueue(request ipc.Vehicle) queueKey {
	vin, _, _ := strings.Cut(strings.TrimPrefix(request.Path, "/"), "/")
	if !operation.IsVIN(vin) {
		vin = ""
	}
	switch {
	case request.Method != http.MethodGet:
		return queueKey{controls, strings.Clone(vin)} // a substring would keep the whole path in memory
	case vin == "":
		// A client lists the vehicles before a control, so this must not wait for a slow car.
		return queueKey{queue: vehicleLists}
	}
	return queueKey{queue: vehicleReads}
}

// client calls the authority for one job of one group.
type client struct {
	pb.AuthorityServiceClient
	conn  *grpc.ClientConn
	group string
	// placed is to be called when the authority has queued the job.
	placed func(waitingFor string)
}

// callFunc translates claims into one call, and its response into their answers.
type callFunc func(context.Context, client, []*claim) ([]answer, error)

// single makes a callFunc of a function that returns the reply to one request.
func single[Body ipc.Body](call func(context.Context, client, *claim, Body) (any, error)) callFunc {
	return func(ctx context.Context, authority client, claims []*claim) ([]answer, error) {
		reply, err := call(ctx, authority, claims[0], claims[0].file.request.Body.(Body))
		return []answer{{reply: reply}}, err
	}
}

// id is what the authority knows the request by.
func (c *claim) id() string { return cmp.Or(c.file.request.ID, c.digest) }

func callPolicy(ctx context.Context, authority client, _ *claim, _ ipc.Policy) (any, error) {
	response, err := authority.Policy(ctx, &pb.PolicyRequest{Group: authority.group})
	return statusReply(http.StatusOK, response.GetDataJson(), nil), err
}

// invoke makes a unary call as a stream, to see its headers arrive: the authority
// sends them when the request has its place in a queue or before the owner.
func (authority client) invoke(ctx context.Context, method string, request, response proto.Message) error {
	stream, err := authority.conn.NewStream(ctx, &grpc.StreamDesc{}, method)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) { // after io.EOF, RecvMsg has the cause
		return err
	}
	if headers, _ := stream.Header(); len(headers[rpc.WaitHeader]) > 0 {
		authority.placed(headers[rpc.WaitHeader][0])
	}
	return stream.RecvMsg(response)
}

func callVehicle(ctx context.Context, authority client, c *claim, body ipc.Vehicle) (any, error) {
	var response pb.RequestResponse
	err := authority.invoke(ctx, pb.AuthorityService_Request_FullMethodName, &pb.RequestRequest{
		Group: authority.group, RequestId: c.id(), WrittenAt: timestamppb.New(c.writtenAt),
		Method: body.Method, Path: body.Path, Query: body.Query,
		BodyJson: string(body.Body), Confirmation: body.Confirmation,
	}, &response)
	return statusReply(response.GetStatus(), response.GetDataJson(), response.DispatchedAtEpoch), err
}

func statusReply(status int32, data string, dispatchedAt *float64) ipc.RawReply {
	return ipc.RawReply{
		SchemaVersion: ipc.SchemaVersion, Status: int(status),
		Data: jsontext.Value(cmp.Or(data, "null")), DispatchedAtEpoch: dispatchedAt,
	}
}

func listHarnesses(ctx context.Context, authority client, _ *claim, body ipc.ListHarnesses) (any, error) {
	request := &pb.ListHarnessesRequest{Group: authority.group, Describe: body.Describe}
	response, err := authority.ListHarnesses(ctx, request)
	var list ipc.HarnessList
	for _, h := range response.GetHarnesses() {
		var usage []ipc.HarnessUsage
		for _, u := range h.GetUsage() {
			usage = append(usage, ipc.HarnessUsage{Name: u.GetName(), Summary: u.GetSummary(), Text: u.GetText()})
		}
		list.Harnesses = append(list.Harnesses, ipc.Harness{
			Name: h.GetName(), Package: h.GetPackage(), Version: h.GetVersion(), Subcommands: h.GetSubcommands(),
			GlobalFlags: h.GetGlobalFlags(), Network: h.GetNetwork(), TimeoutSeconds: int(h.GetTimeoutSeconds()),
			PartOf: h.GetPartOf(), Usage: usage,
		})
	}
	return ipc.Answered(list), err
}

func runHarness(ctx context.Context, authority client, c *claim, body ipc.RunHarness) (any, error) {
	var run pb.RunHarnessResponse
	err := authority.invoke(ctx, pb.AuthorityService_RunHarness_FullMethodName, &pb.RunHarnessRequest{
		Group: authority.group, RequestId: c.id(), WrittenAt: timestamppb.New(c.writtenAt),
		Name: body.Name, Subcommand: body.Subcommand, Args: body.Args, GlobalFlags: body.GlobalFlags,
	}, &run)
	return ipc.Answered(ipc.HarnessResult{
		Harness: run.GetHarness(), Subcommand: run.GetSubcommand(), RC: int(run.GetRc()),
		Stdout: run.GetStdout(), Stderr: run.GetStderr(), Truncated: run.GetTruncated(), TimedOut: run.GetTimedOut(),
	}), err
}

func changeTasks(ctx context.Context, authority client, claims []*claim) ([]answer, error) {
	request := &pb.ChangeTasksRequest{}
	for _, c := range claims {
		request.Changes = append(request.Changes, taskChange(authority.group, c))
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
				SchemaVersion: int(receipt.GetSchemaVersion()), RequestID: receipt.GetRequestId(),
				TaskID: receipt.GetTaskId(), Outcome: receipt.GetOutcome(), ObservedAt: receipt.GetObservedAt(),
			}
		default:
			answers[i] = refused(cmp.Or(refusal.Code(result.GetRefusal()), refusal.Internal))
			answers[i].lookedUp = result.GetIdLookedUp()
		}
	}
	return answers, nil
}

func taskChange(group string, c *claim) *pb.TaskChange {
	id, at := c.id(), timestamppb.New(c.writtenAt)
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
		pause := &pb.PauseTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}
		change.Operation = &pb.TaskChange_Pause{Pause: pause}
	case ipc.ResumeTask:
		resume := &pb.ResumeTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}
		change.Operation = &pb.TaskChange_Resume{Resume: resume}
	case ipc.CancelTask:
		cancel := &pb.CancelTaskRequest{Group: group, RequestId: id, WrittenAt: at, TaskId: t.TaskID}
		change.Operation = &pb.TaskChange_Cancel{Cancel: cancel}
	}
	return change
}
