package google

import (
	"errors"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Event is one event, or one instance of a recurring event.
type Event struct {
	ID string
	// ETag changes with any edit, even another guest's reply.
	ETag string
	// SeriesID is the recurring event that this is an instance of, if any.
	SeriesID  string
	Cancelled bool
	// Start and End are zero for an event that lasts all day.
	Start, End time.Time

	// Anyone who sends an invitation writes these.
	Title, Location, Description string
	Organizer                    Person
	Attendees                    []Person
	// AttendeesOmitted means that Attendees is not the whole list.
	AttendeesOmitted bool

	// Private is the private extended properties, which only the owner's own programs write.
	Private map[string]string
}

// Person is an event's organizer or one of its attendees.
type Person struct {
	Email string `json:"email"`
	Name  string `json:"displayName"`
	// Self marks the calendar's owner.
	Self bool `json:"self"`
	// Resource marks a room or a piece of equipment.
	Resource bool `json:"resource"`
	// Response is Accepted, Declined, "tentative" or "needsAction".
	Response string `json:"responseStatus"`
}

// Two of the values of Person.Response.
const (
	Accepted = "accepted"
	Declined = "declined"
)

// IsTimed is false for an event that lasts all day or is cancelled.
func (e Event) IsTimed() bool { return !e.Start.IsZero() }

// OwnResponse is the owner's Response, or empty if the owner is no attendee.
func (e Event) OwnResponse() string {
	if i := slices.IndexFunc(e.Attendees, func(p Person) bool { return p.Self }); i >= 0 {
		return e.Attendees[i].Response
	}
	return ""
}

type eventTime struct {
	Date     string    `json:"date"`
	DateTime time.Time `json:"dateTime"`
}

// UnmarshalJSONFrom reads Google's form of an event, and refuses one that has no id or no times.
func (e *Event) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	var given struct {
		ID               string    `json:"id"`
		ETag             string    `json:"etag"`
		SeriesID         string    `json:"recurringEventId"`
		Status           string    `json:"status"`
		Start            eventTime `json:"start"`
		End              eventTime `json:"end"`
		Title            string    `json:"summary"`
		Location         string    `json:"location"`
		Description      string    `json:"description"`
		Organizer        Person    `json:"organizer"`
		Attendees        []Person  `json:"attendees"`
		AttendeesOmitted bool      `json:"attendeesOmitted"`
		Properties       struct {
			Private map[string]string `json:"private"`
		} `json:"extendedProperties"`
	}
	if err := json.UnmarshalDecode(decoder, &given); err != nil {
		return err
	}
	start, end := given.Start.DateTime, given.End.DateTime
	isTimed := !start.IsZero() && !end.Before(start)
	isAllDay := start.IsZero() && end.IsZero() && given.Start.Date != "" && given.End.Date != ""
	switch {
	case !IsEventID(given.ID):
		return errors.New("the event has no id")
	case given.Status == "cancelled":
		*e = Event{ID: given.ID, Cancelled: true}
		return nil
	case !slices.Contains([]string{"", "confirmed", "tentative"}, given.Status), !isTimed && !isAllDay:
		return errors.New("the event has an unknown status, or no start and end")
	}
	*e = Event{
		ID: given.ID, ETag: given.ETag, SeriesID: given.SeriesID, Start: start, End: end,
		Title: given.Title, Location: given.Location, Description: given.Description,
		Organizer: given.Organizer, Attendees: given.Attendees, AttendeesOmitted: given.AttendeesOmitted,
		Private: given.Properties.Private,
	}
	return nil
}
