package owner

import "github.com/spf13/cobra"

func (a *app) mountCommands() []*cobra.Command { return nil }
