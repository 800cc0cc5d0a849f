package policy_test

import (
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	red      = `{"vin": "5YJ3E1EA7KF000001", "alias": "Red", "shared": false}`
	version2 = `{"schema_version": 2, "vehicle_selection": "explicit",
"owner_chats": ["o"], "control_chats": ["c", "o"], "read_chats": ["r", "c"],
"vehicles": [` + red + `],
"default_vehicle": "Red", "low_battery_percent": 20}`
	enrollment = `{"schema_version": 1, "enrollment_id": "0123456789abcdef0123456789abcdef", "owner_chat": "o", "default_vehicle": null,
"daily_limit_percent": 80, "home_saved_locations": ["Home"], "event_vehicles": {"e": "Red"}, "person_vehicles": {}, "evening_hour": 21,
"cold_buffer_fraction": 0.2, "highway_buffer_fraction": 0, "reserve_percent": 10, "charge_rate_kw": null}`
)

func edit(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }

func version3(automation string) string {
	return edit(version2, `"schema_version": 2`, `"schema_version": 3, "charge_automation": `+automation)
}

var valid = []string{
	version2, version3("null"), version3(enrollment),
	version3(edit(enrollment, `version": 1`, `version": 2, "home_timezone": "Europe/Berlin"`)),
	edit(version2, "explicit", "non_archived", red, "", `"Red"`, "null", "20", "null"),
}

// invalid maps what the owner is told to a file that earns it.
var invalid = map[string]string{
	`line 2, column 15: owner_chat: unknown key "owner_chat"`: edit(version2, "owner_chats", "owner_chat"),
	`key "low_battery_percent" is missing`:                    edit(version2, `, "low_battery_percent": 20`, ""),
	`unknown key "Read_chats"`:                                edit(version2, "read_chats", "Read_chats"),
	`unknown key "charge_automation"`:                         edit(version3("null"), `version": 3`, `version": 2`),
	`key "charge_automation" is missing`:                      edit(version2, `version": 2`, `version": 3`),
	"schema_version: must be a whole number":                  edit(version2, `version": 2`, `version": "2"`),
	"read_chats: must be an array":                            edit(version2, `["r", "c"]`, "null"),
	"read_chats[0]: must be a chat's JID":                     edit(version2, `"r"`, `""`),
	"read_chats[0]: must be a string":                         edit(version2, `"r"`, "-100"),
	"vehicle_selection: must be":                              edit(version2, "explicit", "all"),
	"vehicles: must be empty":                                 edit(version2, "explicit", "non_archived"),
	"vehicles[0].vin: must be 17":                             edit(version2, "KF0", "KFO"),
	"vehicles[0].alias: must be a name":                       edit(version2, "Red", "Red  One"),
	"vehicles[0].shared: must be true or false":               edit(version2, "false", "null"),
	"low_battery_percent: must be a whole number from 1":      edit(version2, "20", "101"),
	"must be an object":                                       "[]",
	"evening_hour: must be":                                   version3(edit(enrollment, "21", "24")),
	"charge_rate_kw: must be":                                 version3(edit(enrollment, `kw": null`, `kw": 0`)),
	"enrollment_id: must be":                                  version3(edit(enrollment, "abcdef\"", "\"")),
	"must hold 1 to 16 labels":                                version3(edit(enrollment, `"Home"`, "")),
	`key "home_timezone" is missing`:                          version3(edit(enrollment, `version": 1`, `version": 2`)),
}

// beyondSchema is invalid in ways that a JSON Schema cannot state.
var beyondSchema = map[string]string{
	"vehicles[1].vin: is the same as in vehicles[0]":   edit(version2, red, red+","+edit(red, "Red", "Blue")),
	"vehicles[2].alias: is the same as in vehicles[1]": edit(version2, red, red+","+edit(red, "001", "002", "Red", "Straße")+","+edit(red, "001", "003", "Red", "STRASSE")),
	"default_vehicle: must be null, or exactly":        edit(version2, `vehicle": "Red"`, `vehicle": "red"`),
	"owner_chat: must be one of owner_chats":           version3(edit(enrollment, `"o"`, `"c"`)),
	"event_vehicles.e: must be 1 to 100":               version3(edit(enrollment, "Red", `R\u200bed`)),
	"home_timezone: must be an IANA":                   version3(edit(enrollment, `version": 1`, `version": 2, "home_timezone": "Mars"`)),
}

func TestAChatListedTwiceHasTheGreaterRole(t *testing.T) {
	p, err := policy.Parse([]byte(version2))
	expect.OK(t, err)
	expect.Equal(t, p, &policy.Policy{
		Version: 2, Roles: map[string]operation.Role{"o": operation.Owner, "c": operation.Control, "r": operation.Read},
		Vehicles: []policy.Vehicle{{VIN: "5YJ3E1EA7KF000001", Alias: "Red"}}, DefaultVehicle: new("Red"), LowBatteryPercent: new(20),
	})
}

func TestParserAndSchemaAgree(t *testing.T) {
	saved, err := os.ReadFile("../../../../docs/schemas/policy.schema.json")
	var schema jsonschema.Schema
	expect.OK(t, err, jsonv1.Unmarshal(saved, &schema))
	resolved, err := schema.Resolve(nil)
	expect.OK(t, err)
	validate := func(text string) error {
		var value any
		expect.OK(t, json.Unmarshal([]byte(text), &value))
		return resolved.Validate(value)
	}
	starter, err := os.ReadFile("../../../../examples/policy.json")
	expect.OK(t, err)

	for _, text := range append(valid, string(starter)) {
		_, err := policy.Parse([]byte(text))
		expect.OK(t, err, validate(text))
	}
	for schemaPasses, cases := range map[bool]map[string]string{false: invalid, true: beyondSchema} {
		for want, text := range cases {
			_, err := policy.Parse([]byte(text))
			expect.Refused(t, err, refusal.Policy)
			expect.Says(t, err, want)
			if err := validate(text); (err == nil) != schemaPasses {
				t.Errorf("%s: the schema says %v", want, err)
			}
		}
	}
}

func TestAnUnsupportedVersionIsToldApart(t *testing.T) {
	for _, text := range []string{`{"schema_version": 1, "credential_id": "x"}`, edit(version2, `version": 2`, `version": 4`)} {
		_, err := policy.Parse([]byte(text))
		expect.Refused(t, err, refusal.PolicyVersion)
	}
}

func FuzzPolicy(f *testing.F) {
	for _, text := range valid {
		f.Add([]byte(text))
	}
	for _, text := range invalid {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, saved []byte) {
		p, err := policy.Parse(saved)
		if code := refusal.CodeOf(err); code == refusal.Policy || code == refusal.PolicyVersion {
			return
		}
		expect.OK(t, err)
		seen := map[string]bool{}
		for _, v := range p.Vehicles {
			if !operation.IsVIN(v.VIN) || v.Alias == "" || seen[v.VIN] || seen[":"+policy.AliasKey(v.Alias)] || p.NonArchived {
				t.Fatalf("accepted %+v", p)
			}
			seen[v.VIN], seen[":"+policy.AliasKey(v.Alias)] = true, true
		}
	})
}

func TestInstallKeepsThePreviousFileAndRefusesABadOne(t *testing.T) {
	store, err := heldfs.Open(t.TempDir())
	expect.OK(t, err)
	defer store.Close()
	kept, err := policy.Install(store, store, []byte("\ufeff"+version2))
	expect.OK(t, err)
	expect.Equal(t, kept, "")
	_, err = policy.Install(store, store, []byte("{}"))
	expect.Refused(t, err, refusal.Policy)

	kept, err = policy.Install(store, store, []byte(version3("null")))
	expect.OK(t, err)
	previous, err := os.ReadFile(kept)
	expect.OK(t, err)
	expect.Equal(t, string(previous), version2)
	p, err := policy.NewStore(store, func(string) error { return nil }).Current()
	expect.OK(t, err)
	expect.Equal(t, p.Version, 3)
}
