package server

import (
	"context"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/power/harness"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func approvalMessage(s approval.Status) *pb.Approval {
	message := &pb.Approval{
		Id: s.ID, State: string(s.State), Group: s.Group.Folder, Jid: s.Group.JID, RequestId: s.RequestID,
		Text: s.Text(), AlwaysText: s.AlwaysText(), Via: s.Via, Late: s.Late,
		Summary: printable.Line(s.Summary), Lasting: s.IsLasting(),
		AskedAt: timestamppb.New(s.AskedAt), ExpiresAt: timestamppb.New(s.ExpiresAt),
	}
	if s.State != approval.Pending {
		message.Ending = s.Ending()
	}
	switch q := s.Detail.(type) {
	case harness.Question:
		message.Harness, message.Package, message.Version = q.Entry.Name, q.Entry.Package, q.Entry.Version
		message.PinFault, message.Network = q.PinFault, q.Entry.Network
		message.GlobalFlags, message.Subcommand, message.Args = q.GlobalFlags, q.Subcommand, q.Args
	case vehicle.Question:
		message.Vin, message.Vehicle, message.Action, message.Parameters = q.VIN, q.Alias, q.Action, q.Parameters
	}
	return message
}

func (s adminService) ListApprovals(context.Context, *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	return &pb.ListApprovalsResponse{Approvals: each(s.core.Desk.Pending(), func(q *approval.Question) *pb.Approval {
		return approvalMessage(approval.Status{Question: q, State: approval.Pending})
	})}, nil
}

func (s adminService) WatchApprovals(_ *pb.WatchApprovalsRequest, stream pb.AdminService_WatchApprovalsServer) error {
	leave := s.core.Desk.Attend()
	defer leave()
	if err := stream.SendHeader(metadata.MD{}); err != nil {
		return err
	}
	return s.core.Desk.Watch(stream.Context(), func(status approval.Status) error {
		return stream.Send(&pb.WatchApprovalsResponse{Approval: approvalMessage(status)})
	})
}

var answers = map[pb.Answer]approval.State{
	pb.Answer_ANSWER_ONCE:   approval.Once,
	pb.Answer_ANSWER_ALWAYS: approval.Always,
	pb.Answer_ANSWER_DENY:   approval.Denied,
}

func (s adminService) AnswerApproval(
	_ context.Context, request *pb.AnswerApprovalRequest,
) (*pb.AnswerApprovalResponse, error) {
	via := strings.TrimSuffix("admin socket: "+request.GetVia(), ": ")
	status, err := s.core.Desk.Answer(request.GetId(), answers[request.GetAnswer()], via)
	if err != nil {
		return nil, err
	}
	return &pb.AnswerApprovalResponse{Approval: approvalMessage(status)}, nil
}
