package drive

import (
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Each drive is a whole block or an event that the owner attends, once and in order.
func FuzzDriveBlocks(f *testing.F) {
	const times = `"start":{"dateTime":"2030-01-31T09:00:00Z"},"end":{"dateTime":"2030-01-31T10:00:00Z"}`
	const block = times + `,"extendedProperties":{"private":{"dengine_schema_version":"1",
"dengine_kind":"meeting_outbound","dengine_leg":"[\"m\",\"2030-01-31\"]","dengine_o":"PRIVATE","dengine_d":"b"}}}`
	const meeting = `{"id":"m","location":"9 PRIVATE Rd, Elgin","organizer":{"self":true},` + times + "}"
	f.Add([]byte("[" + meeting + "]"))
	f.Add([]byte(`[{"id":"a",` + block + `,{"id":"b",` + block + "," + meeting + "]"))
	f.Add([]byte(`[{"id":"a",` + block + `,{"id":"b",` + strings.Replace(block, `"b"`, `"c"`, 1) + "]"))
	day := Day(time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC), 0)
	f.Fuzz(func(t *testing.T, list []byte) {
		var events []google.Event
		if json.Unmarshal(list, &events) != nil {
			return
		}
		schedule, err := scheduleOf(events, day, "home")
		if err != nil {
			expect.Refused(t, err, refusal.NoEvidence)
			expect.Equal(t, strings.Contains(err.Error(), "PRIVATE"), false)
		}
		seen := map[string]bool{}
		for i, d := range schedule.Drives {
			isAsked := d.Event.Private["dengine_schema_version"] == "1"
			if d.Kind == RoundTrip {
				said := d.Event.OwnResponse()
				isAsked = d.From == "home" && said != "declined" && (said == "accepted" || d.Event.Organizer.Self)
			}
			isInOrder := !d.End.Before(d.Start) && (i == 0 || !d.Start.Before(schedule.Drives[i-1].Start))
			isNear := d.Start.Before(day.To.Add(eventMargin)) && !d.End.Before(day.From.Add(-eventMargin))
			if !isAsked || !isInOrder || !isNear || seen[d.Key()] {
				t.Fatalf("accepted %+v", d)
			}
			seen[d.Key()] = true
		}
	})
}

// What goes to Routes is one line of the location's own words, and no link, mailbox or dial-in changes it.
func FuzzStreetLocation(f *testing.F) {
	for _, seed := range []string{
		"9 Mill Rd, Elgin", "Room 4.12; 9 Mill Rd\nElgin | https://a.test/j", "東京都千代田区1-1", "a@b.c - Zoom",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, location string) {
		place := streetLocation(google.Event{Location: location})
		for word := range strings.FieldsSeq(strings.ReplaceAll(place, ",", " ")) {
			expect.Says(t, location, word)
		}
		expect.Equal(t, strings.Contains(place, "://") || strings.ContainsAny(place, "\r\n"), false)
		if len(location) < maxLocationBytes/2 {
			withCall := location + ";https://zoom.test/j/1?pwd=a;guest@example.org;+1 555 0100;PIN 1234#"
			expect.Equal(t, streetLocation(google.Event{Location: withCall}), place)
		}
	})
}
