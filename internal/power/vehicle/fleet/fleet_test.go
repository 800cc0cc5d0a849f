package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/fleet"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
	"github.com/host-authority/host-authority/internal/wire/operation"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var everyActive = &policy.Policy{NonArchived: true}

func vin(n int) string { return fmt.Sprintf("5YJ3E1EA7KF%06d", n) }

// row takes its last three members as JSON.
func row(n int, active, access, name string) string {
	return fmt.Sprintf(`{"vin":%q,"is_active":%s,"last_state":{"access_type":%s,"display_name":%s}}`, vin(n), active, access, name)
}

func owned(n int, name string) string { return row(n, "true", `"OWNER"`, name) }

func answer(rows ...string) []byte { return []byte(`{"results":[` + strings.Join(rows, ",") + "]}") }

func admit(t *testing.T, p *policy.Policy, rows ...string) *fleet.Fleet {
	t.Helper()
	list, err := fleet.Parse(answer(rows...))
	expect.OK(t, err)
	return list.Admit(p)
}

var odd = []string{
	row(10, "false", `"OWNER"`, "null"), row(11, "null", `"OWNER"`, "null"), row(12, `"true"`, `"OWNER"`, "null"),
	row(13, "true", "null", "null"), row(14, "true", `"owner"`, "null"), row(15, "true", `"GUEST"`, "null"),
	owned(16, "null"), owned(16, "null"), owned(17, "null"), owned(17, "7"), owned(18, "\"\xff\""), owned(19, `"a","display_name":"b"`),
	strings.Replace(owned(20, "null"), "{", `{"access_type":"DRIVER",`, 1), strings.Replace(owned(21, "null"), "KF", "KO", 1),
	`{"vin":"` + vin(22) + `","is_active":true,"access_type":"OWNER"}`, "null", "7", "[]",
}

func TestNonArchivedAdmitsOnlyWhatIsPlainlyActiveAndOurs(t *testing.T) {
	got := admit(t, everyActive, append(odd, owned(1, `" Red \t One\u001c"`), row(2, "true", `"DRIVER"`, "null"))...)
	expect.Equal(t, got.Vehicles, []policy.Vehicle{{VIN: vin(1), Alias: "Red One"}, {VIN: vin(2), Alias: "Vehicle " + vin(2), Shared: true}})
	_, err := got.Find(vin(10))
	expect.Refused(t, err, refusal.Denied)
}

func TestEqualNamesGetTheirVINAndAnImitationCostsBoth(t *testing.T) {
	got := admit(t, everyActive, owned(1, `"Straße"`), owned(2, `"STRASSE"`), owned(3, `"straße"`), owned(4, `"straße (`+vin(3)+`)"`))
	expect.Equal(t, got.Vehicles, []policy.Vehicle{{VIN: vin(1), Alias: "Straße (" + vin(1) + ")"}, {VIN: vin(2), Alias: "STRASSE (" + vin(2) + ")"}})
}

func TestExplicitAdmitsListedVehiclesThatAreOwnedOrMarkedShared(t *testing.T) {
	p := &policy.Policy{}
	for n := 1; n <= 6; n++ {
		p.Vehicles = append(p.Vehicles, policy.Vehicle{VIN: vin(n), Alias: fmt.Sprint(n), Shared: n == 2 || n >= 5})
	}
	got := admit(t, p, owned(1, `"Other"`), row(2, "true", `"DRIVER"`, "null"), row(3, "true", `"DRIVER"`, "null"),
		row(4, "false", `"OWNER"`, "null"), owned(5, "null"), owned(5, "null"), owned(7, "null"))
	expect.Equal(t, got.Vehicles, p.Vehicles[:2])
}

func TestOnlyAdmittedRowsAreShown(t *testing.T) {
	got := admit(t, everyActive, owned(1, `"Red","tokens":["T"],"id":1`), odd[0])
	for role, id := range map[operation.Role]string{operation.Owner: `,"id":1`, operation.Read: ""} {
		data, err := got.Project(role)
		expect.OK(t, err)
		expect.Equal(t, string(data), string(answer(strings.TrimSuffix(owned(1, `"Red"`+id), "}")+`,"access_type":"OWNER"}`)))
	}
}

func TestAMalformedListIsRefused(t *testing.T) {
	for _, bad := range []string{"", "{}", `{"results":null}`, `{"results":{}}`, "[]", `{"results":[1,]}`, `{"results":[1 2]}`, `{"results":[]`,
		`{"results":[],"results":[]}`, `{"a":{"results":[]}}`, `{"results":[]}{}`} {
		_, err := fleet.Parse([]byte(bad))
		expect.Refused(t, err, refusal.Provider)
	}
}

func FuzzList(f *testing.F) {
	f.Add(answer(append(odd, owned(1, `"A"`), owned(2, `"a"`))...))
	f.Add([]byte(` {"a":[1], "results" : [ ` + owned(1, `"A"`) + " ,\n" + owned(3, `"D"`) + ` ] , "b":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		list, err := fleet.Parse(data)
		if err != nil {
			return
		}
		expect.Equal(t, jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)), true)
		for _, role := range []operation.Role{operation.Read, operation.Owner} {
			if shown, err := list.Admit(everyActive).Project(role); err != nil || !jsontext.Value(shown).IsValid() {
				t.Fatalf("%s: %v", shown, err)
			}
		}
	})
}

func TestRowsAreCounted(t *testing.T) {
	odd := strings.Repeat("0,", 9_999)
	expect.Equal(t, len(admit(t, everyActive, odd+owned(1, `"Red"`)).Vehicles), 1)
	_, err := fleet.Parse(answer(odd+"0", owned(1, `"Red"`)))
	expect.Refused(t, err, refusal.Provider)
}

func TestARowIsBounded(t *testing.T) {
	padded := func(size int) string {
		short := owned(1, `"Red"`)
		return "{" + strings.Repeat(" ", size-len(short)) + short[1:]
	}
	expect.Equal(t, len(admit(t, everyActive, padded(1<<20)).Vehicles), 1)
	_, err := fleet.Parse(answer(padded(1<<20 + 1)))
	expect.Refused(t, err, refusal.Provider)
}
