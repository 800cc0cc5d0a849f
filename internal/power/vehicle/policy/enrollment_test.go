package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle/policy"
)

func TestEachFieldOfAnEnrollmentIsRequiredAndBounded(t *testing.T) {
	text := func(units int) string {
		return `"` + strings.Repeat("😀", units/2) + strings.Repeat("x", units%2) + `"`
	}
	list := func(count int, format string) string {
		var items []string
		for i := range count {
			items = append(items, fmt.Sprintf(format, i))
		}
		return strings.Join(items, ",")
	}
	labels := func(count int) string { return "[" + list(count, `"%d"`) + "]" }
	cars := func(count int) string { return "{" + list(count, `"%d":"Red"`) + "}" }
	key := func(units int) string { return "{" + text(units) + `:"Red"}` }
	type values = []string
	for name, c := range map[string]struct{ good, bad values }{
		"schema_version":      {values{"2"}, values{"3", "0", "true", "null", `"2"`}},
		"enrollment_id":       {nil, values{`"0123456789ABCDEF0123456789ABCDEF"`, "null"}},
		"home_timezone":       {values{`"UTC"`}, values{`""`, `" UTC"`, `"Local"`, "null"}},
		"owner_chat":          {nil, values{`"r"`, "null"}},
		"default_vehicle":     {values{"null", text(100)}, values{text(101), `""`, `" Red"`, `"R\u2028d"`, `"R\nd"`}},
		"daily_limit_percent": {values{"null", "50", "100"}, values{"49", "101", "80.5", "true"}},
		"home_saved_locations": {
			values{labels(16), "[" + text(200) + "]"}, values{labels(17), "[" + text(201) + "]", `["a","a"]`, "null"},
		},
		"event_vehicles":          {values{cars(1000), key(512)}, values{cars(1001), key(513), `{"e":null}`, "null"}},
		"person_vehicles":         {values{cars(100), key(254)}, values{cars(101), key(255), `{"":"Red"}`, "null"}},
		"evening_hour":            {values{"0", "23"}, values{"-1", "24", "1.5", "null"}},
		"cold_buffer_fraction":    {values{"0", "2"}, values{"-0.1", "2.1", "true", "null"}},
		"highway_buffer_fraction": {values{"0", "2"}, values{"-0.1", "2.1", "1e999", "null"}},
		"reserve_percent":         {values{"0", "50"}, values{"-1", "50.1", "null"}},
		"charge_rate_kw":          {values{"null", "0.1", "1000"}, values{"0", "1000.1", `"7"`}},
	} {
		// An empty value leaves the field out.
		parse := func(value string) error {
			fields := map[string]jsontext.Value{"home_timezone": jsontext.Value(`"Europe/Berlin"`)}
			expect.OK(t, json.Unmarshal([]byte(edit(enrollment, `version": 1`, `version": 2`)), &fields))
			if fields[name] = jsontext.Value(value); value == "" {
				delete(fields, name)
			}
			encoded, err := json.Marshal(fields)
			expect.OK(t, err)
			_, err = policy.Parse([]byte(version3(string(encoded))))
			return err
		}
		for _, value := range c.good {
			expect.OK(t, parse(value))
		}
		for _, value := range append(c.bad, "") {
			expect.Says(t, parse(value), name)
		}
	}
}
