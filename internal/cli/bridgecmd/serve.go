// Package bridgecmd is the command ipc-bridge serve.
package bridgecmd

import "github.com/spf13/cobra"

// Command is ipc-bridge serve.
func Command() *cobra.Command { return &cobra.Command{Use: "serve"} }
