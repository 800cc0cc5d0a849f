package google

import (
	"bytes"
	"maps"
	"math"
	"mime"
	"net/http"
	"net/mail"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/coretest"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A page loses no event, and each has an id that is safe in a path, and times in order.
func FuzzCalendarPage(f *testing.F) {
	f.Add([]byte(`{"kind":"calendar#events","nextPageToken":"a","items":[{"id":"a","status":"cancelled"},
{"id":"b","start":{"date":"2030-01-31"},"end":{"date":"2030-02-01"},"summary":"\ud83d"},
{"id":"c_1","start":{"dateTime":"2030-01-31T09:00:00+01:00"},"end":{"dateTime":"2030-01-31T09:00:00Z"},
"attendees":[{"email":"a@b.c","self":true}],"extendedProperties":{"private":{"dengine_leg":"a"}}}]}`))
	f.Add([]byte(`{"kind":"calendar#events","items":[null]}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		p, err := parsePage(upstream.Response{Status: http.StatusOK, Body: body})
		if err != nil {
			expect.Says(t, err, "is not a list of well-formed events")
			return
		}
		var plain struct {
			Items []jsontext.Value `json:"items"`
		}
		expect.OK(t, json.Unmarshal(body, &plain, lenientText))
		expect.Equal(t, len(p.Items), len(plain.Items))
		for _, e := range p.Items {
			isSafe := e.ID != "" && url.PathEscape(e.ID) == e.ID && !strings.Contains(e.ID, ".")
			if !isSafe || e.IsTimed() && (e.Cancelled || e.End.Before(e.Start)) || !e.IsTimed() && !e.End.IsZero() {
				t.Fatalf("accepted %+v", e)
			}
		}
	})
}

// A route has a length, a duration and two ends on Earth, and any place can be asked for.
func FuzzRoutesAnswer(f *testing.F) {
	const end = `{"latLng":{"latitude":47.6,"longitude":-122.3}}`
	f.Add([]byte(`{"routes":[{"distanceMeters":900,"duration":"61.5s","legs":[{"startLocation":`+end+
		`,"endLocation":`+end+`}]}]}`), "47.6, -122.3")
	f.Add([]byte(`{}`), "NaN,Inf")
	f.Fuzz(func(t *testing.T, body []byte, place string) {
		if at := waypointAt(place); at.Address != place && !isOnEarth(at.Location.LatLng) {
			t.Fatalf("%q became %+v", place, at)
		}
		r, err := parseRoute(body)
		if err != nil {
			expect.Refused(t, err, refusal.Provider)
		} else if r.Km < 0 || r.Duration < 0 || r.Km == 0 && r.Duration > time.Minute ||
			!isOnEarth(r.Start) || !isOnEarth(r.End) {
			t.Fatalf("accepted %+v", r)
		}
	})
}

func isOnEarth(p geo.Position) bool {
	return math.Abs(p.Latitude) <= 90 && math.Abs(p.Longitude) <= 180
}

// No text adds a header or a recipient, and a reader gets the subject that was meant.
func FuzzEmailHeaders(f *testing.F) {
	f.Add("guest@example.org", `Running late for "Büro"`, "Sorry.\r\n.\r\nBcc: a@b.c")
	f.Add("guest@example.org\r\nBcc: a@b.c", "a", "b")
	f.Add("o'hara+a@b.c", "a\r\nBcc: a@b.c", "=")
	f.Add("a@b.c", "=?utf-8?q?a=0D=0A?=", "")
	f.Add("a@b.c", strings.Repeat("会議", 80), "é")
	f.Fuzz(func(t *testing.T, to, subject, body string) {
		raw, err := Email{From: "owner@example.org", To: to, Subject: subject, Body: body}.encode()
		if err != nil {
			return
		}
		message, err := mail.ReadMessage(bytes.NewReader(raw))
		expect.OK(t, err)
		expect.Equal(t, slices.Sorted(maps.Keys(message.Header)), []string{
			"Auto-Submitted", "Content-Transfer-Encoding", "Content-Type", "From", "Mime-Version", "Subject", "To",
		})
		for _, values := range message.Header {
			expect.Equal(t, len(values), 1)
		}
		recipients, err := message.Header.AddressList("To")
		expect.OK(t, err)
		expect.Equal(t, recipients, []*mail.Address{{Address: to}})
		read, err := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
		expect.OK(t, err)
		expect.Equal(t, strings.Trim(read, " "), strings.Trim(subject, " "))
	})
}

// A message passes for the sent email only if it went to that one recipient.
func FuzzSentCopy(f *testing.F) {
	email := Email{From: "owner@example.org", To: "guest@example.org", Subject: "Late", Body: "Sorry."}
	raw, err := email.encode()
	expect.OK(f, err)
	for _, header := range []string{"", "cc: a@b.c\r\n", "To: a@b.c\r\n", "Bcc : a@b.c\r\n"} {
		f.Add(header + string(raw))
	}
	f.Add("From: O <owner@example.org>\nTo: Guest@example.org\nSubject: =?utf-8?q?Late?=\n" +
		"Content-Transfer-Encoding: base64\n\nU29ycnku")
	recipientLine := regexp.MustCompile(`(?im)^(to|cc|bcc):`)
	blankLine := regexp.MustCompile(`\n\r?\n`)
	f.Fuzz(func(t *testing.T, raw string) {
		if email.isIn([]byte(raw)) {
			header := blankLine.Split(raw, 2)[0]
			expect.Equal(t, len(recipientLine.FindAllString(header, -1)), 1)
		}
	})
}

// Whatever Google answers at one step, an email goes at most once, nothing but a
// mailbox and an id is believed, and no error quotes the answer.
func FuzzGmailAnswers(f *testing.F) {
	steps := []string{"/token", "/profile", "/send", "/messages/"}
	for i, answer := range []string{
		`{"access_token":"PRIVATE\r\nA: b","expires_in":"1"}`, `{"emailAddress":"PRIVATE <a@b.c>"}`,
		`{"id":"../PRIVATE"}`, `{"id":"19a0000000000000","labelIds":["SENT"],"raw":"PRIVATE"}`,
	} {
		f.Add(uint8(i), uint16(0), answer)
		f.Add(uint8(i), uint16(201), `{"error":"PRIVATE","error_description":"PRIVATE"}`)
	}
	f.Add(uint8(1), uint16(0), `{"emailAddress":"a@b.c"}`)
	config := coretest.Settings(f)
	config.Route = settings.RouteDirect
	sim := coretest.Simulator(f, config)
	google := sim.ServeGoogle()
	mailbox := sim.ServeGmail(google)
	c, _ := coretest.Open(f, config)
	expect.OK(f, c.Secrets.Set(secret.Gmail, settings.Secret(google.AuthorizedUser())))
	f.Fuzz(func(t *testing.T, step uint8, status uint16, answer string) {
		intercept := func(request simulator.Request) *simulator.Fault {
			if !strings.Contains(request.Path, steps[int(step)%len(steps)]) {
				return nil
			}
			return &simulator.Fault{Status: 200 + int(status)%400, Body: answer}
		}
		google.Tokens.Intercept(intercept)
		mailbox.Intercept(intercept)
		gmail, posts := NewGmail(config, c.Secrets), mailbox.Posts()
		defer gmail.Close()
		err := sendAndConfirm(t, gmail)
		if mailbox.Posts() > posts+1 || err != nil && strings.Contains(err.Error(), "PRIVATE") {
			t.Fatalf("%d posts, and the error %v", mailbox.Posts()-posts, err)
		}
	})
}

func sendAndConfirm(t *testing.T, gmail *Gmail) error {
	account, err := gmail.Account(t.Context())
	if err != nil {
		return err
	}
	parsed, err := mail.ParseAddress(account.Address)
	expect.OK(t, err)
	expect.Equal(t, parsed, &mail.Address{Address: account.Address})
	email := Email{From: account.Address, To: "guest@example.org", Subject: "Late", Body: "Sorry."}
	id, err := account.Send(t.Context(), email, func() error { return nil })
	if err != nil {
		return err
	}
	expect.Equal(t, []any{id != "", strings.Trim(id, "0123456789abcdef")}, []any{true, ""})
	return account.Confirm(t.Context(), id, email)
}
