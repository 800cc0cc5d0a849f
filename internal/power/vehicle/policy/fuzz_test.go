package policy

import (
	"maps"
	"testing"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// An enrollment is written as it was read, and neither that nor a change of role touches the rest.
func FuzzEnrollment(f *testing.F) {
	f.Add([]byte(`{"schema_version":3,"vehicle_selection":"non_archived","vehicles":[],"default_vehicle":null,
"low_battery_percent":null,"owner_chats":["o"],"control_chats":["c"],"read_chats":["c"],"charge_automation":
{"schema_version":2,"enrollment_id":"0123456789abcdef0123456789abcdef","home_timezone":"Asia/Tokyo","owner_chat":"o",
"default_vehicle":"Red","daily_limit_percent":80,"evening_hour":20,"home_saved_locations":["Home"],
"event_vehicles":{"e":"Red"},"person_vehicles":{},"cold_buffer_fraction":0.25,"highway_buffer_fraction":2e-1,
"reserve_percent":10,"charge_rate_kw":11}}`), "c")
	f.Fuzz(func(t *testing.T, saved []byte, jid string) {
		text, _ := jsondoc.Text(saved)
		parsed, err := Parse(saved)
		d := &Draft{Policy: parsed, text: text}
		if err != nil || d.Enrollment == nil || d.Enrollment.Version != 2 {
			return
		}
		enrolled, roles := *d.Enrollment, maps.Clone(d.Roles)
		expect.OK(t, d.Enroll(enrolled))
		expect.Equal(t, *d.Enrollment, enrolled)
		if d.SetRole(jid, operation.Read) == nil {
			roles[jid] = operation.Read
			expect.Equal(t, d.Enrollment == nil, jid == enrolled.OwnerChat)
		}
		expect.Equal(t, d.Roles, roles)
	})
}
