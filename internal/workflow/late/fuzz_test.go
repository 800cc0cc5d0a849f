package late

import (
	"html"
	"net/mail"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/power/vehicle"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/workflow"
)

// A topic is one short visible line that a subject can hold, and never has the event's location in it.
func FuzzTitle(f *testing.F) {
	f.Add("Budget review", "9 Mill Rd, Elgin")
	f.Add("=\u200b?utf-8?q?a?=\r\nBcc: a@b.c\u202e", "東京都")
	f.Add("==??"+strings.Repeat("é", 200), "Café (upstairs)")
	f.Fuzz(func(t *testing.T, title, location string) {
		topic := topicOf(google.Event{Title: title, Location: location}, "")
		isPlain := utf8.ValidString(topic) && printable.Line(topic) == topic && !strings.Contains(topic, "=?")
		if !isPlain || utf8.RuneCountInString(topic) > maxTitleRunes+len(`""`) {
			t.Fatalf("the topic is %q", topic)
		}
		named := google.Event{Title: title + " at " + location, Location: location}
		isLegible := strings.ContainsFunc(location, unicode.IsLetter) && printable.Line(location) == location
		if isLegible && len(named.Title) < maxTitleRunes/2 {
			expect.Equal(t, topicOf(named, ""), plainTopic)
		}
	})
}

// A recipient is one bare mailbox that stands whole in the event's text.
func FuzzRecipient(f *testing.F) {
	f.Add(`Ask <a href="mailto:Guest@example.org">Guest</a>.`, "guest@example.org")
	f.Add("guest&#64;example.org!", "guest@example.org")
	f.Add("coguest@example.org.uk", "guest@example.org")
	f.Add("a@b.c,d@e.f", "a@b.c,d@e.f")
	f.Fuzz(func(t *testing.T, description, recipient string) {
		if checkRecipient(google.Event{Description: description}, recipient) != nil {
			return
		}
		list, err := mail.ParseAddressList(recipient)
		expect.OK(t, err)
		expect.Equal(t, list, []*mail.Address{{Address: recipient}})
		whole := regexp.MustCompile(`(?i)(^|[^\w.+'@-])` + regexp.QuoteMeta(recipient) + `\.*($|[^\w.@-])`)
		expect.Equal(t, whole.MatchString(html.UnescapeString(description)), true)
	})
}

// A route counts only if it is fresh, and then ends soon after its report.
func FuzzNavigation(f *testing.F) {
	f.Add([]byte(`{"drive_state":{"timestamp":1900000000000,"shift_state":"D","active_route_minutes_to_arrival":1.5e1,
"active_route_destination":"a","active_route_latitude":47.6,"active_route_longitude":-122.3}}`))
	now := time.Unix(1_900_000_000, 0)
	f.Fuzz(func(t *testing.T, state []byte) {
		n, isActive := navigationOf(workflow.Car{Car: vehicle.Car{State: state}}, now)
		ahead := n.arrival.Sub(n.reportedAt)
		if isActive && (now.Sub(n.reportedAt).Abs() > 5*time.Minute || ahead < 0 || ahead > maxMinutes*time.Minute ||
			n.end.Known && !n.end.Value.IsValid()) {
			t.Fatalf("accepted %+v", n)
		}
	})
}
