package simulator

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// OwnerEmail is the address of the calendar's owner.
const OwnerEmail = "owner@example.org"

// Event is an event of the owner's primary calendar.
type Event struct {
	ID, Title, Location, Description string
	// SeriesID is set for one instance of a recurring event.
	SeriesID   string
	Start, End time.Time
	AllDay     bool
	Cancelled  bool
	// Organizer is an address, and OwnerEmail if left empty.
	Organizer string
	Guests    []Guest
	// Private is the private extended properties.
	Private map[string]string

	revision int
}

// Guest is an attendee, who may be the owner or a room.
type Guest struct {
	Email, Name string
	// Response is needsAction if left empty.
	Response string
	IsRoom   bool
}

// DriveBlock is the event that NanoClaw's drive engine writes for one leg. Its
// anchor is its end, or its start if kind is a return.
func DriveBlock(id, kind, leg, from, to string, start, end time.Time) Event {
	anchor := end
	if strings.HasSuffix(kind, "_return") {
		anchor = start
	}
	return Event{
		ID: id, Title: "Drive: " + to, Location: to, Description: from + " → " + to, Start: start, End: end,
		Private: map[string]string{
			"dengine_schema_version": "1", "dengine_leg": leg, "dengine_kind": kind, "dengine_o": from, "dengine_d": to,
			"dengine_b": strconv.Itoa(int(end.Sub(start).Seconds())), "dengine_a": anchor.Format(time.RFC3339),
			"dengine_al": "",
		},
	}
}

// calendar is guarded by Google's lock.
type calendar struct {
	events    []Event
	deleted   map[string]bool
	pageSizes []int
	revisions int
}

// Put adds events, each in place of any with its id, and gives each a new ETag.
func (g *Google) Put(events ...Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, event := range events {
		g.calendar.remove(event.ID)
		g.calendar.revisions++
		event.revision = g.calendar.revisions
		g.calendar.events = append(g.calendar.events, event)
	}
}

// Cancel is how Google deletes an event at first: a list omits it, and a get says that it is cancelled.
func (g *Google) Cancel(id string) { g.Put(Event{ID: id, Cancelled: true}) }

// Delete removes an event, so that a get of it is answered 410 deleted.
func (g *Google) Delete(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calendar.remove(id)
	g.calendar.deleted[id] = true
}

// Purge removes every trace of an event, so that a get of it is answered 404.
func (g *Google) Purge(id string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calendar.remove(id)
}

// SetPageSizes makes the first pages of each list this short. Zero is an empty page.
func (g *Google) SetPageSizes(sizes ...int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calendar.pageSizes = sizes
}

func (c *calendar) remove(id string) {
	c.events = slices.DeleteFunc(c.events, func(e Event) bool { return e.ID == id })
	delete(c.deleted, id)
}

func (c *calendar) list(r *http.Request) (int, object) {
	query := r.URL.Query()
	from, fromErr := time.Parse(time.RFC3339, query.Get("timeMin"))
	to, toErr := time.Parse(time.RFC3339, query.Get("timeMax"))
	size, sizeErr := strconv.Atoi(cmp.Or(query.Get("maxResults"), "250"))
	if fromErr != nil || toErr != nil || sizeErr != nil || size < 1 || query.Get("singleEvents") != "true" {
		return googleError(http.StatusBadRequest, "badRequest")
	}
	matching := slices.DeleteFunc(slices.Clone(c.events), func(e Event) bool {
		return e.Cancelled || !e.End.After(from) || !e.Start.Before(to)
	})
	// The token holds characters that a query must escape.
	pageText, offsetText, _ := strings.Cut(query.Get("pageToken"), "+=&")
	page, _ := strconv.Atoi(pageText)
	offset, _ := strconv.Atoi(offsetText)
	if page < len(c.pageSizes) {
		size = c.pageSizes[page]
	}
	end := min(offset+size, len(matching))
	items := []object{}
	for _, event := range matching[min(offset, end):end] {
		items = append(items, event.encode())
	}
	answer := object{
		"kind": "calendar#events", "summary": OwnerEmail, "timeZone": "UTC", "accessRole": "owner", "items": items,
	}
	if end < len(matching) || page < len(c.pageSizes) {
		answer["nextPageToken"] = strconv.Itoa(page+1) + "+=&" + strconv.Itoa(end)
	}
	return http.StatusOK, answer
}

func (c *calendar) get(r *http.Request) (int, object) {
	id := r.PathValue("id")
	if c.deleted[id] {
		return googleError(http.StatusGone, "deleted")
	}
	if i := slices.IndexFunc(c.events, func(e Event) bool { return e.ID == id }); i >= 0 {
		return http.StatusOK, c.events[i].encode()
	}
	return googleError(http.StatusNotFound, "notFound")
}

func (e Event) encode() object {
	if e.Cancelled { // Google promises nothing more of these
		return object{"id": e.ID, "status": "cancelled"}
	}
	when := func(t time.Time) object {
		if e.AllDay {
			return object{"date": t.Format(time.DateOnly)}
		}
		return object{"dateTime": t.Format(time.RFC3339)}
	}
	organizer := cmp.Or(e.Organizer, OwnerEmail)
	var attendees []object
	for _, guest := range e.Guests {
		attendees = append(attendees, withoutZeros(object{
			"email": guest.Email, "displayName": guest.Name, "responseStatus": cmp.Or(guest.Response, "needsAction"),
			"self": guest.Email == OwnerEmail, "organizer": guest.Email == organizer, "resource": guest.IsRoom,
		}))
	}
	encoded := withoutZeros(object{
		"kind": "calendar#event", "id": e.ID, "etag": strconv.Quote(strconv.Itoa(e.revision)), "status": "confirmed",
		"eventType": "default", "recurringEventId": e.SeriesID, "start": when(e.Start), "end": when(e.End),
		"summary": e.Title, "location": e.Location, "description": e.Description,
		"organizer": withoutZeros(object{"email": organizer, "self": organizer == OwnerEmail}),
	})
	if attendees != nil {
		encoded["attendees"] = attendees
	}
	if e.Private != nil {
		encoded["extendedProperties"] = object{"private": e.Private}
	}
	return encoded
}

// withoutZeros drops the members that Google leaves out: empty text and false.
func withoutZeros(o object) object {
	for name, value := range o {
		if value == "" || value == false {
			delete(o, name)
		}
	}
	return o
}
