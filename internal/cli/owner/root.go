// Package owner is the commands of the authority program.
package owner

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/core/settings"
)

// app is the settings, resolved before any command runs.
type app struct{ settings.Settings }

// Command is the authority program. The caller supplies demo, because no
// package of the product imports the simulator.
func Command(demo *cobra.Command) *cobra.Command {
	a := &app{}
	root := &cobra.Command{
		Use:   "authority",
		Short: "Decide, do at most once and record what untrusted agents ask for",
		Example: `  authority setup
  authority demo
  authority group add family --jid tg:-1001 --tier trusted
  authority serve`,
	}
	a.Bind(root.PersistentFlags())
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return a.Resolve(root.PersistentFlags()) }
	// The demo reads none of the owner's settings.
	demo.PersistentPreRunE = func(*cobra.Command, []string) error { return nil }

	showHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		// Every command takes the settings' flags, which would bury its own.
		if cmd != root && cmd.Name() != "serve" {
			root.PersistentFlags().VisitAll(func(setting *pflag.Flag) { setting.Hidden = true })
		}
		showHelp(cmd, args)
	})

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Run", a.setupCommand(), a.initCommand(), a.serveCommand(), a.pauseCommand(), a.resumeCommand(), demo)
	section("Groups and containers", a.groupCommand(), a.mountsCommand(), a.execCommand(), a.importCommand())
	section("Your decisions",
		a.approvalsCommand(), a.rulesCommand(), a.telegramCommand(), a.noticesCommand(), a.secretCommand())
	section("Vehicles",
		a.vehiclesCommand(), a.policyCommand(), a.journalCommand(), a.chargingCommand(), a.lateCommand())
	section("Harnesses", a.harnessCommand())
	section("Tasks", a.tasksCommand(), a.timezoneCommand())
	section("Watch", a.doctorCommand(), a.statusCommand(), a.logCommand())
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the version", Example: "  authority version", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "authority %s %s/%s %s\n",
				command.Version(), runtime.GOOS, runtime.GOARCH, runtime.Version())
			return err
		},
	})
	return root
}
