// Ipc-bridge is both ends of the file protocol: on the host it turns task files
// into calls to the authority, and in a container it writes them.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/host-authority/host-authority/internal/cli/agentcmd"
	"github.com/host-authority/host-authority/internal/cli/bridgecmd"
	"github.com/host-authority/host-authority/internal/cli/command"
)

func main() {
	commands := []*cobra.Command{bridgecmd.Command()}
	// The agent's commands would take most of a MiB in each of serve's two processes.
	if len(os.Args) < 2 || os.Args[1] != "serve" {
		commands = append(commands, agentcmd.Command())
	}
	root := command.Heading("ipc-bridge", "Carry an agent's task files to the authority, or write them", commands...)
	os.Exit(command.Run(root))
}
