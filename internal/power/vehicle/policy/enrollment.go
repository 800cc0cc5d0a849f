package policy

import (
	"strings"
	"time"
	_ "time/tzdata" // a policy means the same on every host
	"unicode"
	"unicode/utf16"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// checkEnrollment validates version 3's charge_automation. Nothing of it is
// kept, because it grants nothing: calendar charging is not built.
func (p *Policy) checkEnrollment(node jsondoc.Node) {
	members, ok := node.Members()
	if !ok {
		return
	}
	keys := []string{
		"schema_version", "enrollment_id", "owner_chat", "default_vehicle", "daily_limit_percent",
		"home_saved_locations", "event_vehicles", "person_vehicles", "evening_hour", "cold_buffer_fraction",
		"highway_buffer_fraction", "reserve_percent", "charge_rate_kw",
	}
	if version, _ := members["schema_version"].Int(1, 2); version == 2 {
		keys = append(keys, "home_timezone")
		if zone, ok := members["home_timezone"].String(); ok {
			if _, err := time.LoadLocation(zone); err != nil || zone == "" || zone == "Local" {
				members["home_timezone"].Faultf("must be an IANA time zone")
			}
		}
	}
	node.Object(keys)

	if id, ok := members["enrollment_id"].String(); ok && !operation.IsHex(id, 32) {
		members["enrollment_id"].Faultf("must be 32 lowercase hex digits")
	}
	if chat, ok := text(members["owner_chat"], 200); ok && p.Roles[chat] != operation.Owner {
		members["owner_chat"].Faultf("must be one of owner_chats")
	}
	text(unlessNull(members["default_vehicle"]), 100)
	unlessNull(members["daily_limit_percent"]).Int(50, 100)
	checkLabels(members["home_saved_locations"])
	checkSelectors(members["event_vehicles"], 1000, 512)
	checkSelectors(members["person_vehicles"], 100, 254)
	members["evening_hour"].Int(0, 23)
	members["cold_buffer_fraction"].Float(0, 2)
	members["highway_buffer_fraction"].Float(0, 2)
	members["reserve_percent"].Float(0, 50)
	if rate, ok := unlessNull(members["charge_rate_kw"]).Float(0, 1000); ok && rate == 0 {
		members["charge_rate_kw"].Faultf("must be null or greater than 0")
	}
}

// unlessNull turns null into an absent node, for which no accessor reports a fault.
func unlessNull(node jsondoc.Node) jsondoc.Node {
	if node.IsNull() {
		return jsondoc.Node{}
	}
	return node
}

func checkLabels(list jsondoc.Node) {
	labels, ok := list.Array()
	if ok && (len(labels) < 1 || len(labels) > 16) {
		list.Faultf("must hold 1 to 16 labels")
	}
	seen := distinct{}
	for _, node := range labels {
		if label, ok := text(node, 200); ok {
			seen.add(node, label, "an earlier label")
		}
	}
}

func checkSelectors(node jsondoc.Node, maxEntries, maxKeyUnits int) {
	members, _ := node.Members()
	if len(members) > maxEntries {
		node.Faultf("must hold at most %d entries", maxEntries)
	}
	for key, selector := range members {
		if !isText(key, maxKeyUnits) {
			selector.Faultf("its key "+textRule, maxKeyUnits)
		}
		text(selector, 100)
	}
}

const textRule = "must be 1 to %d characters, with no control character and no space around them"

func text(node jsondoc.Node, maxUnits int) (string, bool) {
	value, ok := node.String()
	if ok && !isText(value, maxUnits) {
		node.Faultf(textRule, maxUnits)
		return "", false
	}
	return value, ok
}

// isText counts in UTF-16 units, because the format comes from JavaScript.
func isText(value string, maxUnits int) bool {
	invisible := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }
	return value != "" && value == strings.TrimSpace(value) && !strings.ContainsFunc(value, invisible) &&
		len(utf16.Encode([]rune(value))) <= maxUnits
}
