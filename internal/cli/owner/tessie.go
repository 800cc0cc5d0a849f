package owner

import "github.com/spf13/cobra"

func (a *app) tessieCommands() []*cobra.Command { return nil }
