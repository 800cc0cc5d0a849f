package late

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/base/printable"
	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/upstream/google"
	"github.com/host-authority/host-authority/internal/workflow"
)

// The template. It is all that a third person is ever told.
const (
	subjectFormat = "Running late for %s"
	bodyFormat    = "I am running about %s minutes late for %s, and expect to arrive at about %s. Sorry for the wait."
	// plainTopic stands in for a title that is empty, or that would give something away.
	plainTopic = "our meeting"
)

const (
	// maxTitleRunes is where an event's title is cut in a message.
	maxTitleRunes = 160
	dateLayout    = "Mon 2 Jan 15:04 MST"
)

var (
	// addressLike matches coordinates, and a street with its number.
	addressLike = regexp.MustCompile(`(?i)\d\.\d{3,}°?\s*[ns]?[,; ]\s*-?\d+\.\d{3}|` +
		`\b\d+\w? ([\pL\d'’-]+\.? ){1,3}(st|street|rd|road|ave|avenue|blvd|boulevard|dr|drive|ln|lane|way|` +
		`place|square|ct|court|terrace|pkwy|parkway|hwy|highway)\b|` +
		`(stra(ß|ss)e|str\.|weg|platz|allee) \d|\d,? (rue|avenue|boulevard) `)
	placeSeparator = regexp.MustCompile(`[,;|()\r\n]|\s[/–-]\s`)
	// numbered matches a house number or a postal code.
	numbered = regexp.MustCompile(`\S*\d\S*`)
	// word takes a letter of any script but Latin for a word, since some put no space between words.
	word = regexp.MustCompile(`[\p{Latin}\d]+|[\pL\pN]`)
)

// titleOf is the event's title as one short line in which everything shows.
func titleOf(event google.Event) string {
	visible := strings.Map(func(r rune) rune {
		if printable.Line(string(r)) != string(r) {
			return ' '
		}
		return r
	}, strings.ReplaceAll(event.Title, "=?", "= ?"))
	title := []rune(strings.Join(strings.Fields(visible), " "))
	if len(title) > maxTitleRunes {
		title = append(title[:maxTitleRunes-1], '…')
	}
	return string(title)
}

// topicOf is what a message to a third person calls the event.
func topicOf(event google.Event, homeAddress string) string {
	title := titleOf(event)
	places := partsOf(event.Location + "," + homeAddress)
	if title == "" || addressLike.MatchString(title) || mentions(title, places) { // check: no-place-in-email
		return plainTopic
	}
	return `"` + title + `"`
}

// withoutCars is topic, unless that names one of cars.
func withoutCars(topic string, cars []workflow.Car) string {
	for _, car := range cars {
		if mentions(topic, []string{car.Alias, car.VIN}) { // check: no-car-in-email
			return plainTopic
		}
	}
	return topic
}

// partsOf has each part of a place, such as its street or its town, both with its numbers and without.
func partsOf(place string) (parts []string) {
	for _, part := range placeSeparator.Split(place, -1) {
		parts = append(parts, part, numbered.ReplaceAllString(part, ""))
	}
	return parts
}

// mentions reports whether text holds any of names as whole words, in any case.
func mentions(text string, names []string) bool {
	wordsIn := func(s string) string { return strings.Join(word.FindAllString(strings.ToLower(s), -1), " ") }
	textWords := " " + wordsIn(text) + " "
	return slices.ContainsFunc(names, func(name string) bool {
		if words := wordsIn(name); words != "" {
			return strings.Contains(textWords, " "+words+" ")
		}
		name = strings.TrimSpace(name) // a car's whole name may be an emoji
		return name != "" && strings.Contains(text, name)
	})
}

// inHomeZone labels the time with its zone, so UTC can stand in.
func inHomeZone(t time.Time, home *time.Location) time.Time { return t.In(cmp.Or(home, time.UTC)) }

func bodyOf(topic string, d delay, home *time.Location) string {
	arrival := inHomeZone(d.arrival.Round(time.Minute), home).Format("15:04 MST")
	return fmt.Sprintf(bodyFormat, strconv.Itoa(d.minutes), topic, arrival)
}

// linesOf is all that the owner must know to answer a proposal.
func linesOf(p Proposal, home *time.Location) []approval.Line {
	return []approval.Line{
		{Label: "Event", Value: printable.Quote(p.Title)},
		{Label: "Starts", Value: inHomeZone(p.Start, home).Format(dateLayout)},
		{Label: "Expires", Value: inHomeZone(p.ExpiresAt, home).Format(dateLayout) + ", or when the event changes"},
		{Label: "To", Value: p.Recipient},
		{Label: "From", Value: p.Sender},
		{Label: "Subject", Value: fmt.Sprintf(subjectFormat, p.topic)},
		{Label: "Text", Value: fmt.Sprintf(bodyFormat, "[number]", p.topic, "[time]")},
		{Label: "Sent if", Value: "your car's navigation shows you over 10 minutes late. " +
			`A title that names a car becomes "` + plainTopic + `".`},
		{Label: "Limit", Value: "two messages for this event in all: a notice to you, then this one email. " +
			"A yes replaces any earlier one for the event."},
	}
}

// noticeOf tells the owner of the delay, and gives them text that they can pass on.
func noticeOf(meeting google.Event, d delay, body string, yes *Proposal) string {
	next := "No email will be sent. Here is a text that you can send:"
	if yes != nil {
		next = "Unless something holds it back, this now goes to " + yes.Recipient + ", as you approved:"
	}
	return fmt.Sprintf("You are about %d minutes late for %s.\n\n%s\n%s",
		d.minutes, printable.Quote(titleOf(meeting)), next, body)
}
