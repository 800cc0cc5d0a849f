// Package google reads the owner's primary calendar and asks Routes for driving
// distances. Strangers write what is in a calendar, so no error quotes any of it.
//
// An error is refusal.Gateway if Google was not reached, and refusal.Provider if
// its answer is of no use.
package google

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/upstream"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

const (
	eventsPath = "/calendar/v3/calendars/primary/events"

	pageSize = 250
	// A list past any of these fails, and is never cut short.
	maxPages     = 40
	maxEvents    = 5000
	maxListBytes = 32 << 20
	// maxTokens bounds a whole list, and any other answer, which could decode to 20 times its size.
	maxTokens = 1_000_000
)

// lenientText keeps half an emoji in one title from hiding the whole calendar.
var lenientText = jsontext.AllowInvalidUTF8(true)

// isCrowded counts no tokens in a body that is too short to have too many.
func isCrowded(body []byte) bool {
	return len(body) > maxTokens && jsondoc.CountTokens(body, maxTokens) > maxTokens
}

var eventID = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// IsEventID reports whether id has the form of a calendar event's id.
func IsEventID(id string) bool { return len(id) <= 1024 && eventID.MatchString(id) }

// Calendar is the owner's primary calendar. It is safe for concurrent use.
type Calendar struct{ client *upstream.Client }

// NewCalendar does no I/O.
func NewCalendar(config *settings.Settings, secrets secret.Store) *Calendar {
	const fix = "Give Google's authorized_user file to authority secret set calendar, on standard input."
	read := func() (settings.Secret, error) { return secrets.Get(secret.Calendar) }
	credential := upstream.AuthorizedUser(read, fix, config.Direct)
	return &Calendar{upstream.New(upstream.Provider{Host: "www.googleapis.com", Credential: credential}, config)}
}

// Close drops the idle connections.
func (c *Calendar) Close() { c.client.Close() }

// List returns every event that overlaps the time from from to to, or fails. Each
// instance of a recurring event is an event. That one is absent does not prove
// that it was cancelled: only Get can.
func (c *Calendar) List(ctx context.Context, from, to time.Time) ([]Event, error) {
	query := url.Values{
		"timeMin": {from.UTC().Format(time.RFC3339)}, "timeMax": {to.UTC().Format(time.RFC3339)},
		"singleEvents": {"true"}, "maxResults": {strconv.Itoa(pageSize)},
	}
	var events []Event
	seen, bytesRead, tokens := map[string]bool{}, 0, 0
	for range maxPages {
		response, err := c.client.Get(ctx, eventsPath+"?"+query.Encode())
		if err != nil {
			return nil, err
		}
		tokens += jsondoc.CountTokens(response.Body, maxTokens)
		if tokens > maxTokens { // check: crowded-list-refused
			break
		}
		page, err := parsePage(response)
		if err != nil {
			return nil, err
		}
		for _, event := range page.Items {
			if seen[event.ID] { // then another may have moved to a page that was already read
				return nil, refusal.Provider.Errorf("the calendar changed while it was read")
			}
			seen[event.ID] = true
		}
		events = append(events, page.Items...)
		if bytesRead += len(response.Body); len(events) > maxEvents || bytesRead > maxListBytes {
			break
		}
		if page.NextPageToken == "" { // check: only-a-missing-token-ends-the-list
			return events, nil
		}
		query.Set("pageToken", page.NextPageToken)
	}
	return nil, refusal.Provider.Errorf(
		"the calendar's list is past the limit of %d pages, %d events, %d MiB or %d keys, values and brackets",
		maxPages, maxEvents, maxListBytes>>20, maxTokens)
}

type page struct {
	Kind          string  `json:"kind"`
	Items         []Event `json:"items"`
	NextPageToken string  `json:"nextPageToken"`
}

func parsePage(response upstream.Response) (p page, err error) {
	if response.Status != http.StatusOK {
		return p, statusError("Google Calendar", response.Status)
	}
	// Without the kind, any JSON object would read as an empty day.
	if json.Unmarshal(response.Body, &p, lenientText) != nil || p.Kind != "calendar#events" {
		return p, refusal.Provider.Errorf("Google Calendar's answer is not a list of well-formed events")
	}
	return p, nil
}

// ErrNoEvent is in the error of a Get that Google answered with 404. The event may
// have been purged, or be out of reach for now, so this proves no cancellation.
var ErrNoEvent = errors.New("Google Calendar has no such event, or does not show it") //nolint:staticcheck // a name

// Get returns one event as it is now. It is Cancelled, and then has only its ID,
// if Google says that it is, or answers 410 with the sole reason global/deleted.
func (c *Calendar) Get(ctx context.Context, id string) (Event, error) {
	if !IsEventID(id) {
		return Event{}, refusal.InvalidRequest.Errorf("an event's id is 1 to 1024 letters, digits, _ or -")
	}
	response, err := c.client.Get(ctx, eventsPath+"/"+id)
	if err != nil {
		return Event{}, err
	}
	var event Event
	switch status := response.Status; {
	case isCrowded(response.Body): // check: crowded-event-refused
		return Event{}, refusal.Provider.Errorf("the event is past the limit of %d keys, values and brackets",
			maxTokens)
	case status == http.StatusGone && soleReason(response) == "global/deleted": // check: only-deleted-is-cancelled
		return Event{ID: id, Cancelled: true}, nil
	case status == http.StatusNotFound && soleReason(response) == "global/notFound":
		return Event{}, refusal.Provider.Wrap(ErrNoEvent)
	case status != http.StatusOK:
		return Event{}, statusError("Google Calendar", status)
	case json.Unmarshal(response.Body, &event, lenientText) != nil || event.ID != id:
		return Event{}, refusal.Provider.Errorf("Google Calendar's answer is not the event that was asked for")
	}
	return event, nil
}

// soleReason is "domain/reason" if the response is an error of Google's own with
// one reason. A gateway's error is a string, where Google's is an object.
func soleReason(response upstream.Response) string {
	var body struct {
		Error struct {
			Code   int `json:"code"`
			Errors []struct {
				Domain string `json:"domain"`
				Reason string `json:"reason"`
			} `json:"errors"`
		} `json:"error"`
	}
	err := json.Unmarshal(response.Body, &body)
	if err != nil || body.Error.Code != response.Status || len(body.Error.Errors) != 1 {
		return ""
	}
	return body.Error.Errors[0].Domain + "/" + body.Error.Errors[0].Reason
}

func statusError(service string, status int) error {
	return refusal.Provider.Errorf("%s answered with status %d", service, status)
}
