package server

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/workflow/late"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func proposalMessage(p late.Proposal) *pb.LateProposal {
	return &pb.LateProposal{
		Id: p.ID, ShortId: p.ShortID(), State: string(p.State), EventId: p.EventID, Title: p.Title,
		Recipient: p.Recipient, Sender: p.Sender,
		StartsAt: timestamppb.New(p.Start), ExpiresAt: timestamppb.New(p.ExpiresAt),
	}
}

func (s adminService) ListLateRecords(
	context.Context, *pb.ListLateRecordsRequest,
) (*pb.ListLateRecordsResponse, error) {
	records, err := s.late.Records()
	return &pb.ListLateRecordsResponse{
		Proposals: each(records.Proposals, proposalMessage),
		Messages: each(records.Messages, func(m late.Message) *pb.LateMessage {
			return &pb.LateMessage{
				EventId: m.EventID, Slot: int32(m.Slot), Recipient: m.Email.To, Body: m.Email.Body,
				DelayMinutes: int32(m.DelayMinutes), AttemptedAt: timestamppb.New(m.AttemptedAt),
				State: string(m.State), Receipt: m.Receipt, Detail: m.Detail,
			}
		}),
		Holds: each(records.Holds, func(h late.Hold) *pb.LateHold {
			return &pb.LateHold{EventId: h.EventID, Reason: h.Reason, HeldAt: timestamppb.New(h.At)}
		}),
	}, err
}

func (s adminService) CancelLateProposal(
	_ context.Context, request *pb.CancelLateProposalRequest,
) (*pb.CancelLateProposalResponse, error) {
	p, err := s.late.Revoke(request.GetId())
	if err != nil {
		return nil, err
	}
	return &pb.CancelLateProposalResponse{Proposal: proposalMessage(p)}, nil
}
