package owner

import "github.com/spf13/cobra"

func (a *app) harnessCommands() []*cobra.Command { return nil }
