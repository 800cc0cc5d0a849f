package load_test

import (
	"context"
	"fmt"
	"strconv"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/rpc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// destination is where an agent sends the car, which is a location too.
const destination = "9 Wrenhollow Stair"

// vehicle asks the car Red for an operation, with a value for what it requires.
func vehicle(name string) ipc.Vehicle {
	op, vin := operation.Find(name), ""
	if op.NeedsVehicle() {
		vin = simulator.OwnedVIN
	}
	arguments := simulator.Arguments(name)
	if name == "share" {
		arguments["value"] = destination
	}
	call, err := op.Call(vin, arguments)
	if err != nil {
		panic(err)
	}
	body := ipc.Vehicle{Method: op.Method, Path: call.Path(), Query: call.Query, Body: call.BodyJSON()}
	if op.IsControl() {
		body.Confirmation = new(op.Confirmation("Red"))
	}
	return body
}

func with[T any](value T, change func(*T)) T {
	change(&value)
	return value
}

func notes(subcommand string, args ...string) ipc.RunHarness {
	return ipc.RunHarness{Name: sample.Name, Subcommand: subcommand, Args: args}
}

func daily(id string) ipc.ScheduleTask {
	return ipc.ScheduleTask{TaskID: id, Prompt: "water the plants", ScheduleType: "cron", ScheduleValue: "0 9 * * *"}
}

// answer is what an agent got, by either way of asking.
type answer struct {
	// outcome is an error code, a status of Tessie's other than 200, or ok.
	outcome string
	whole   func() string
}

const ok = "ok"

func outcomeOfStatus(status int) string {
	if status == 0 || status == 200 {
		return ok
	}
	return strconv.Itoa(status)
}

// collect waits for the reply to a task file.
func (r *rig) collect(folder, id string) answer {
	r.t.Helper()
	file := r.ReplyFile(folder, id)
	reply, err := ipc.ParseReply(file)
	expect.OK(r.t, err)
	a := answer{outcome: outcomeOfStatus(reply.Status), whole: func() string { return string(file) }}
	if reply.Error != nil {
		a.outcome = string(reply.Error.Code)
	}
	return a
}

func (r *rig) byFile(folder string, body ipc.Body) answer {
	r.t.Helper()
	return r.collect(folder, r.Send(folder, ipc.NewID(), body))
}

func (r *rig) byCall(folder string, body ipc.Body) answer {
	return answerOf(call(r.t.Context(), r.Agent, folder, ipc.NewID(), body))
}

func answerOf(response proto.Message, err error) answer {
	if err != nil {
		a := answer{outcome: string(rpc.RefusalCode(err)), whole: func() string { return prototext.Format(status.Convert(err).Proto()) }}
		if a.outcome == "" {
			a.outcome = status.Code(err).String()
		}
		return a
	}
	fromTessie, _ := response.(*pb.RequestResponse)
	return answer{outcome: outcomeOfStatus(int(fromTessie.GetStatus())), whole: func() string { return prototext.Format(response) }}
}

// call asks for body as a host plugin would.
func call(ctx context.Context, agent pb.AuthorityServiceClient, folder, id string, body ipc.Body) (proto.Message, error) {
	switch b := body.(type) {
	case ipc.Policy:
		return agent.Policy(ctx, &pb.PolicyRequest{Group: folder})
	case ipc.Vehicle:
		return agent.Request(ctx, &pb.RequestRequest{
			Group: folder, RequestId: id, Method: b.Method, Path: b.Path, Query: b.Query, BodyJson: string(b.Body), Confirmation: b.Confirmation,
		})
	case ipc.ListHarnesses:
		return agent.ListHarnesses(ctx, &pb.ListHarnessesRequest{Group: folder})
	case ipc.RunHarness:
		return agent.RunHarness(ctx, &pb.RunHarnessRequest{Group: folder, RequestId: id, Name: b.Name, Subcommand: b.Subcommand, Args: b.Args})
	case ipc.ScheduleTask:
		return agent.ScheduleTask(ctx, &pb.ScheduleTaskRequest{
			Group: folder, RequestId: id, TaskId: b.TaskID, Prompt: b.Prompt, ScheduleType: b.ScheduleType, ScheduleValue: b.ScheduleValue,
		})
	case ipc.UpdateTask:
		return agent.UpdateTask(ctx, &pb.UpdateTaskRequest{Group: folder, RequestId: id, TaskId: b.TaskID, Prompt: b.Prompt})
	case ipc.PauseTask:
		return agent.PauseTask(ctx, &pb.PauseTaskRequest{Group: folder, RequestId: id, TaskId: b.TaskID})
	case ipc.ResumeTask:
		return agent.ResumeTask(ctx, &pb.ResumeTaskRequest{Group: folder, RequestId: id, TaskId: b.TaskID})
	case ipc.CancelTask:
		return agent.CancelTask(ctx, &pb.CancelTaskRequest{Group: folder, RequestId: id, TaskId: b.TaskID})
	}
	panic(fmt.Sprintf("no call for %T", body))
}

// lifeOfTask is each of the five operations, in an order in which all succeed.
func lifeOfTask(id string) []ipc.Body {
	return []ipc.Body{
		daily(id), ipc.UpdateTask{TaskID: id, Prompt: new("feed the cat")},
		ipc.PauseTask{TaskID: id}, ipc.ResumeTask{TaskID: id}, ipc.CancelTask{TaskID: id},
	}
}

// onRoutes gives Tessie's answer to the routes of a vehicle, and lets the
// vehicle list through.
func onRoutes(fault *simulator.Fault) simulator.Interceptor {
	return func(request simulator.Request) *simulator.Fault {
		if request.Path == operation.Vehicles.Route {
			return nil
		}
		return fault
	}
}
