package owner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/harness/approval"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) approvalsCommand() *cobra.Command {
	var always bool
	approve := &cobra.Command{
		Use: "approve ID", Short: "Allow a pending run", Example: "  authority approvals approve k3vq7xw2ma", Args: cobra.ExactArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			if always {
				return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_ALWAYS)
			}
			return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_ONCE)
		}),
	}
	approve.Flags().BoolVar(&always, "always", false, "also allow this group every later run of the subcommand, with any arguments")
	deny := &cobra.Command{
		Use: "deny ID", Short: "Refuse a pending run", Example: "  authority approvals deny k3vq7xw2ma", Args: cobra.ExactArgs(1),
		RunE: a.withServer(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			return printAnswer(cmd, admin, args[0], pb.Answer_ANSWER_DENY)
		}),
	}
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the runs that wait for you", Example: "  authority approvals list", Args: cobra.NoArgs,
		RunE: a.withServer(listApprovals),
	})
	watch := command.WithJSON(&cobra.Command{
		Use: "watch", Short: "Print each request as it arrives and as it ends", Example: "  authority approvals watch --json", Args: cobra.NoArgs,
		RunE: a.withServer(watchApprovals),
	})
	cmd := command.Heading("approvals", "Answer requests to run a harness, as they arrive", list, watch, approve, deny)
	cmd.Example = "  authority approvals\n" + cmd.Example
	cmd.Args, cmd.RunE = cobra.NoArgs, a.withServer(runDialog)
	return cmd
}

func printAnswer(cmd *cobra.Command, admin pb.AdminServiceClient, id string, answer pb.Answer) error {
	response, err := admin.AnswerApproval(cmd.Context(), &pb.AnswerApprovalRequest{Id: id, Answer: answer})
	if err == nil {
		command.Printf(cmd, "%s\n", ending(response.GetApproval()))
	}
	return err
}

// ending says what became of an approval.
func ending(a *pb.Approval) string {
	run := fmt.Sprintf("%s %s for %s", a.GetHarness(), a.GetSubcommand(), a.GetGroup())
	switch approval.State(a.GetState()) {
	case approval.Once:
		return fmt.Sprintf("Request %s: allowed %s, once.", a.GetId(), run)
	case approval.Always:
		return fmt.Sprintf("Request %s: allowed %s, always and with any arguments.", a.GetId(), run)
	case approval.Denied:
		return fmt.Sprintf("Request %s: denied %s.", a.GetId(), run)
	}
	return fmt.Sprintf("Request %s: %s; nothing ran.", a.GetId(), a.GetState())
}

func listApprovals(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	response, err := admin.ListApprovals(cmd.Context(), &pb.ListApprovalsRequest{})
	if err != nil {
		return err
	}
	return command.List(cmd, response.GetApprovals(), "ID\tGROUP\tHARNESS\tPIN\tNETWORK\tEXPIRES\tCALL", func(a *pb.Approval) []string {
		pin, network := "verified", "closed"
		if a.GetPinFault() != "" {
			pin = "NOT VERIFIED"
		}
		if a.GetNetwork() {
			network = "OPEN"
		}
		call := slices.Concat(quoteEach(a.GetGlobalFlags()), []string{a.GetSubcommand()}, quoteEach(a.GetArgs()))
		return []string{
			a.GetId(), a.GetGroup(), fmt.Sprintf("%s (%s %s)", a.GetHarness(), a.GetPackage(), a.GetVersion()), pin, network,
			command.Time(a.GetExpiresAt().AsTime()), strings.Join(call, " "),
		}
	})
}

func quoteEach(texts []string) (quoted []string) {
	for _, text := range texts {
		quoted = append(quoted, printable.Quote(text))
	}
	return quoted
}

func watchApprovals(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	return followApprovals(cmd.Context(), admin, func(a *pb.Approval) error {
		switch {
		case command.WantsJSON(cmd):
			return command.JSONLine(cmd, a)
		case isPending(a):
			columns, _ := screenSize()
			command.Printf(cmd, "%s\n", strings.Join(questionRows(a, columns), "\n"))
		default:
			command.Printf(cmd, "\n%s\n", ending(a))
		}
		return nil
	})
}

func isPending(a *pb.Approval) bool { return a.GetState() == string(approval.Pending) }

// followApprovals tells of each approval until ctx ends, which is no error.
func followApprovals(ctx context.Context, admin pb.AdminServiceClient, tell func(*pb.Approval) error) error {
	stream, err := admin.WatchApprovals(ctx, &pb.WatchApprovalsRequest{})
	for err == nil {
		var response *pb.WatchApprovalsResponse
		if response, err = stream.Recv(); err == nil {
			err = tell(response.GetApproval())
		}
	}
	if ctx.Err() != nil {
		return nil //nolint:nilerr // the owner interrupted
	}
	return err
}

func (a *app) rulesList() *cobra.Command {
	return command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the standing rules", Example: "  authority rules list", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListRules(cmd.Context(), &pb.ListRulesRequest{})
			if err != nil {
				return err
			}
			return command.List(cmd, response.GetRules(), "ID\tGROUP\tHARNESS\tSUBCOMMAND\tGRANTED\tSTATE", func(r *pb.Rule) []string {
				state := "in force"
				if !r.GetInForce() {
					state = "lapsed: the entry or the program changed"
				}
				return []string{r.GetId(), r.GetGroup(), r.GetHarness(), r.GetSubcommand(), command.Time(r.GetGrantedAt().AsTime()), state}
			})
		}),
	})
}

func (a *app) rulesRevoke() *cobra.Command {
	return &cobra.Command{
		Use: "revoke ID", Short: "End a standing rule, so that you are asked again", Example: "  authority rules revoke 1", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.RevokeRule(cmd.Context(), &pb.RevokeRuleRequest{Id: args[0]})
			if rule := response.GetRule(); err == nil {
				command.Printf(cmd, "Revoked rule %s: %s must ask before it runs %s %s.\n", rule.GetId(), rule.GetGroup(), rule.GetHarness(), rule.GetSubcommand())
			}
			return err
		}),
	}
}
