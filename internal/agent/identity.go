package agent

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/wire/ipc"
)

// identity is the variables that stay the same for a container's whole life. Those
// of one task dispatch are left out, since a runner may have cleared them on purpose.
var identity = []string{ipc.FolderVariable, ipc.ChatVariable, ipc.MainVariable, ipc.SessionVariable}

// InheritIdentity gives this process, if it was not told its group, the identity
// of its nearest ancestor that was. Many MCP clients start their servers with
// next to no environment. The variables grant nothing: they say only which
// snapshot to expect.
func InheritIdentity() error {
	environ := os.Environ()
	for process := "self"; !namesGroup(environ); {
		status, err := os.ReadFile("/proc/" + process + "/status")
		if err != nil {
			return nil //nolint:nilerr // no ancestor is left, and the snapshot reader will say what is missing
		}
		_, parent, _ := strings.Cut(string(status), "\nPPid:\t")
		process, _, _ = strings.Cut(parent, "\n")
		block, _ := os.ReadFile("/proc/" + process + "/environ") // empty for another user's process
		environ = strings.Split(string(block), "\x00")
	}
	var err error
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if slices.Contains(identity, name) && os.Getenv(name) == "" {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

func namesGroup(environ []string) bool {
	return slices.ContainsFunc(environ, func(variable string) bool {
		name, value, _ := strings.Cut(variable, "=")
		return value != "" && (name == ipc.FolderVariable || name == ipc.ChatVariable)
	})
}
