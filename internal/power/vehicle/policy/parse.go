package policy

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var version2Keys = []string{
	"schema_version", "vehicle_selection", "owner_chats", "control_chats", "read_chats",
	"vehicles", "default_vehicle", "low_battery_percent",
}

// Parse reads a policy of version 2 or 3. Its refusal wraps jsondoc.Faults.
func Parse(saved []byte) (*Policy, error) {
	root, err := jsondoc.Parse(saved)
	if err != nil {
		return nil, refusal.Policy.Wrap(err)
	}
	p := &Policy{Roles: map[string]operation.Role{}}
	members, _ := root.Members()
	version := members["schema_version"]
	number, err := strconv.ParseFloat(string(version.Raw()), 64)
	if err == nil && number != 2 && number != 3 {
		// Nothing else in a file of an unknown version has a known meaning.
		version.Faultf("version %v is not supported; this release reads 2 and 3", number)
		return nil, refusal.PolicyVersion.Wrap(root.Err())
	}
	p.Version, _ = version.Int(2, 3)

	if members != nil {
		keys := version2Keys
		if p.Version == 3 {
			keys = append(slices.Clone(keys), "charge_automation")
		}
		root.Object(keys)
		p.readMembers(members)
	}
	if err := root.Err(); err != nil {
		return nil, refusal.Policy.Wrap(err)
	}
	return p, nil
}

func (p *Policy) readMembers(members map[string]jsondoc.Node) {
	for role := operation.Read; role <= operation.Owner; role++ {
		chats, _ := members[role.String()+"_chats"].Array()
		for _, chat := range chats {
			if jid, ok := chat.String(); ok {
				if jid == "" || jid != NormalAlias(jid) {
					chat.Faultf("must be a chat's JID, with no space around it")
				}
				p.Roles[jid] = role
			}
		}
	}

	selection, ok := members["vehicle_selection"].String()
	p.NonArchived = selection == "non_archived"
	if ok && !p.NonArchived && selection != "explicit" {
		members["vehicle_selection"].Faultf(`must be "explicit" or "non_archived"`)
	}
	p.readVehicles(members["vehicles"])

	if node := members["default_vehicle"]; !node.IsNull() {
		alias, ok := node.String()
		if ok && !slices.ContainsFunc(p.Vehicles, func(v Vehicle) bool { return v.Alias == alias }) {
			node.Faultf("must be null, or exactly the alias of a listed vehicle")
		}
		p.DefaultVehicle = &alias
	}
	if node := members["low_battery_percent"]; !node.IsNull() {
		percent, _ := node.Int(1, 100)
		p.LowBatteryPercent = &percent
	}
	if node := members["charge_automation"]; p.Version == 3 && !node.IsNull() {
		p.Enrollment = p.parseEnrollment(node)
	}
}

func (p *Policy) readVehicles(list jsondoc.Node) {
	entries, _ := list.Array()
	if p.NonArchived && len(entries) > 0 {
		list.Faultf(`must be empty when vehicle_selection is "non_archived"`)
	}
	vins, aliases := distinct{}, distinct{}
	for i, entry := range entries {
		members, _ := entry.Object([]string{"vin", "alias", "shared"})
		vin, ok := members["vin"].String()
		if ok {
			if !operation.IsVIN(vin) {
				members["vin"].Faultf("must be 17 digits and capital letters, without I, O or Q")
			}
			vins.add(members["vin"], vin, fmt.Sprintf("vehicles[%d]", i))
		}
		alias, ok := members["alias"].String()
		if ok {
			if alias == "" || alias != NormalAlias(alias) {
				members["alias"].Faultf("must be a name with single spaces between its words and none around it")
			}
			aliases.add(members["alias"], AliasKey(alias), fmt.Sprintf("vehicles[%d], ignoring case", i))
		}
		shared, _ := members["shared"].Bool()
		p.Vehicles = append(p.Vehicles, Vehicle{VIN: vin, Alias: alias, Shared: shared})
	}
}

// distinct remembers where each value was first seen, to report any repeat.
type distinct map[string]string

func (d distinct) add(node jsondoc.Node, value, place string) {
	if first, repeated := d[value]; repeated {
		node.Faultf("is the same as in %s", first)
		return
	}
	d[value] = place
}
