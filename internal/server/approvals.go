package server

import (
	"context"
	"strconv"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/power/harness/approval"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func approvalMessage(q *approval.Question, state approval.State) *pb.Approval {
	return &pb.Approval{
		Id: q.ID, State: string(state), Group: q.Group.Folder, Jid: q.Group.JID, RequestId: q.RequestID,
		Harness: q.Entry.Name, Package: q.Entry.Package, Version: q.Entry.Version, PinFault: q.PinFault, Network: q.Entry.Network,
		GlobalFlags: q.GlobalFlags, Subcommand: q.Subcommand, Args: q.Args, Text: q.Text(),
		AskedAt: timestamppb.New(q.AskedAt), ExpiresAt: timestamppb.New(q.ExpiresAt),
	}
}

func (s adminService) ListApprovals(context.Context, *pb.ListApprovalsRequest) (*pb.ListApprovalsResponse, error) {
	return &pb.ListApprovalsResponse{Approvals: each(s.harnesses.Approvals.Pending(), func(q *approval.Question) *pb.Approval {
		return approvalMessage(q, approval.Pending)
	})}, nil
}

func (s adminService) WatchApprovals(_ *pb.WatchApprovalsRequest, stream pb.AdminService_WatchApprovalsServer) error {
	return s.harnesses.Approvals.Watch(stream.Context(), func(q *approval.Question, state approval.State) error {
		return stream.Send(&pb.WatchApprovalsResponse{Approval: approvalMessage(q, state)})
	})
}

var answers = map[pb.Answer]approval.State{
	pb.Answer_ANSWER_ONCE:   approval.Once,
	pb.Answer_ANSWER_ALWAYS: approval.Always,
	pb.Answer_ANSWER_DENY:   approval.Denied,
}

func (s adminService) AnswerApproval(_ context.Context, request *pb.AnswerApprovalRequest) (*pb.AnswerApprovalResponse, error) {
	answer := answers[request.GetAnswer()]
	q, err := s.harnesses.Approvals.Answer(request.GetId(), answer)
	if err != nil {
		return nil, err
	}
	return &pb.AnswerApprovalResponse{Approval: approvalMessage(q, answer)}, nil
}

func ruleMessage(rule approval.Rule) *pb.Rule {
	return &pb.Rule{
		Id: strconv.FormatInt(rule.ID, 10), Group: rule.Folder, Harness: rule.Harness, Subcommand: rule.Subcommand,
		GrantedAt: timestamppb.New(rule.GrantedAt),
	}
}

func (s adminService) ListRules(context.Context, *pb.ListRulesRequest) (*pb.ListRulesResponse, error) {
	rules, err := s.harnesses.Rules.All()
	inForce := s.harnesses.InForce()
	return &pb.ListRulesResponse{Rules: each(rules, func(rule approval.Rule) *pb.Rule {
		message := ruleMessage(rule)
		message.InForce = inForce(rule)
		return message
	})}, err
}

func (s adminService) RevokeRule(_ context.Context, request *pb.RevokeRuleRequest) (*pb.RevokeRuleResponse, error) {
	rule, err := s.harnesses.Rules.Revoke(request.GetId())
	return &pb.RevokeRuleResponse{Rule: ruleMessage(rule)}, err
}
