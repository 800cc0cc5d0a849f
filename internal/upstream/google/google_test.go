package google_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/base/geo"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

var noon = time.Date(2027, 3, 2, 12, 0, 0, 0, time.UTC)

func answer(status int, body string) simulator.Interceptor {
	return simulator.Always(&simulator.Fault{Status: status, Body: body})
}

func TestBothRoutesReachTheCalendarAndRoutes(t *testing.T) {
	for _, route := range []settings.Route{settings.RouteOneCLI, settings.RouteDirect} {
		t.Run(route.String(), func(t *testing.T) {
			r := newRig(t, route)
			r.Put(simulator.Event{
				ID:          "m_20270302T130000Z",
				SeriesID:    "m",
				Title:       "Review",
				Location:    "Mill",
				Description: "Notes",
				Start:       noon.Add(time.Hour),
				End:         noon.Add(2 * time.Hour),
				Organizer:   "host@example.org",
				Guests: []simulator.Guest{
					{Email: simulator.OwnerEmail, Response: "accepted"},
					{Name: "Oak", IsRoom: true},
				},
				Private: map[string]string{"a": "b"},
			})
			want := google.Event{
				ID:          "m_20270302T130000Z",
				SeriesID:    "m",
				ETag:        `"1"`,
				Title:       "Review",
				Location:    "Mill",
				Description: "Notes",
				Start: noon.Add(
					time.Hour,
				),
				End:       noon.Add(2 * time.Hour),
				Organizer: google.Person{Email: "host@example.org"},
				Attendees: []google.Person{
					{Email: simulator.OwnerEmail, Self: true, Response: google.Accepted},
					{Name: "Oak", Resource: true, Response: "needsAction"},
				},
				Private: map[string]string{"a": "b"},
			}
			listed, listErr := r.list()
			got, getErr := r.calendar.Get(t.Context(), want.ID)
			r.AddPlace("Mill", 30)
			way, routeErr := r.routes.Drive(t.Context(), simulator.HomeAddress, "Mill")
			expect.OK(t, listErr, getErr, routeErr)
			expect.Equal(t, append(listed, got), []google.Event{want, want})
			expect.Equal(t, way, google.Route{Km: 30, Duration: 30 * time.Minute, Start: at(0), End: at(30)})

			// One access token serves both reads, and the gateway is sent no stored secret.
			isDirect := route == settings.RouteDirect
			expect.Equal(t, r.Tokens.Count() == 1, isDirect)
			expect.Equal(t, r.Calendar.Requests()[0].Header.Get("Authorization") != "", isDirect)
			expect.Equal(t, r.Routes.Requests()[0].Header.Get("X-Goog-Api-Key") != "", isDirect)
		})
	}
}

func at(km float64) (p geo.Position) {
	p.Latitude, p.Longitude = simulator.PositionAt(km)
	return p
}

func TestTheCredentialFile(t *testing.T) {
	r := newRig(t, settings.RouteDirect)
	saved := strings.Replace(
		r.AuthorizedUser(),
		`"type": "authorized_user"`,
		`"token_uri": "https://tokens.invalid/", "scopes": ["one"]`,
		1,
	)
	r.set(secret.Calendar, "\ufeff"+strings.ReplaceAll(saved, "\n", "\r\n"))
	_, err := r.list()
	expect.OK(t, err)
	stored, err := r.secrets.Get(secret.Calendar)
	expect.OK(t, err)
	expect.Equal(t, strings.Contains(string(stored), "tokens.invalid"), false)

	r.set(secret.Calendar, strings.Replace(saved, "1//", "2//", 1))
	_, err = r.list()
	r.refuses(err, refusal.Gateway)

	for given, cause := range map[string]string{
		"{": "not one JSON object", `{"installed":{"client_id":"a"}}`: "OAuth client's own file",
		strings.Replace(r.AuthorizedUser(), "authorized_user", "service_account", 1): "service account",
	} {
		_, err := secret.Parse(secret.Calendar, []byte(given))
		expect.Says(t, err, cause)
	}
}

func TestAListIsCompleteOrFails(t *testing.T) {
	r := newRig(t, settings.RouteOneCLI)
	for i := range 260 {
		r.Put(simulator.Event{ID: fmt.Sprint("e", i), Start: noon, End: noon.Add(time.Hour)})
	}
	r.SetPageSizes(0, 3, 0)
	events, err := r.list()
	expect.OK(t, err)
	expect.Equal(t, []int{len(events), r.Calendar.Count()}, []int{260, 5})

	const page = `{"kind":"calendar#events","items":[%s]}`
	const times = `"start":{"dateTime":"2027-03-02T13:00:00Z"},"end":{"dateTime":"2027-03-02T14:00:00Z"}`
	for _, later := range []simulator.Fault{
		{Status: 500, Body: simulator.Marker}, {Status: 410}, {Body: `{}`}, {Body: `{"kind":"calendar#events","items":[`},
		{Body: `{"kind":"calendar#events","nextPageToken":"again"}`},
		{Body: fmt.Sprintf(page, `{"id":"e0",`+times+`}`)},
		{Body: fmt.Sprintf(page, `{"id":"../x",`+times+`}`)},
		{Body: fmt.Sprintf(page, `{"id":"x","status":"`+simulator.Marker+`",`+times+`}`)},
		{Body: fmt.Sprintf(page, `{"id":"x",`+strings.Replace(times, "14:00:00Z", "14:00:00", 1)+`}`)},
		{Body: fmt.Sprintf(page, `{"id":"x",`+strings.Replace(times, "14:00", "11:00", 1)+`}`)},
		{Body: fmt.Sprintf(page, `{"id":"x"}`)}, {Body: fmt.Sprintf(page, `null`)},
	} {
		r.SetPageSizes(3)
		r.Calendar.Intercept(func(request simulator.Request) *simulator.Fault {
			if request.Query.Has("pageToken") {
				return &later
			}
			return nil
		})
		events, err = r.list()
		r.refuses(err, refusal.Provider)
		expect.Equal(t, events, nil)
	}

	r.Calendar.Intercept(answer(200, fmt.Sprintf(page, `{"id":"x","summary":"half \ud83d",`+times+`}`)))
	events, err = r.list()
	expect.OK(t, err)
	expect.Equal(t, events[0].Title, "half \ufffd")
}

func TestOnlyExactEvidenceCancels(t *testing.T) {
	r := newRig(t, settings.RouteOneCLI)
	r.Cancel("cancelled")
	r.Delete("deleted")
	for _, id := range []string{"cancelled", "deleted"} {
		event, err := r.calendar.Get(t.Context(), id)
		expect.OK(t, err)
		expect.Equal(t, event, google.Event{ID: id, Cancelled: true})
	}
	_, err := r.calendar.Get(t.Context(), "purged")
	expect.Equal(t, errors.Is(err, google.ErrNoEvent), true)

	const deleted = `{"domain":"global","reason":"deleted"}`
	for body, status := range map[string]int{
		`{"error":{"code":410,"errors":[{"domain":"calendar","reason":"fullSyncRequired"}]}}`: 410,
		`{"error":{"code":410,"errors":[{"domain":"calendar","reason":"deleted"}]}}`:          410,
		`{"error":{"code":410,"errors":[` + deleted + `,` + deleted + `]}}`:                   410,
		`{"error":{"code":404,"errors":[` + deleted + `]}}`:                                   404,
		`{"error":"deleted"}`: 410, `{"error":"connection_not_found"}`: 404, `{"id":"other","status":"cancelled"}`: 200,
	} {
		r.Calendar.Intercept(answer(status, body))
		_, err := r.calendar.Get(t.Context(), "deleted")
		r.refuses(err, refusal.Provider)
		expect.Equal(t, errors.Is(err, google.ErrNoEvent), false)
	}
	r.Calendar.Intercept(func(simulator.Request) *simulator.Fault {
		return simulator.GatewayAnswer(http.StatusNotFound, "connection_not_found")
	})
	_, err = r.calendar.Get(t.Context(), "deleted")
	r.refuses(err, refusal.Gateway)

	sent := r.Calendar.Count()
	for _, id := range []string{"", "..", "a/b", "a?b", "a\n"} {
		_, err = r.calendar.Get(t.Context(), id)
		r.refuses(err, refusal.InvalidRequest)
	}
	expect.Equal(t, r.Calendar.Count(), sent)
}

func TestRoutes(t *testing.T) {
	r := newRig(t, settings.RouteOneCLI)
	const odd = "a|b&key=c\"}\n#place_id:d"
	r.AddPlace(odd, 12)
	there := fmt.Sprintf("%v, %v", at(5).Latitude, at(5).Longitude)
	for from, km := range map[string]float64{odd: 12, there: 5, simulator.HomeAddress: 0} {
		route, err := r.routes.Drive(t.Context(), from, simulator.HomeAddress)
		expect.OK(t, err)
		expect.Equal(t, route.Km, km)
	}
	for _, request := range r.Routes.Requests() {
		expect.Equal(t, request.Path+request.Query.Encode(), "/directions/v2:computeRoutes")
	}
	for _, nowhere := range []string{simulator.Marker, " ", strings.Repeat("x", 1025)} {
		_, err := r.routes.Drive(t.Context(), simulator.HomeAddress, nowhere)
		r.refuses(err, refusal.Provider)
		expect.Equal(t, errors.Is(err, google.ErrNoRoute), true)
	}
	const end = `{"latLng":{"latitude":1,"longitude":2}}`
	const legs = `"legs":[{"startLocation":` + end + `,"endLocation":` + end + `}]`
	for _, route := range []string{
		`{}`, `{"duration":"900s",` + legs + `}`, `{"distanceMeters":-5,"duration":"9s",` + legs + `}`,
		`{"distanceMeters":5,"duration":"9s","legs":[{}]}`,
	} {
		r.Routes.Intercept(answer(200, `{"routes":[`+route+`]}`))
		_, err := r.routes.Drive(t.Context(), odd, odd)
		r.refuses(err, refusal.Provider)
	}
}
