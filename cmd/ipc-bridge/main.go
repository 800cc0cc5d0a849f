// Ipc-bridge is both ends of the file protocol: on the host it turns task files
// into calls to the authority, and in a container it writes them.
package main

import (
	"os"

	"github.com/host-authority/host-authority/internal/cli/agentcmd"
	"github.com/host-authority/host-authority/internal/cli/bridgecmd"
	"github.com/host-authority/host-authority/internal/cli/command"
)

func main() {
	root := command.Heading("ipc-bridge", "Carry an agent's task files to the authority, or write them", bridgecmd.Command(), agentcmd.Command())
	os.Exit(command.Run(root))
}
