// Authority decides, does at most once and records what untrusted agents ask for.
package main

import (
	"os"

	"github.com/host-authority/host-authority/internal/cli/command"
	"github.com/host-authority/host-authority/internal/cli/owner"
	"github.com/host-authority/host-authority/internal/dev/demo"
)

func main() { os.Exit(command.Run(owner.Command(demo.Command()))) }
