package owner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/operation"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// setup is one run of authority setup. Each step looks at what exists and does
// only what is missing, so a run that was cut short is finished by the next.
type setup struct {
	*app
	prompter
	admin  pb.AdminServiceClient
	stores *state.Stores

	folder, jid           string
	tokenStdin, noService bool

	cars          []policy.Vehicle // those that are not archived
	group         *pb.Group
	isNewGroup    bool
	savedSettings bool
	program       string // the authority that the owner will run from now on
}

func (a *app) setupCommand() *cobra.Command {
	s := &setup{app: a}
	cmd := &cobra.Command{
		Use: "setup", Short: "Go from a Tessie token to a connected agent; safe to repeat",
		Long: `Store your Tessie token, give one group the cars that it finds, make unlock ask you first,
start the services and print the lines for an MCP client. Nothing that exists is changed without asking.

A new group is main if there is no main group yet, and otherwise trusted. Settings from a flag or your
shell are saved in the settings file, since the services see neither. Without systemd, the services can
run in the background until the host restarts, with their logs in the data directory.

--yes replaces the programs and differing settings. It never raises a role that you lowered, adds a car
to an existing policy, or replaces a systemd unit. The exit code is 1 if a check of doctor fails.`,
		Example: "  authority setup\n  authority setup --yes --token-stdin <token.txt",
		Args:    cobra.NoArgs, RunE: a.withAdmin(s.run),
	}
	flags := cmd.Flags()
	flags.BoolVar(&s.useDefaults, "yes", false, "ask nothing, and take the default answer to each question")
	flags.StringVar(&s.folder, "group", "", "the `folder` of the group that will own the cars")
	flags.StringVar(&s.jid, "jid", "", "the `id` of that group's chat, by default local:FOLDER")
	flags.BoolVar(&s.tokenStdin, "token-stdin", false, "read the Tessie token from standard input; needs --yes")
	flags.BoolVar(&s.noService, "no-service", false, "install and start nothing")
	return cmd
}

func (s *setup) run(cmd *cobra.Command, _ []string, admin pb.AdminServiceClient) (err error) {
	s.cmd, s.admin = cmd, admin
	if !s.useDefaults && (s.tokenStdin || !term.IsTerminal(int(os.Stdin.Fd()))) {
		return errors.New("setup asks its questions in a terminal; " +
			"without one, give --yes, and the token with --token-stdin")
	}
	if err := s.initialize(); err != nil {
		return err
	}
	if s.stores, err = s.openStores(); err != nil {
		return err
	}
	defer s.stores.Close()
	steps := []func() error{
		s.findCars, s.saveSettings, s.chooseGroup, s.writePolicy, s.startServices, s.offerPhone, s.finish,
	}
	for _, step := range steps {
		if err := step(); err != nil || s.err != nil {
			return cmp.Or(s.err, err)
		}
	}
	return nil
}

// findCars settles the route and its token. A token is stored only once Tessie has accepted it.
func (s *setup) findCars() error {
	secrets := secret.In(s.stores.Authority)
	hasGateway := s.Route == settings.RouteOneCLI && s.OneCLI.URL != ""
	if hasGateway && !s.tokenStdin && s.confirm("Tessie is reached through your OneCLI gateway. Keep that?", true) {
		return s.fetchCars(upstream.Tessie(secrets))
	}
	s.Route = settings.RouteDirect
	isStored := !secrets.SetAt(secret.Tessie).IsZero()
	if isStored && !s.tokenStdin && s.confirm("A Tessie token is stored. Keep it?", true) {
		return s.fetchCars(upstream.Tessie(secrets))
	}
	if s.err != nil || s.useDefaults && !s.tokenStdin {
		return errors.New("no Tessie token is stored; give it on standard input with --token-stdin")
	}
	s.say("Tessie is the service that talks to your Tesla. Its API token is in your Tessie settings.\n" +
		"The token stays on this host, in a store that no agent's container can see.")
	token, err := readSecret(s.cmd, secret.Tessie)
	if err != nil {
		return err
	}
	tessie := upstream.Tessie(secrets)
	tessie.Credential = func(context.Context, bool) (string, settings.Secret, error) {
		return "Authorization", "Bearer " + token, nil
	}
	if err := s.fetchCars(tessie); err != nil {
		return fmt.Errorf("the token was not stored: %w", err)
	}
	return secrets.Set(secret.Tessie, token)
}

func (s *setup) fetchCars(tessie upstream.Provider) error {
	list, err := s.fetchAccount(s.cmd.Context(), tessie, secret.In(s.stores.Authority))
	if err != nil {
		return err
	}
	s.cars = list.Admit(&policy.Policy{NonArchived: true}).Vehicles
	if len(s.cars) == 0 {
		return errors.New("this Tessie account has no car that is not archived")
	}
	s.say("\nTessie has these cars:")
	for _, car := range s.cars {
		s.say("  %s  %s%s", car.VIN, car.Alias, map[bool]string{true: " (shared with you)"}[car.Shared])
	}
	return nil
}

// saveSettings stores what this command was given too, since a service sees no shell.
func (s *setup) saveSettings() error {
	s.TessieEnabled = true
	file, err := settings.ReadFile(s.File)
	if err != nil {
		return err
	}
	unsaved, err := s.Unsaved(file)
	if err != nil || len(unsaved) == 0 {
		return err
	}
	names := slices.Sorted(maps.Keys(unsaved))
	replaced := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !file.Has(name) })
	s.say("")
	if len(replaced) > 0 && !s.confirm(fmt.Sprintf("Change %s in %s?", strings.Join(replaced, ", "), s.File), true) {
		return errors.New("the settings are unchanged, and setup cannot go on with them")
	}
	if err := file.Save(unsaved); err != nil {
		return err
	}
	s.savedSettings = true
	s.say("Saved %s in %s.", strings.Join(names, ", "), s.File)
	return nil
}

func (s *setup) chooseGroup() error {
	groups, err := fetchGroups(s.cmd, s.admin)
	if err != nil {
		return err
	}
	s.say("\nA group is one agent with its own files, named by a folder. Each group is given only what you allow it.")
	mainGroup := groups.find((*pb.Group).GetTier, group.Main.String())
	folder := s.folder
	if folder == "" {
		known := cmp.Or(groups.find((*pb.Group).GetJid, s.jid), mainGroup)
		folder = s.ask("Which group will own the cars?", cmp.Or(known.GetFolder(), "main"))
	}
	if s.err != nil {
		return s.err
	}
	s.group = groups.find((*pb.Group).GetFolder, folder)
	switch {
	case s.group == nil:
		return s.addGroup(folder, mainGroup == nil)
	case s.jid != "" && s.jid != s.group.GetJid():
		return fmt.Errorf("%s belongs to the chat %s; give --group another folder, or leave --jid out",
			folder, s.group.GetJid())
	case s.group.GetTier() == group.Untrusted.String():
		return fmt.Errorf("%s is untrusted, so it can ask for nothing; "+
			"choose another group, or run authority group set %[1]s --tier trusted", folder)
	}
	return nil
}

func (s *setup) addGroup(folder string, isMain bool) error {
	tier, meaning := group.Trusted, "it acts only for itself"
	if isMain {
		tier, meaning = group.Main, "it may also schedule for other groups"
	}
	g := &pb.Group{Folder: folder, Jid: cmp.Or(s.jid, "local:"+folder), Tier: tier.String()}
	if _, err := s.admin.AddGroup(s.cmd.Context(), &pb.AddGroupRequest{Group: g}); err != nil {
		return err
	}
	s.group, s.isNewGroup = g, true
	s.say("Made the group %s, with the chat id %s. Its tier of trust is %s: %s.", folder, g.GetJid(), tier, meaning)
	return nil
}

// writePolicy asks first, so that no lock is held while the owner thinks.
func (s *setup) writePolicy() error {
	draft, err := policy.ReadDraft(s.stores.Tessie)
	if err != nil {
		return err
	}
	s.say("\nThe policy says which cars agents may name, and gives each group a role.\n%s", rolesHelp)
	added, defaultAlias := s.chooseCars(draft)
	role := draft.Roles[s.group.GetJid()]
	grant := draft.IsNew
	if !grant && role != operation.Owner {
		// A role that was lowered or revoked comes back only if the owner says so.
		question := fmt.Sprintf("The role of %s is %s. Make it owner?", s.group.GetFolder(), role)
		grant = s.confirm(question, s.isNewGroup || role == operation.NoRole && s.folder != "")
	}
	// The rule comes first, so that the group can never unlock unasked.
	if err := s.askBeforeUnlock(draft.IsNew, grant); err != nil || s.err != nil {
		return err
	}
	err = s.editPolicy(func(draft *policy.Draft) (err error) {
		if draft.IsNew || len(added) > 0 {
			err = draft.List(append(draft.Vehicles, added...), cmp.Or(draft.DefaultVehicle, defaultAlias))
		}
		if grant && err == nil {
			err = draft.SetRole(s.group.GetJid(), operation.Owner)
		}
		role = draft.Roles[s.group.GetJid()]
		return err
	})
	if err == nil {
		s.say("%s has the role %s. See it with authority policy show.", s.group.GetFolder(), role)
	}
	return err
}

// chooseCars returns the cars to add. A new policy gets those that the account
// owns, and a default for requests that name none.
func (s *setup) chooseCars(draft *policy.Draft) (added []policy.Vehicle, defaultAlias *string) {
	if !draft.IsNew && draft.NonArchived {
		return nil, nil
	}
	ownsNone := !slices.ContainsFunc(s.cars, func(car policy.Vehicle) bool { return !car.Shared })
	for _, car := range s.cars {
		if _, listed := draft.Listed(car.VIN); listed {
			continue
		}
		if draft.IsNew && !car.Shared || s.confirm("Let agents use "+car.Alias+"?", draft.IsNew && ownsNone) {
			added = append(added, car)
		}
	}
	if !draft.IsNew || len(added) == 0 {
		return added, nil
	}
	for chosen := added[0].Alias; s.err == nil; {
		if len(added) > 1 {
			chosen = s.ask("Which car is meant when an agent names none?", added[0].Alias)
		}
		for _, car := range added {
			if policy.AliasKey(car.Alias) == policy.AliasKey(chosen) {
				return added, &car.Alias
			}
		}
	}
	return nil, nil
}

// askBeforeUnlock leaves alone a rule that decides on this group's unlock, and
// never overrides another group's.
func (s *setup) askBeforeUnlock(isNewPolicy, isNewOwner bool) error {
	response, err := s.admin.ListRules(s.cmd.Context(), &pb.ListRulesRequest{})
	if err != nil {
		return err
	}
	request := &pb.AddRulesRequest{Verdict: "ask", Controls: []string{"unlock"}}
	isFirst := isNewPolicy
	for _, rule := range response.GetRules() {
		if rule.GetControl() != "unlock" {
			continue
		}
		isFirst = false
		lasting := rule.GetVin() == "" && rule.GetExpiresAt() == nil
		if lasting && slices.Contains([]string{"", s.group.GetFolder()}, rule.GetGroup()) {
			s.say("Rule %s stays: %s.", rule.GetId(), rule.GetText())
			return nil
		}
	}
	if !isFirst {
		request.Group = s.group.GetFolder()
		if !s.confirm("Should "+request.GetGroup()+" have to ask you before it unlocks a car?", isNewOwner) {
			return nil
		}
	}
	if s.err != nil {
		return s.err
	}
	if _, err := s.admin.AddRules(s.cmd.Context(), request); err != nil {
		return err
	}
	s.say("Added the rule that unlock asks you first. You answer with authority approvals, or on your phone.")
	return nil
}
