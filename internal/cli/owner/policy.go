package owner

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
)

func (a *app) policyCommand() *cobra.Command {
	check := command.WithJSON(&cobra.Command{
		Use: "check [FILE]", Short: "Report every fault in a policy file, or in the installed policy",
		Example: "  authority policy check policy.json", Args: cobra.MaximumNArgs(1), RunE: a.checkPolicy,
	})
	install := &cobra.Command{
		Use: "install FILE", Short: "Check a policy and put it in force at once, keeping the previous file",
		Example: "  authority policy install policy.json", Args: cobra.ExactArgs(1), RunE: a.installPolicy,
	}
	return command.Heading("policy", "Say which chats may read and control which vehicles",
		append(a.roleCommands(), check, install)...)
}

func (a *app) checkPolicy(cmd *cobra.Command, args []string) error {
	path := filepath.Join(a.DataDir, state.TessieDir, policy.FileName)
	rule := heldfs.Rule{MaxBytes: policy.MaxBytes, Private: true}
	if len(args) == 1 {
		path, rule.Private = args[0], false
	}
	saved, _, err := heldfs.ReadPath(path, rule)
	if err != nil {
		return err
	}
	p, err := policy.Parse(saved)
	if faults, listed := errors.AsType[jsondoc.Faults](err); command.WantsJSON(cmd) && (listed || err == nil) {
		if err := command.JSON(cmd, faults); err != nil || !listed {
			return err
		}
		return &command.Exit{Code: 1}
	}
	if err != nil {
		return fmt.Errorf("%s is not a valid policy:\n%w", path, err)
	}
	vehicles := fmt.Sprintf("vehicles listed: %d", len(p.Vehicles))
	if p.NonArchived {
		vehicles = "every vehicle that is not archived"
	}
	command.Printf(cmd, "Valid: version %d; chats with a role: %d; %s.\n", p.Version, len(p.Roles), vehicles)
	return nil
}

func (a *app) installPolicy(cmd *cobra.Command, args []string) error {
	saved, _, err := heldfs.ReadPath(args[0], heldfs.Rule{MaxBytes: policy.MaxBytes})
	if err != nil {
		return err
	}
	stores, err := a.openStores()
	if err != nil {
		return err
	}
	defer stores.Close()
	kept, err := policy.Install(stores.Tessie, stores.Authority, saved)
	if err != nil {
		return fmt.Errorf("%s was not installed:\n%w", args[0], err)
	}
	command.Printf(cmd, "Installed as %s.\n", stores.Tessie.Join(policy.FileName))
	if kept != "" {
		command.Printf(cmd, "The previous policy is kept as %s.\n", kept)
	}
	return nil
}
