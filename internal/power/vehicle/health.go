package vehicle

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/host-authority/host-authority/internal/core/gate"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
)

// Health implements gate.Power. Uncertain controls are reported even while the power is off.
func (b *Broker) Health() gate.Health {
	_, unresolved, err := b.Journal("", true, 0)
	health := gate.Health{Name: "Vehicles", On: b.gate.CheckOn() == nil, Unreadable: err, Gauges: []gate.Gauge{
		{Name: "queue_depth", Label: "under way", Help: "Tessie requests under way.", Value: int(b.underWay.Load())},
		{
			Name: "uncertain_commands", Label: "UNCERTAIN",
			Help: "Controls that wait for the owner's finding.", Value: unresolved,
		},
	}}
	found := &health.Findings
	if unresolved > 0 {
		found.Add("journal", gate.Fail, fmt.Sprintf("controls that may or may not have happened: %d", unresolved),
			"See authority journal list --unresolved, look at the car, "+
				"and record what you find with authority journal resolve.")
	} else if health.On || err != nil {
		found.Judge("journal", "no control is uncertain", err, gate.StoresFix)
	}
	if !health.On {
		found.Add("vehicles", gate.Off, b.gate.CheckOn(), "")
		return health
	}
	b.checkLatestControl(found)
	current, err := b.policies.Current()
	if err != nil {
		health.Fault = err
		found.Add("policy", gate.Fail, err,
			"Write or correct the policy, then run authority policy install FILE. No restart is needed.")
	} else {
		b.checkRoles(found, current)
	}
	return health
}

func (b *Broker) checkRoles(found *gate.Findings, current *policy.Policy) {
	chats := slices.Sorted(maps.Keys(current.Roles))
	var strangers, untrusted []string
	for _, jid := range chats {
		if g := b.core.Groups.ByJID(jid); g == nil {
			strangers = append(strangers, jid)
		} else if g.Tier == group.Untrusted {
			untrusted = append(untrusted, g.Folder)
		}
	}
	switch {
	case len(chats) == 0:
		found.Add("policy", gate.Warn, "no chat has a role",
			"Add a chat's JID to owner_chats, control_chats or read_chats.")
	case len(strangers) > 0:
		found.Add("policy", gate.Fail, "no group has these chats: "+strings.Join(strangers, ", "),
			"Compare them with authority group list. "+
				"Correct the policy, or register the chats with authority group add.")
	case len(untrusted) > 0:
		found.Add("policy", gate.Warn,
			"these groups have a role, but an untrusted group can ask for nothing: "+strings.Join(untrusted, ", "),
			"Take their chats out of the policy, "+
				"or run authority group set FOLDER --tier trusted and restart their containers.")
	default:
		found.Add("policy", gate.OK, fmt.Sprintf("version %d; chats with a role: %d", current.Version, len(chats)), "")
	}
}

func checkFleet(found *gate.Findings, listed, vehicles []policy.Vehicle) {
	var admitted, missing []string
	for _, v := range vehicles {
		admitted = append(admitted, v.Alias)
	}
	for _, v := range listed {
		if !slices.Contains(vehicles, v) {
			missing = append(missing, fmt.Sprintf("%s (%s)", v.Alias, v.VIN))
		}
	}
	switch {
	case len(missing) > 0:
		found.Add("vehicles", gate.Fail,
			"listed, but not active and owned in the Tessie account: "+strings.Join(missing, ", "),
			`Check the VIN, unarchive the car in Tessie, or set "shared": true for a car that is shared with you.`)
	case len(admitted) == 0:
		found.Add("vehicles", gate.Warn, "none is admitted",
			"List a vehicle in the policy, or unarchive one in Tessie.")
	default:
		found.Add("vehicles", gate.OK, strings.Join(admitted, ", "), "")
	}
}
