package bridge

import (
	"context"
	"net/http"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// workflowQueues has a queue for each workflow, since one run can take minutes. They
// count as read-only, because a workflow's own records keep it from acting twice.
var workflowQueues = map[ipc.Type]*queue{
	ipc.TypeBrief:  {limit: 4, readOnly: true},
	ipc.TypeCharge: {limit: 4, readOnly: true},
	ipc.TypeLate:   {limit: 4, readOnly: true},
}

func runWorkflow(ctx context.Context, authority client, c *claim, w ipc.Workflow) (any, error) {
	request := workflowRequest(w)
	request.Group, request.RequestId, request.WrittenAt = authority.group, c.id(), timestamppb.New(c.writtenAt)
	response, err := authority.RunWorkflow(ctx, request)
	return statusReply(http.StatusOK, response.GetDataJson(), nil), err
}

func workflowRequest(w ipc.Workflow) *pb.RunWorkflowRequest {
	request, none := &pb.RunWorkflowRequest{}, &pb.NoArguments{}
	switch isCharge := w.Type == ipc.TypeCharge; {
	case w.Operation == "summary":
		request.Operation = &pb.RunWorkflowRequest_BriefSummary{BriefSummary: none}
	case w.Operation == "poll" && isCharge:
		request.Operation = &pb.RunWorkflowRequest_ChargePoll{ChargePoll: none}
	case w.Operation == "status" && isCharge:
		request.Operation = &pb.RunWorkflowRequest_ChargeStatus{ChargeStatus: none}
	case w.Operation == "estimate":
		request.Operation = &pb.RunWorkflowRequest_ChargeEstimate{ChargeEstimate: &pb.ChargeEstimate{
			Vehicle: w.Vehicle, DistanceKm: *w.DistanceKm, Departure: timestamppb.New(*w.Departure),
		}}
	case w.Operation == "poll":
		request.Operation = &pb.RunWorkflowRequest_LatePoll{LatePoll: none}
	case w.Operation == "status":
		request.Operation = &pb.RunWorkflowRequest_LateStatus{LateStatus: none}
	case w.Operation == "prepare":
		prepare := &pb.LatePrepare{EventId: w.EventID, Recipient: w.Recipient}
		request.Operation = &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare}
	case w.Operation == "cancel":
		request.Operation = &pb.RunWorkflowRequest_LateCancel{LateCancel: &pb.LateCancel{ProposalId: w.ProposalID}}
	}
	return request
}
