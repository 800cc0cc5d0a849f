package server

import (
	"context"
	"errors"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// maxRuleDuration keeps a rule's end within what the database can hold.
const maxRuleDuration = 100 * 365 * 24 * time.Hour

func ruleMessage(rule approval.Rule) *pb.Rule {
	message := &pb.Rule{
		Id: strconv.FormatInt(rule.ID, 10), Verdict: string(rule.Verdict), Group: rule.Folder, Text: rule.String(),
		Control: rule.Control, Vin: rule.VIN, Vehicle: rule.Alias, PerHour: int32(rule.PerHour),
		Harness: rule.Harness, Subcommand: rule.Subcommand, GrantedAt: timestamppb.New(rule.GrantedAt), InForce: true,
	}
	if !rule.ExpiresAt.IsZero() {
		message.ExpiresAt = timestamppb.New(rule.ExpiresAt)
	}
	return message
}

func (s adminService) ListRules(context.Context, *pb.ListRulesRequest) (*pb.ListRulesResponse, error) {
	rules, err := s.core.Rules.All()
	isBound := s.harnesses.InForce()
	return &pb.ListRulesResponse{Rules: each(rules, func(rule approval.Rule) *pb.Rule {
		message := ruleMessage(rule)
		message.InForce = rule.Harness == "" || isBound(rule)
		return message
	})}, err
}

func (s adminService) RevokeRule(_ context.Context, request *pb.RevokeRuleRequest) (*pb.RevokeRuleResponse, error) {
	rule, err := s.core.Rules.Revoke(request.GetId())
	message := ruleMessage(rule)
	message.InForce = false
	return &pb.RevokeRuleResponse{Rule: message}, err
}

func (s adminService) AddRules(_ context.Context, request *pb.AddRulesRequest) (*pb.AddRulesResponse, error) {
	if err := checkAddRules(request); err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	common := approval.Rule{
		Verdict: approval.Verdict(request.GetVerdict()), Harness: request.GetHarness(),
		VIN: request.GetVin(), Alias: request.GetVehicle(), PerHour: int(request.GetPerHour()),
	}
	if request.GetDuration() != nil {
		common.ExpiresAt = time.Now().Add(request.GetDuration().AsDuration())
	}
	if request.GetGroup() != "" {
		g, err := s.core.Groups.Find(request.GetGroup())
		if err != nil {
			return nil, err
		}
		common.Group, common.Folder = g.ID, g.Folder
	}
	rulesFor, names := vehicle.RulesFor, request.GetControls()
	if common.Harness != "" {
		rulesFor, names = s.harnesses.RulesFor, request.GetSubcommands()
	}
	rules, err := rulesFor(common, names)
	if err != nil {
		return nil, refusal.InvalidRequest.Wrap(err)
	}
	rules, err = s.core.Rules.Add("", rules...)
	return &pb.AddRulesResponse{Rules: each(rules, ruleMessage)}, err
}

// checkAddRules refuses fields that do not go together.
func checkAddRules(r *pb.AddRulesRequest) error {
	verdict, lasts := approval.Verdict(r.GetVerdict()), r.GetDuration().AsDuration()
	forControls, forHarness := len(r.GetControls()) > 0, r.GetHarness() != "" || len(r.GetSubcommands()) > 0
	switch {
	case verdict != approval.Allow && verdict != approval.Ask && verdict != approval.Deny:
		return errors.New("a rule says allow, ask or deny")
	case forControls == forHarness:
		return errors.New("a rule is for controls or for a harness: give --control, or --harness and --subcommand")
	case verdict == approval.Allow && r.GetGroup() == "": // check: allow-names-its-group
		return errors.New("allow needs --group, so that no later group is allowed by accident")
	case r.GetDuration() != nil && (lasts <= 0 || lasts > maxRuleDuration):
		return errors.New("--for must be longer than zero, and at most 100 years")
	case r.GetPerHour() < 0 || r.GetPerHour() > 0 && (verdict != approval.Allow || forHarness):
		return errors.New("--per-hour is a number above zero, and only for a rule that allows a control")
	case forHarness && verdict != approval.Allow:
		return errors.New("a harness always asks unless a rule allows it; " +
			"to deny a subcommand, take it out of the registry")
	case forHarness && (r.GetHarness() == "" || len(r.GetSubcommands()) == 0 || r.GetVin() != ""):
		return errors.New("a harness rule needs --harness and --subcommand, and takes no --vehicle")
	case (r.GetVin() != "" || r.GetVehicle() != "") && !operation.IsVIN(r.GetVin()):
		return errors.New("a rule names its vehicle by a VIN")
	}
	return nil
}
