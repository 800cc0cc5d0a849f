package server

import (
	"context"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow"
	"github.com/host-authority/host-authority/internal/workflow/brief"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (s agentService) RunWorkflow(
	ctx context.Context, request *pb.RunWorkflowRequest,
) (*pb.RunWorkflowResponse, error) {
	data, err := s.runWorkflow(ctx, request)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(data)
	return &pb.RunWorkflowResponse{DataJson: string(encoded)}, err
}

// runWorkflow has a case for each operation, which returns the reply's data.
func (s agentService) runWorkflow(ctx context.Context, message *pb.RunWorkflowRequest) (any, error) {
	request := requestOf(message)
	switch operation := message.GetOperation().(type) {
	case *pb.RunWorkflowRequest_BriefSummary:
		return brief.Summarize(ctx, s.workflows, request)
	case *pb.RunWorkflowRequest_ChargePoll:
		return s.charger.Poll(ctx, request)
	case *pb.RunWorkflowRequest_ChargeStatus:
		return s.charger.Status(ctx, request)
	case *pb.RunWorkflowRequest_ChargeEstimate:
		return s.charger.Estimate(ctx, request, tripOf(operation.ChargeEstimate))
	case *pb.RunWorkflowRequest_LatePrepare:
		return s.late.Prepare(ctx, request, operation.LatePrepare.GetEventId(), operation.LatePrepare.GetRecipient())
	case *pb.RunWorkflowRequest_LatePoll:
		return s.late.Poll(ctx, request)
	case *pb.RunWorkflowRequest_LateStatus:
		return s.late.Status(ctx, request)
	case *pb.RunWorkflowRequest_LateCancel:
		return s.late.Cancel(ctx, request, operation.LateCancel.GetProposalId())
	default:
		event := audit.Event{Kind: audit.KindRequest, Action: "RunWorkflow", Group: request.Folder, Request: request.ID}
		return nil, s.core.Log.Refuse(event, refusal.InvalidRequest.Errorf("the call names no known operation"))
	}
}

// homeZone returns the home zone, after setting it if a name is given.
func (s adminService) homeZone(name string) (*pb.TimezoneResponse, error) {
	if name != "" {
		return &pb.TimezoneResponse{Zone: name}, workflow.SetHomeZone(s.core.DB, name)
	}
	zone, err := workflow.HomeZone(s.core.DB)
	if zone == nil {
		return &pb.TimezoneResponse{}, err
	}
	return &pb.TimezoneResponse{Zone: zone.String()}, err
}
