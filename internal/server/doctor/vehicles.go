package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/upstream"
)

func (e *examination) vehicles(ctx context.Context) {
	// These outlive the switch.
	unresolved, err := e.Tessie.Unresolved()
	enabled := e.Core.Settings.TessieEnabled
	switch {
	case len(unresolved) > 0:
		e.add("journal", Fail, fmt.Sprintf("controls that may or may not have happened: %d", len(unresolved)),
			"See authority journal list --unresolved, look at the car, and record what you find with authority journal resolve.")
	case enabled || err != nil:
		e.judge("journal", "no control is uncertain", err, logFix)
	}
	if !enabled {
		e.add("vehicles", Off, "TESSIE_ENABLED is not true", "")
		return
	}
	health := e.Tessie.Check(ctx)
	e.policy(health)
	e.gateway(health)
	if health.PolicyErr == nil && health.InventoryErr == nil {
		e.fleet(health)
	}
}

func (e *examination) policy(health vehicle.Health) {
	if health.PolicyErr != nil {
		e.add("policy", Fail, health.PolicyErr, "Write or correct the policy, then run authority policy install FILE. No restart is needed.")
		return
	}
	chats := slices.Sorted(maps.Keys(health.Policy.Roles))
	strangers := slices.DeleteFunc(slices.Clone(chats), func(jid string) bool { return e.Core.Groups.ByJID(jid) != nil })
	var untrusted []string
	for _, g := range e.Core.Groups.All() {
		if g.Tier == group.Untrusted && slices.Contains(chats, g.JID) {
			untrusted = append(untrusted, g.Folder)
		}
	}
	switch {
	case len(chats) == 0:
		e.add("policy", Warn, "no chat has a role", "Add a chat's JID to owner_chats, control_chats or read_chats.")
	case len(strangers) > 0:
		e.add("policy", Fail, "no group has these chats: "+strings.Join(strangers, ", "),
			"Compare them with authority group list. Correct the policy, or register the chats with authority group add.")
	case len(untrusted) > 0:
		e.add("policy", Warn, "these groups have a role, but an untrusted container cannot write requests: "+strings.Join(untrusted, ", "),
			"Take their chats out of the policy, or run authority group set FOLDER --tier trusted and restart their containers.")
	default:
		e.add("policy", OK, fmt.Sprintf("version %d; chats with a role: %d", health.Policy.Version, len(chats)), "")
	}
}

func (e *examination) gateway(health vehicle.Health) {
	if failure, ok := errors.AsType[*upstream.Failure](health.InventoryErr); ok {
		e.add("gateway "+string(failure.Hop), Fail, failure.Detail(), failure.Fix)
	} else {
		e.judge("gateway", "route, proxy at "+health.Proxy+", tunnel, TLS, credential and vehicle list", health.InventoryErr,
			"The gateway passed the request on. For 401 or 403, put a new Tessie token in OneCLI; otherwise try again later.")
	}
	switch {
	case health.Keyless:
		e.add("gateway bypass", Fail, "OneCLI hands out our agent's route to callers with no key, so agents can go round the authority",
			"Make OneCLI demand a key, or keep its API port out of every container's reach.")
	case health.KeylessErr == nil:
		e.add("gateway bypass", OK, "a caller with no key gets no route", "")
	case health.InventoryErr == nil:
		e.add("gateway bypass", Warn, fmt.Sprintf("could not tell whether a route needs a key: %v", health.KeylessErr), "Run authority doctor again.")
	}
}

func (e *examination) fleet(health vehicle.Health) {
	var admitted, missing []string
	for _, v := range health.Admitted {
		admitted = append(admitted, v.Alias)
	}
	for _, v := range health.Policy.Vehicles {
		if !slices.Contains(health.Admitted, v) {
			missing = append(missing, fmt.Sprintf("%s (%s)", v.Alias, v.VIN))
		}
	}
	switch {
	case len(missing) > 0:
		e.add("vehicles", Fail, "listed, but not active and owned in the Tessie account: "+strings.Join(missing, ", "),
			`Check the VIN, unarchive the car in Tessie, or set "shared": true for a car that is shared with you.`)
	case len(admitted) == 0:
		e.add("vehicles", Warn, "none is admitted", "List a vehicle in the policy, or unarchive one in Tessie.")
	default:
		e.add("vehicles", OK, strings.Join(admitted, ", "), "")
	}
}
