package owner

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const rolesHelp = `A group has one role over the admitted cars:
  read     sees their state, but not where they are
  control  also sends controls, such as lock
  owner    also sees where they are and have been`

func (a *app) roleCommands() []*cobra.Command {
	return []*cobra.Command{command.WithJSON(&cobra.Command{
		Use: "show", Short: "Show each chat's role, and the vehicles that the policy admits",
		Example: "  authority policy show", Args: cobra.NoArgs, RunE: a.withAdmin(a.showPolicy),
	}), {
		Use: "grant FOLDER read|control|owner", Short: "Give a group a role, in place of the one it has",
		Long: rolesHelp, Example: "  authority policy grant family control",
		Args: cobra.ExactArgs(2), RunE: a.withAdmin(a.grantRole),
	}, {
		Use: "revoke FOLDER", Short: "Take a group's role away at once",
		Long:    "Take a group's role away at once. For a chat whose group is gone, give its JID.",
		Example: "  authority policy revoke family", Args: cobra.ExactArgs(1), RunE: a.withAdmin(a.revokeRole),
	}}
}

// groupList is every registered group.
type groupList []*pb.Group

func fetchGroups(cmd *cobra.Command, admin pb.AdminServiceClient) (groupList, error) {
	response, err := admin.ListGroups(cmd.Context(), &pb.ListGroupsRequest{})
	return response.GetGroups(), err
}

// find returns nil if no group has that value in field.
func (groups groupList) find(field func(*pb.Group) string, value string) *pb.Group {
	if i := slices.IndexFunc(groups, func(g *pb.Group) bool { return field(g) == value }); i >= 0 {
		return groups[i]
	}
	return nil
}

func unknownFolder(folder string) error {
	return fmt.Errorf("no group has the folder %q; see authority group list", folder)
}

func (a *app) editPolicy(change func(*policy.Draft) error) error {
	stores, err := a.openStores()
	if err != nil {
		return err
	}
	defer stores.Close()
	return policy.Edit(stores.Tessie, stores.Authority, change)
}

// editRoles is editPolicy, and tells the owner what else the change of a role did.
func (a *app) editRoles(cmd *cobra.Command, change func(*policy.Draft) error) error {
	var edited *policy.Draft
	err := a.editPolicy(func(draft *policy.Draft) error {
		edited = draft
		return change(draft)
	})
	switch {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w\nThese work on a full disk: authority group set FOLDER --tier untrusted, "+
			"and authority pause", err)
	case err != nil:
		return err
	case edited.IsNew && len(edited.Roles) > 0:
		command.Printf(cmd, "There was no policy, so this one admits every car that is not archived.\n"+
			"It has no default car, so among several an agent must name one with --alias. "+
			"docs/tessie.md says how to set one.\n")
	case edited.EnrollmentEnded:
		command.Printf(cmd, "Only an owner can be enrolled, so this chat's enrollment (charge_automation) has ended.\n")
		if !edited.Overwritten {
			kept := filepath.Join(a.served().DataDir, state.AuthorityDir)
			command.Printf(cmd, "The policy that had it is kept in %s.\n", kept)
		}
	}
	return nil
}

func (a *app) grantRole(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
	roles := []operation.Role{operation.Read, operation.Control, operation.Owner}
	i := slices.IndexFunc(roles, func(role operation.Role) bool { return role.String() == args[1] })
	if i < 0 {
		return fmt.Errorf("the role is %q; it must be read, control or owner", args[1])
	}
	groups, err := fetchGroups(cmd, admin)
	if err != nil {
		return err
	}
	g := groups.find((*pb.Group).GetFolder, args[0])
	if g == nil {
		return unknownFolder(args[0])
	}
	err = a.editRoles(cmd, func(draft *policy.Draft) error { return draft.SetRole(g.GetJid(), roles[i]) })
	if err != nil {
		return err
	}
	command.Printf(cmd, "%s has the role %s.\n", args[0], roles[i])
	if g.GetTier() == group.Untrusted.String() {
		command.Printf(cmd, "It is untrusted, so it can ask for nothing until authority group set %s --tier trusted.\n",
			args[0])
	}
	return nil
}

func (a *app) revokeRole(cmd *cobra.Command, args []string, admin pb.AdminServiceClient) error {
	groups, err := fetchGroups(cmd, admin)
	if err != nil {
		return err
	}
	g := groups.find((*pb.Group).GetFolder, args[0])
	err = a.editRoles(cmd, func(draft *policy.Draft) error {
		jid := cmp.Or(g.GetJid(), args[0])
		if _, listed := draft.Roles[jid]; g == nil && !listed {
			return unknownFolder(args[0])
		}
		return draft.SetRole(jid, operation.NoRole)
	})
	if err == nil {
		command.Printf(cmd, "%s has no role.\n", args[0])
	}
	return err
}

func (a *app) showPolicy(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) error {
	stores, err := a.openStores()
	if err != nil {
		return err
	}
	defer stores.Close()
	draft, err := policy.ReadDraft(stores.Tessie)
	switch {
	case err != nil:
		return err
	case draft.IsNew:
		return errors.New("there is no policy yet; run authority setup, or authority policy grant")
	case command.WantsJSON(cmd):
		return command.JSON(cmd, jsontext.Value(draft.Text()))
	}
	groups, err := fetchGroups(cmd, admin)
	if err != nil {
		return err
	}
	table := command.Table{
		Header: "FOLDER\tJID\tROLE",
		Empty:  "No chat has a role. Give one with authority policy grant.",
	}
	err = command.List(cmd, slices.Sorted(maps.Keys(draft.Roles)), table, func(jid string) []string {
		return []string{cmp.Or(groups.find((*pb.Group).GetJid, jid).GetFolder(), "-"), jid, draft.Roles[jid].String()}
	})
	if err != nil {
		return err
	}
	if draft.NonArchived {
		command.Printf(cmd, "\nEvery car that is not archived is admitted; see authority vehicles.\n")
		return nil
	}
	command.Printf(cmd, "\n")
	yes := map[bool]string{true: "yes", false: "no"}
	table = command.Table{
		Header: "ALIAS\tVIN\tSHARED\tDEFAULT",
		Empty:  "The policy lists no car. See those of your account with authority vehicles.",
	}
	return command.List(cmd, draft.Vehicles, table, func(v policy.Vehicle) []string {
		isDefault := draft.DefaultVehicle != nil && *draft.DefaultVehicle == v.Alias
		return []string{v.Alias, v.VIN, yes[v.Shared], yes[isDefault]}
	})
}
