package owner

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/harness/registry"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) harnessAllow() *cobra.Command {
	var common pb.AddRulesRequest
	cmd := &cobra.Command{
		Use:   "allow NAME... --group FOLDER",
		Short: "Give a group a rule for each subcommand that the harnesses now list",
		Long: "Give a group a rule for each subcommand that the harnesses now list, with any arguments.\n" +
			"For some subcommands only, use rules add allow.",
		Example: "  authority harness allow gimp shotcut --group family --for 30d", Args: cobra.MinimumNArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, names []string, admin pb.AdminServiceClient) error {
			entries, err := a.entriesOf(names)
			if err != nil {
				return err
			}
			for _, entry := range entries {
				response, err := admin.AddRules(cmd.Context(), &pb.AddRulesRequest{
					Verdict: "allow", Group: common.GetGroup(), Duration: common.GetDuration(),
					Harness: entry.Name, Subcommands: entry.Subcommands,
				})
				if err != nil {
					return err
				}
				command.Printf(cmd, "Gave %s a rule for each of the %d subcommands of %s.\n",
					common.GetGroup(), len(response.GetRules()), entry.Name)
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&common.Group, "group", "", "the group's `folder`")
	cmd.Flags().Func("for", "end the rules after this `duration`, such as 12h or 7d", ruleDuration(&common))
	_ = cmd.MarkFlagRequired("group")
	return cmd
}

// entriesOf returns the entries that make up the harnesses.
func (a *app) entriesOf(names []string) (entries []*registry.Entry, err error) {
	listings, err := a.loadRegistry()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		before := len(entries)
		for _, listing := range listings {
			if listing.Entry != nil && (listing.Name == name || listing.Harness() == name) {
				entries = append(entries, listing.Entry)
			}
		}
		if len(entries) == before {
			return nil, fmt.Errorf("the registry has no usable harness %q; see authority harness list", name)
		}
	}
	return entries, nil
}

// rulesOf returns the rules for the harness's entries, and for those that it had when it was longer.
func (a *app) rulesOf(cmd *cobra.Command, admin pb.AdminServiceClient, name string) ([]*pb.Rule, error) {
	response, err := admin.ListRules(cmd.Context(), &pb.ListRulesRequest{})
	listings, _ := registry.At(&a.Settings, nil).Parse() // the names alone then tell
	return slices.DeleteFunc(response.GetRules(), func(rule *pb.Rule) bool {
		for _, listing := range listings {
			if listing.Name == rule.GetHarness() {
				return listing.Harness() != name
			}
		}
		return !registry.MayBePartOf(rule.GetHarness(), name)
	}), err
}

// ifInitialized skips run before authority init, when there is no rule and no home directory.
func (a *app) ifInitialized(cmd *cobra.Command, run func(pb.AdminServiceClient) error) error {
	if a.initialized() != nil {
		return nil //nolint:nilerr // a registry may be made first
	}
	call := func(_ *cobra.Command, _ []string, admin pb.AdminServiceClient) error { return run(admin) }
	return a.withAdmin(call)(cmd, nil)
}

// reportLapses says which rules an edit of the harness has left without force.
func (a *app) reportLapses(cmd *cobra.Command, name string) error {
	return a.ifInitialized(cmd, func(admin pb.AdminServiceClient) error {
		rules, err := a.rulesOf(cmd, admin, name)
		rules = slices.DeleteFunc(rules, (*pb.Rule).GetInForce)
		for _, rule := range rules {
			command.Printf(cmd, "Rule %s has lapsed: %s.\n", rule.GetId(), rule.GetText())
		}
		if len(rules) > 0 {
			command.Printf(cmd, "Renew them with: authority harness renew %s\n", name)
		}
		return err
	})
}

// forgetHarness revokes a removed harness's rules, which would hold again if it
// came back, and has its home directories deleted.
func (a *app) forgetHarness(cmd *cobra.Command, name string) error {
	return a.ifInitialized(cmd, func(admin pb.AdminServiceClient) error {
		rules, err := a.rulesOf(cmd, admin, name)
		for _, rule := range rules {
			err = errors.Join(err, revokeRules(cmd, []string{rule.GetId()}, admin))
		}
		_, tidyErr := admin.TidyHarnesses(cmd.Context(), &pb.TidyHarnessesRequest{})
		return errors.Join(err, tidyErr)
	})
}

func (a *app) harnessRenew() *cobra.Command {
	return &cobra.Command{
		Use: "renew NAME...", Short: "Put the rules that lapsed with an edit or an upgrade back in force",
		Long: "Put the rules that lapsed with an edit or an upgrade back in force, for the harness as it now is.\n" +
			"Each keeps its group and its end. One whose subcommand is no longer listed is revoked.",
		Example: "  authority harness renew drawio", Args: cobra.MinimumNArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, names []string, admin pb.AdminServiceClient) error {
			for _, name := range names {
				if err := a.renew(cmd, admin, name); err != nil {
					return err
				}
			}
			return nil
		}),
	}
}

func (a *app) renew(cmd *cobra.Command, admin pb.AdminServiceClient, name string) error {
	entries, err := a.entriesOf([]string{name})
	if err != nil {
		return err
	}
	if whole := entries[0].Harness(); whole != name {
		return fmt.Errorf("%s is a part of %s; name that", name, whole)
	}
	rules, err := a.rulesOf(cmd, admin, name)
	if err != nil {
		return err
	}
	rules = slices.DeleteFunc(rules, (*pb.Rule).GetInForce)
	if len(rules) == 0 {
		command.Printf(cmd, "No rule for %s has lapsed.\n", name)
	}
	for _, rule := range rules {
		if err := renewRule(cmd, admin, rule, entries); err != nil {
			return fmt.Errorf("rule %s is not renewed: %s", rule.GetId(), status.Convert(err).Message())
		}
	}
	return nil
}

// renewRule gives the rule anew for whichever of entries now lists its subcommand.
func renewRule(cmd *cobra.Command, admin pb.AdminServiceClient, rule *pb.Rule, entries []*registry.Entry) error {
	request := &pb.AddRulesRequest{
		Verdict: "allow", Group: rule.GetGroup(), Subcommands: []string{rule.GetSubcommand()},
	}
	for _, entry := range entries {
		if slices.Contains(entry.Subcommands, rule.GetSubcommand()) {
			request.Harness = entry.Name
		}
	}
	if end := rule.GetExpiresAt(); end != nil {
		request.Duration = durationpb.New(time.Until(end.AsTime()))
	}
	if request.GetHarness() != "" {
		response, err := admin.AddRules(cmd.Context(), request)
		if err != nil {
			return err
		}
		for _, renewed := range response.GetRules() {
			command.Printf(cmd, "Rule %s: %s.\n", renewed.GetId(), renewed.GetText())
		}
	}
	if request.GetHarness() == rule.GetHarness() {
		return nil // the new rule has taken its place
	}
	return revokeRules(cmd, []string{rule.GetId()}, admin)
}
