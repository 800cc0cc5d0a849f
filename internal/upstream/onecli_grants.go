package upstream

import (
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Grant is all that an agent of OneCLI's may have: some tools of one app.
type Grant struct {
	App   string
	Tools []string
	// Fix tells the owner how to set such an agent up.
	Fix string
}

// A list that an answer leaves out is nil, and is not taken for an empty one.
type (
	describedAgent struct {
		ID         string           `json:"id"`
		Identifier string           `json:"identifier"`
		Kind       string           `json:"kind"`
		Channels   []jsontext.Value `json:"channels"`
	}
	agentGrants struct {
		AgentID     string           `json:"agentId"`
		Mode        string           `json:"mode"`
		Secrets     []jsontext.Value `json:"secrets"`
		Connections []struct {
			App    string   `json:"provider"`
			Access string   `json:"access"`
			Allow  []string `json:"allow"`
			Ask    []string `json:"ask"`
			// OneCLI 2.0.1 lacks these two, and blocks whatever a custom grant does not list.
			OtherReads  string `json:"otherReads"`
			OtherWrites string `json:"otherWrites"`
		} `json:"connections"`
	}
)

func isEmptyList[T any](list []T) bool { return list != nil && len(list) == 0 }

// CheckGrant asks OneCLI afresh, and fails with refusal.Gateway unless config's
// agent has exactly the grant, and no channel through which others could use it.
func CheckGrant(ctx context.Context, config settings.OneCLI, want Grant) error {
	return refusal.Gateway.Wrap(checkGrant(ctx, config, want))
}

func checkGrant(ctx context.Context, config settings.OneCLI, want Grant) error {
	api, err := openAPI(config)
	if err != nil {
		return err
	}
	var agents []describedAgent
	if _, err := api.list(ctx, "agents", &agents); err != nil {
		return err
	}
	agents = slices.DeleteFunc(agents, func(agent describedAgent) bool { return agent.Identifier != config.Agent })
	if len(agents) != 1 { // check: one-agent-by-that-name
		return fail(HopAgent, want.Fix, "OneCLI has %d agents by the name of the one for %s", len(agents), want.App)
	}
	var grants agentGrants
	if _, err := api.list(ctx, "agents/"+agents[0].ID+"/grants", &grants); err != nil {
		return err
	}
	if fault := want.faultIn(agents[0], grants); fault != "" { // check: agent-has-exactly-the-grant
		return fail(HopAgent, want.Fix, "OneCLI's agent for %s must %s", want.App, fault)
	}
	return nil
}

func (want Grant) faultIn(agent describedAgent, grants agentGrants) string {
	switch {
	case agent.Kind != "byo" || !isEmptyList(agent.Channels):
		return "be of the kind byo, with no channel"
	case grants.AgentID != agent.ID || grants.Mode != "grants" || !isEmptyList(grants.Secrets):
		return "have grants of its own, and no secret among them"
	case len(grants.Connections) != 1 || grants.Connections[0].App != want.App:
		return "have that one connection, and no other"
	}
	given := grants.Connections[0]
	isNever := func(verdict string) bool { return verdict == "" || verdict == "never" }
	hasTools := slices.Equal(slices.Sorted(slices.Values(given.Allow)), slices.Sorted(slices.Values(want.Tools)))
	hasOthers := !isEmptyList(given.Ask) || !isNever(given.OtherReads) || !isNever(given.OtherWrites)
	if given.Access != "custom" || !hasTools || hasOthers {
		return "be allowed exactly " + strings.Join(want.Tools, ", ") + ", and ask for nothing"
	}
	return ""
}
