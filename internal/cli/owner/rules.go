package owner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) rulesCommand() *cobra.Command {
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the rules", Example: "  authority rules list",
		Args: cobra.NoArgs, RunE: a.withAdmin(listRules),
	})
	revoke := &cobra.Command{
		Use: "revoke ID...", Short: "End rules", Example: "  authority rules revoke 1", Args: cobra.MinimumNArgs(1),
		RunE: a.withAdmin(revokeRules),
	}
	return command.Heading("rules", "Say in advance what is allowed, asked about or denied", a.rulesAdd(), list, revoke)
}

func (a *app) rulesAdd() *cobra.Command {
	var request pb.AddRulesRequest
	cmd := command.WithJSON(&cobra.Command{
		Use: "add allow|ask|deny", Short: "Add a rule for a control or a harness",
		Long: `Add one rule for each control or subcommand that you name.
A chat needs its role in the policy first, and no rule gives it one. Then a
matching deny wins; otherwise the newest matching rule decides.`,
		Example: `  authority rules add ask --control unlock
  authority rules add allow --group family --control start_climate --vehicle Red --per-hour 4
  authority rules add allow --group family --harness notes --subcommand add --for 30d`,
		ValidArgs: []string{"allow", "ask", "deny"}, Args: cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			request.Verdict = args[0]
			if err := checkRuleFlags(cmd); err != nil {
				return err
			}
			if err := resolveVehicle(cmd.Context(), admin, &request); err != nil {
				return err
			}
			response, err := admin.AddRules(cmd.Context(), &request)
			if err != nil {
				return err
			}
			if command.WantsJSON(cmd) {
				return command.JSON(cmd, response.GetRules())
			}
			for _, rule := range response.GetRules() {
				command.Printf(cmd, "Rule %s: %s.\n", rule.GetId(), rule.GetText())
			}
			return nil
		}),
	})
	flags := cmd.Flags()
	flags.StringVar(&request.Group, "group", "", "only for this `folder`; allow needs it")
	flags.StringArrayVar(&request.Controls, "control", nil, "the control's `action`, such as unlock; repeat for each")
	flags.StringVar(&request.Vehicle, "vehicle", "", "only for the vehicle with this `alias`")
	flags.StringVar(&request.Harness, "harness", "", "the harness's `name`")
	flags.StringArrayVar(&request.Subcommands, "subcommand", nil, "the subcommand's exact `words`; repeat for each")
	flags.Int32Var(&request.PerHour, "per-hour", 0, "allow each control `N` times an hour, and ask after that")
	flags.Func("for", "end the rule after this `duration`, such as 90m, 12h or 7d", ruleDuration(&request))
	return cmd
}

// checkRuleFlags refuses a limit that was given empty, as by an unset shell
// variable, since the rule would then be wider than was meant.
func checkRuleFlags(cmd *cobra.Command) error {
	for name, unlimited := range map[string]string{"group": "", "vehicle": "", "per-hour": "0"} {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == unlimited {
			return fmt.Errorf("--%s is %q; give a value, or leave it out for no such limit", name, unlimited)
		}
	}
	return nil
}

// ruleDuration reads the flag --for.
func ruleDuration(into *pb.AddRulesRequest) func(string) error {
	return func(text string) error {
		lasts, err := parseDuration(text)
		into.Duration = durationpb.New(lasts)
		return err
	}
}

// parseDuration is time.ParseDuration with days.
func parseDuration(text string) (time.Duration, error) {
	number, inDays := strings.CutSuffix(text, "d")
	if days, err := strconv.ParseUint(number, 10, 16); inDays && err == nil {
		return time.Duration(days) * 24 * time.Hour, nil
	}
	lasts, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New("give a duration such as 90m, 12h or 7d")
	}
	return lasts, nil
}

// resolveVehicle finds the VIN of the vehicle that the owner named.
func resolveVehicle(ctx context.Context, admin pb.AdminServiceClient, request *pb.AddRulesRequest) error {
	if request.GetVehicle() == "" {
		return nil
	}
	response, err := admin.ListVehicles(ctx, &pb.ListVehiclesRequest{})
	if err != nil {
		return err
	}
	var aliases []string
	wanted := policy.AliasKey(policy.NormalAlias(request.GetVehicle()))
	for _, v := range response.GetVehicles() {
		if policy.AliasKey(v.GetAlias()) == wanted || policy.AliasKey(v.GetVin()) == wanted {
			request.Vin, request.Vehicle = v.GetVin(), v.GetAlias()
			return nil
		}
		aliases = append(aliases, v.GetAlias())
	}
	return fmt.Errorf("the policy has no vehicle %q; it has %q", request.GetVehicle(), aliases)
}

func listRules(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	response, err := admin.ListRules(cmd.Context(), &pb.ListRulesRequest{})
	if err != nil {
		return err
	}
	table := command.Table{
		Header: "ID\tRULE\tGROUP\tREQUEST\tVEHICLE\tSTATE",
		Empty:  "There are no rules. Add one with authority rules add.",
	}
	return command.List(cmd, response.GetRules(), table, func(r *pb.Rule) []string {
		asked, vehicle, state := r.GetControl(), cmp.Or(r.GetVehicle(), r.GetVin(), "any"), "in force"
		if r.GetHarness() != "" {
			asked, vehicle = r.GetHarness()+" "+r.GetSubcommand(), "-"
		}
		if r.GetPerHour() > 0 {
			state += fmt.Sprintf(", %d an hour", r.GetPerHour())
		}
		if r.GetExpiresAt() != nil {
			state += ", until " + command.Time(r.GetExpiresAt().AsTime())
		}
		if !r.GetInForce() {
			state = "lapsed: the entry or the program changed"
		}
		return []string{r.GetId(), r.GetVerdict(), cmp.Or(r.GetGroup(), "any"), asked, vehicle, state}
	})
}

// revokeRules goes on past an id that fails, so that a typing error keeps no other rule in force.
func revokeRules(cmd *cobra.Command, ids []string, admin pb.AdminServiceClient) (failures error) {
	for _, id := range ids {
		response, err := admin.RevokeRule(cmd.Context(), &pb.RevokeRuleRequest{Id: id})
		if err != nil {
			failures = errors.Join(failures, errors.New(status.Convert(err).Message()))
			continue
		}
		command.Printf(cmd, "Revoked rule %s: %s.\n", id, response.GetRule().GetText())
	}
	return failures
}
