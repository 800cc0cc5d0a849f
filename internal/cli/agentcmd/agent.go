// Package agentcmd is the command ipc-bridge agent.
package agentcmd

import "github.com/spf13/cobra"

// Command is ipc-bridge agent.
func Command() *cobra.Command { return &cobra.Command{Use: "agent"} }
