package drive

import (
	"regexp"
	"strings"

	"github.com/host-authority/host-authority/internal/upstream/google"
)

// maxLocationBytes is far more than an address with a few links and rooms takes.
const maxLocationBytes = 8 << 10

var (
	partSeparator = regexp.MustCompile(`[,;|\r\n]|\s[/-]\s`)
	// remote matches a link, a mailbox, a telephone number, or a service for calls.
	remote = regexp.MustCompile(`(?i)://|\bwww\.|\w\.[a-z]{2,}/|\w@\w|\b(tel|sip):|\+\d|#$|` +
		`\d{3}[ .-]\d{3}[ .-]\d{3}|` +
		`\b(zoom|webex|skype|facetime|hangouts?|teams|meet|online|virtual|dial|passcode|pin|meeting id)\b`)
	// room matches a place inside a building, such as "Room 4.12", "Board room" or "3rd floor".
	room = regexp.MustCompile(`(?i)\b(\w*room|floor|raum|salle|sala)$|\(\d+\)|` +
		`^(\w+ )?(room|rm|floor|level|building|bldg|suite|desk|raum|salle|sala)\.? ?#?(\S*\d\S*|\w)$|` +
		`^(room|raum|salle|sala) `)
	hasWord  = regexp.MustCompile(`\pL{3}`)
	hasDigit = regexp.MustCompile(`\d`)
	// unspaced matches an address in a script that puts no space between its parts.
	unspaced = regexp.MustCompile(`[\p{Han}\p{Thai}]{5}`)
)

// streetLocation is the event's location without its links and rooms, or empty
// unless what is left reads as an address. A name or a street alone does not,
// since Google would choose one from anywhere in the world.
func streetLocation(event google.Event) string {
	if len(event.Location) > maxLocationBytes {
		return ""
	}
	location := event.Location
	for _, attendee := range event.Attendees {
		if attendee.Resource && attendee.Name != "" { // Google adds each booked room's name
			location = strings.ReplaceAll(location, attendee.Name, "")
		}
	}
	var parts []string
	for _, part := range partSeparator.Split(location, -1) {
		part = strings.Join(strings.Fields(part), " ")
		if part != "" && !remote.MatchString(part) && !room.MatchString(part) {
			parts = append(parts, part)
		}
	}
	place := strings.Join(parts, ", ")
	hasTown := len(parts) >= 2 || len(strings.Fields(place)) >= 4 || unspaced.MatchString(place)
	if hasWord.MatchString(place) && (hasDigit.MatchString(place) && hasTown || len(parts) >= 3) {
		return place
	}
	return ""
}
