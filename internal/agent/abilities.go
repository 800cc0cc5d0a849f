package agent

import (
	"cmp"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

const maxAbilitiesBytes = 64 << 10

// abilities reads what the host last said that the group can use. It is nil if
// the host has not said, and then anything may work.
func (c Client) abilities() *ipc.Abilities {
	dir, err := heldfs.Open(cmp.Or(c.Dir, ipc.ContainerDir))
	if err != nil {
		return nil
	}
	defer dir.Close()
	file, _, err := dir.Read(ipc.AbilitiesFile, heldfs.Rule{MaxBytes: maxAbilitiesBytes})
	var abilities ipc.Abilities
	if err != nil || json.Unmarshal(file, &abilities) != nil || abilities.SchemaVersion != ipc.SchemaVersion {
		return nil
	}
	return &abilities
}

// need is what a group must have for a tool to be of use to it.
type need func(ipc.Abilities) bool

func hasHarnesses(a ipc.Abilities) bool { return a.Harnesses }
func hasTasks(a ipc.Abilities) bool     { return a.Tasks }

func hasRole(least operation.Role) need {
	return func(a ipc.Abilities) bool { return a.HasRole(least) }
}

// listedIf keeps a toolset out of MCP's list for a group that lacks the need.
// Its tools can still be called, so that the host is the one to refuse, and say why.
func listedIf(need need, tools toolset) toolset { return conditional{tools, need} }

type conditional struct {
	toolset
	need need
}

func (c conditional) mcpTools() []mcpTool {
	tools := c.toolset.mcpTools()
	for i := range tools {
		tools[i].needs = append(tools[i].needs, c.need)
	}
	return tools
}

func (t mcpTool) isOfUse(abilities *ipc.Abilities) bool {
	for _, need := range t.needs {
		if abilities != nil && !need(*abilities) {
			return false
		}
	}
	return true
}
