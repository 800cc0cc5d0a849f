package bridge

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

var (
	taskHistories = &queue{limit: 4, readOnly: true}
	taskClaims    = &queue{limit: 4}
)

func taskHistory(ctx context.Context, authority client, _ *claim, body ipc.TaskHistory) (any, error) {
	response, err := authority.TaskHistory(ctx, &pb.TaskHistoryRequest{Group: authority.group, TaskId: body.TaskID})
	history := ipc.History{TaskID: body.TaskID}
	for _, run := range response.GetRuns() {
		history.Runs = append(history.Runs, ipc.PastRun{
			ScheduledFor: run.GetScheduledFor(), StartedAt: run.GetStartedAt(), DurationMS: run.DurationMs,
			Outcome: run.GetOutcome(), Output: run.GetOutput(),
		})
	}
	return ipc.Answered(history), err
}

func claimOccurrence(ctx context.Context, authority client, c *claim, body ipc.ClaimOccurrence) (any, error) {
	response, err := authority.ClaimOccurrence(ctx, &pb.ClaimOccurrenceRequest{
		Group: authority.group, RequestId: c.id(), WrittenAt: timestamppb.New(c.writtenAt),
		TaskId: body.TaskID, ScheduledFor: body.ScheduledFor, PerDate: body.PerDate,
	})
	return ipc.Answered(ipc.Claim{
		TaskID: body.TaskID, Occurrence: response.GetOccurrence(), Claimed: response.GetClaimed(),
	}), err
}
