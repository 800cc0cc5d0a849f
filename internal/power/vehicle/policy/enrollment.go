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

// The bounds of an Enrollment's figures.
const (
	MinDailyLimitPercent = 50
	MaxBuffer            = 2
	MaxReservePercent    = 50
	MaxChargeRateKW      = 1000
)

// Enrollment is version 3's charge_automation: the owner's consent to calendar
// charging, and the figures with which the workflows plan. It admits no vehicle.
type Enrollment struct {
	// Version 1 has no HomeZone, and nothing is planned with it.
	Version   int
	ID        string
	HomeZone  string
	OwnerChat string
	// HomeLabels are the names of Tessie's saved locations that mean home.
	HomeLabels  []string
	EveningHour int

	// Each vehicle is an alias or a VIN. DefaultVehicle is empty for null.
	DefaultVehicle string
	EventVehicles  map[string]string // by calendar event id
	PersonVehicles map[string]string // by driver

	ColdBuffer, HighwayBuffer, ReservePercent float64
	// DailyLimitPercent and ChargeRateKW are zero for null.
	DailyLimitPercent int
	ChargeRateKW      float64
}

func (p *Policy) parseEnrollment(node jsondoc.Node) *Enrollment {
	members, ok := node.Members()
	if !ok {
		return nil
	}
	keys := []string{
		"schema_version", "enrollment_id", "owner_chat", "default_vehicle", "daily_limit_percent",
		"home_saved_locations", "event_vehicles", "person_vehicles", "evening_hour", "cold_buffer_fraction",
		"highway_buffer_fraction", "reserve_percent", "charge_rate_kw",
	}
	e := &Enrollment{}
	if e.Version, _ = members["schema_version"].Int(1, 2); e.Version == 2 {
		keys = append(keys, "home_timezone")
		if e.HomeZone, ok = members["home_timezone"].String(); ok {
			if _, err := time.LoadLocation(e.HomeZone); err != nil || e.HomeZone == "" || e.HomeZone == "Local" {
				members["home_timezone"].Faultf("must be an IANA time zone")
			}
		}
	}
	node.Object(keys)

	if e.ID, ok = members["enrollment_id"].String(); ok && !operation.IsHex(e.ID, 32) {
		members["enrollment_id"].Faultf("must be 32 lowercase hex digits")
	}
	if e.OwnerChat, ok = text(members["owner_chat"], 200); ok && p.Roles[e.OwnerChat] != operation.Owner {
		members["owner_chat"].Faultf("must be one of owner_chats")
	}
	e.DefaultVehicle, _ = text(unlessNull(members["default_vehicle"]), 100)
	e.DailyLimitPercent, _ = unlessNull(members["daily_limit_percent"]).Int(MinDailyLimitPercent, 100)
	e.HomeLabels = parseLabels(members["home_saved_locations"])
	e.EventVehicles = parseSelectors(members["event_vehicles"], 1000, 512)
	e.PersonVehicles = parseSelectors(members["person_vehicles"], 100, 254)
	e.EveningHour, _ = members["evening_hour"].Int(0, 23)
	e.ColdBuffer, _ = members["cold_buffer_fraction"].Float(0, MaxBuffer)
	e.HighwayBuffer, _ = members["highway_buffer_fraction"].Float(0, MaxBuffer)
	e.ReservePercent, _ = members["reserve_percent"].Float(0, MaxReservePercent)
	if e.ChargeRateKW, ok = unlessNull(members["charge_rate_kw"]).Float(0, MaxChargeRateKW); ok && e.ChargeRateKW == 0 {
		members["charge_rate_kw"].Faultf("must be null or greater than 0")
	}
	return e
}

// unlessNull turns null into an absent node, for which no accessor reports a fault.
func unlessNull(node jsondoc.Node) jsondoc.Node {
	if node.IsNull() {
		return jsondoc.Node{}
	}
	return node
}

func parseLabels(list jsondoc.Node) (labels []string) {
	nodes, ok := list.Array()
	if ok && (len(nodes) < 1 || len(nodes) > 16) {
		list.Faultf("must hold 1 to 16 labels")
	}
	seen := distinct{}
	for _, node := range nodes {
		if label, ok := text(node, 200); ok {
			seen.add(node, label, "an earlier label")
			labels = append(labels, label)
		}
	}
	return labels
}

func parseSelectors(node jsondoc.Node, maxEntries, maxKeyUnits int) map[string]string {
	members, _ := node.Members()
	if len(members) > maxEntries {
		node.Faultf("must hold at most %d entries", maxEntries)
	}
	selectors := map[string]string{}
	for key, selector := range members {
		if !IsText(key, maxKeyUnits) {
			selector.Faultf("its key "+textRule, maxKeyUnits)
		}
		selectors[key], _ = text(selector, 100)
	}
	return selectors
}

const textRule = "must be 1 to %d characters, with no control character and no space around them"

func text(node jsondoc.Node, maxUnits int) (string, bool) {
	value, ok := node.String()
	if ok && !IsText(value, maxUnits) {
		node.Faultf(textRule, maxUnits)
		return "", false
	}
	return value, ok
}

// IsText reports whether value is trimmed, visible text of 1 to maxUnits UTF-16
// units, which is how the JavaScript that the format comes from counts.
func IsText(value string, maxUnits int) bool {
	invisible := func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }
	return value != "" && value == strings.TrimSpace(value) && !strings.ContainsFunc(value, invisible) &&
		len(utf16.Encode([]rune(value))) <= maxUnits
}
