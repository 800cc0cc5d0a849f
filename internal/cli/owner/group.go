package owner

import (
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (a *app) groupCommand() *cobra.Command {
	list := command.WithJSON(&cobra.Command{
		Use: "list", Short: "List the groups", Example: "  authority group list", Args: cobra.NoArgs,
		RunE: a.withAdmin(func(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
			response, err := admin.ListGroups(cmd.Context(), &pb.ListGroupsRequest{})
			if err != nil {
				return err
			}
			table := command.Table{
				Header: "FOLDER\tJID\tTIER\tNAME",
				Empty:  "There are no groups. Add one with authority group add, or run authority setup.",
			}
			return command.List(cmd, response.GetGroups(), table, func(g *pb.Group) []string {
				return []string{g.GetFolder(), g.GetJid(), g.GetTier(), g.GetName()}
			})
		}),
	})
	remove := &cobra.Command{
		Use: "remove FOLDER", Short: "Revoke a group's rules, approvals and tasks, and set its files aside",
		Example: "  authority group remove family", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.RemoveGroup(cmd.Context(), &pb.RemoveGroupRequest{Folder: args[0]})
			if err != nil {
				return err
			}
			if fault := response.GetFilesFault(); fault != "" {
				command.Printf(cmd, "Removed %s, but %s\n"+
					"That is tried again at each start, and before another chat gets the folder.\n", args[0], fault)
				return nil
			}
			command.Printf(cmd, "Removed %s. Its files are under .removed in the IPC and workspaces directories.\n",
				args[0])
			return nil
		}),
	}
	return command.Heading("group", "Register chats and say how far each is trusted",
		a.groupAdd(), list, a.groupSet(), remove)
}

func (a *app) groupAdd() *cobra.Command {
	var g pb.Group
	cmd := &cobra.Command{
		Use: "add FOLDER --jid JID --tier TIER", Short: "Register a chat and make its directories",
		Example: "  authority group add family --jid tg:-1001 --tier trusted", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			g.Folder = args[0]
			response, err := admin.AddGroup(cmd.Context(), &pb.AddGroupRequest{Group: &g})
			return describeGroup(cmd, response.GetGroup(), err)
		}),
	}
	cmd.Flags().StringVar(&g.Jid, "jid", "", "the chat's id on its channel")
	cmd.Flags().StringVar(&g.Name, "name", "", "a name for display")
	_ = cmd.MarkFlagRequired("jid")
	requireTier(cmd, &g.Tier)
	return cmd
}

func (a *app) groupSet() *cobra.Command {
	var tier string
	cmd := &cobra.Command{
		Use: "set FOLDER --tier TIER", Short: "Change how far a group is trusted",
		Example: "  authority group set family --tier untrusted", Args: cobra.ExactArgs(1),
		RunE: a.withAdmin(func(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
			response, err := admin.SetGroup(cmd.Context(), &pb.SetGroupRequest{Folder: args[0], Tier: &tier})
			return describeGroup(cmd, response.GetGroup(), err)
		}),
	}
	requireTier(cmd, &tier)
	return cmd
}

func requireTier(cmd *cobra.Command, tier *string) {
	cmd.Flags().StringVar(tier, "tier", "", "main, trusted or untrusted")
	_ = cmd.MarkFlagRequired("tier")
	tiers := cobra.FixedCompletions([]string{"main", "trusted", "untrusted"}, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("tier", tiers)
}

func describeGroup(cmd *cobra.Command, g *pb.Group, err error) error {
	if err == nil {
		command.Printf(cmd, "%s is %s, for chat %s.\n", g.GetFolder(), g.GetTier(), g.GetJid())
	}
	return err
}
