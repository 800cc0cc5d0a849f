package late

import (
	"crypto/sha256"
	"fmt"
	"html"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/workflow/drive"
)

// checkMeeting refuses an event that nobody can be late for, or that is not wholly known.
func checkMeeting(event google.Event, now time.Time) error {
	_, isBlock, faultyBlock := drive.Of(event, "")
	switch {
	case event.Cancelled:
		return holdf("the event is cancelled")
	case !event.IsTimed() || isBlock || faultyBlock != nil:
		return holdf("the event lasts all day, or is a drive")
	case event.ETag == "" || event.AttendeesOmitted: // check: partial-event-holds
		return holdf("the calendar did not show the whole event")
	case event.OwnResponse() == google.Declined: // check: declined-event-holds
		return holdf("the owner declined the event")
	case !now.Before(event.End):
		return holdf("the event is over")
	}
	return nil
}

// digestOf changes with anything that a yes depends on, the email's wording included.
func digestOf(e google.Event) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d %d %#v %#v",
		[]string{subjectFormat, bodyFormat, e.ID, e.ETag, e.Title, e.Location, e.Description},
		e.Start.Unix(), e.End.Unix(), e.Organizer, e.Attendees)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// waits is true of an attendee who is another person, and has not declined.
func waits(p google.Person) bool { return !p.Self && !p.Resource && p.Response != google.Declined }

// checkRecipient refuses a mailbox that is neither a waiting attendee's nor
// written, whole, in the event.
func checkRecipient(event google.Event, recipient string) error {
	isRecipient := func(text string) bool { return google.SameMailbox(text, recipient) }
	var listed []google.Person
	for _, attendee := range event.Attendees {
		if isRecipient(attendee.Email) {
			listed = append(listed, attendee)
		}
	}
	if isRecipient(event.Organizer.Email) {
		listed = append(listed, event.Organizer)
	}
	switch {
	case slices.ContainsFunc(listed, func(p google.Person) bool { return !waits(p) }): // check: recipient-waits
		return refusal.NotInEvent.Errorf("the recipient has declined, or is the owner or a room")
	case listed == nil && !slices.ContainsFunc(wordsOf(event), isRecipient): // check: recipient-is-in-the-event
		return refusal.NotInEvent.Errorf("the recipient does not occur in the event")
	}
	return nil
}

// wordsOf splits the event's text only where no mailbox could go on, so that part
// of one mailbox never passes for another.
func wordsOf(event google.Event) []string {
	description := html.UnescapeString(event.Description) // Google's editor saves it as HTML
	words := strings.FieldsFunc(event.Title+" "+event.Location+" "+description, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`<>()[],;:"`, r)
	})
	for i, word := range words {
		words[i] = strings.TrimRight(word, ".!?")
	}
	return words
}

// normalized ignores case and spacing, and nothing else.
func normalized(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), " ")) }

func isSamePlace(a, b string) bool { return normalized(a) != "" && normalized(a) == normalized(b) }
