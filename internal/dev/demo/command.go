package demo

import "github.com/spf13/cobra"

// Command is authority demo.
func Command() *cobra.Command {
	var keep bool
	cmd := &cobra.Command{
		Use: "demo", Short: "Show everything at work on a simulated car",
		Long: "Start both programs and a simulated car and phone in a temporary directory, " +
			"and show vehicles, harnesses, tasks and workflows at work.\n" +
			"The directory is in $TMPDIR, or in /tmp if that path is too long for a socket.\n" +
			"It uses none of your settings or data. The exit code is 1 if any step turns out otherwise than told.",
		Example: "  authority demo\n  authority demo --keep", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return Run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), keep)
		},
	}
	cmd.Flags().BoolVar(&keep, "keep", false,
		"afterwards leave it all running until interrupted, with this terminal as the phone")
	return cmd
}
