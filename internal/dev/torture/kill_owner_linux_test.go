package torture_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

const (
	// asking is the group whose controls need the owner's yes.
	asking = "guest"
	// The owner denies a control or an email that has this in its value or its address.
	unwanted = "unwanted"
	// maxPolls bounds how often a workflow is asked for one result.
	maxPolls = 500
)

// household is the owner's phone, calendar and cars during the kills.
type household struct {
	bot    *simulator.Telegram
	google *simulator.Google
	gmail  *simulator.Gmail
	garage *simulator.Garage
	home   *time.Location
	// Each is counted by one agent.
	questions, meetings int
}

func (l *load) enableWorkflows() {
	l.HomeAddress = simulator.HomeAddress
	l.google, l.garage, l.home = l.WithWorkflows(20)
	l.SetSecret("gmail", l.google.AuthorizedUser())
	l.gmail = l.sim.ServeGmail(l.google)
}

// answerCards presses a button of each control's card, until ctx ends.
func (l *load) answerCards(ctx context.Context) {
	for seen := int64(0); ; {
		if _, err := l.bot.Await(ctx, func(m simulator.Message) bool { return m.ID > seen }); err != nil {
			return
		}
		for _, m := range l.bot.Messages()[seen:] {
			if seen++; m.Buttons["Once"] != "" {
				l.press(m, "Once")
			}
		}
	}
}

func (l *load) press(card simulator.Message, label string) {
	if strings.Contains(card.Text, unwanted) {
		label = "Deny"
	}
	l.bot.Press(testbed.PhoneUser, card, label)
}

func (l *load) askTheOwner(folder string) {
	id := ipc.NewID()
	// A new enrollment changes the policy, which voids a yes.
	value, tolerated := id, []refusal.Code{refusal.Uncertain, refusal.Denied}
	if l.questions++; l.questions%4 == 0 {
		value, tolerated = unwanted+id, []refusal.Code{refusal.Uncertain, refusal.ApprovalDenied}
	}
	_, done := l.ask(folder, id, "controls that asked", testbed.Share(value), tolerated...)
	if value == id {
		l.remember(l.controls, id, done)
	} else if done || l.sim.Effects(value) > 0 {
		l.t.Errorf("the control %s was sent, and the owner denied it", id)
	}
}

// callWorkflow reports whether the operation was answered, into result.
func (l *load) callWorkflow(folder, what string, operation ipc.Workflow, result any) bool {
	reply, answered := l.ask(folder, ipc.NewID(), what, operation, refusal.Uncertain, refusal.SourceChanged)
	return answered && json.Unmarshal(reply.Data, result) == nil
}

// charge has the limit raised for a trip, and restored when that is cancelled. If a
// kill leaves it uncertain, the owner sets the limit and enrolls again.
func (l *load) charge(folder string) {
	trip := ipc.NewID()
	planTrip(l.google, l.home, trip)
	defer l.google.Purge(trip)
	raised := l.pollFor(folder, raisedLimit)
	if l.google.Cancel(trip); raised && l.pollFor(folder, dailyLimit) {
		return
	}
	l.sim.Edit(simulator.OwnedVIN, func(car *simulator.Car) { car.ChargeLimit = dailyLimit })
	policy, err := os.ReadFile(filepath.Join(l.DataDir, state.TessieDir, "policy.json"))
	if err != nil {
		l.t.Error(err)
	}
	l.InstallPolicy(regexp.MustCompile(`[0-9a-f]{32}`).ReplaceAllString(string(policy), ipc.NewID()))
}

// pollFor reports whether polls set the limit, which may take one POST and no more.
func (l *load) pollFor(folder string, limit int) (isSet bool) {
	before := l.sim.Effects(setLimit)
	var last ipc.ChargeItem
	for polls := 0; !isSet && last.Reason != "uncertain" && polls < maxPolls && !l.t.Failed(); polls++ {
		var result ipc.ChargePoll
		if l.callWorkflow(folder, "charging polls", ipc.Workflow{Type: ipc.TypeCharge, Operation: "poll"}, &result) {
			last = result.Items[0]
			isSet = last.Kind != ipc.ChargeHeld && last.Limit == limit
		}
	}
	posts := l.sim.Effects(setLimit) - before
	if posts > 1 || (posts == 0 || !isSet) && last.Reason != "uncertain" {
		l.t.Errorf("after %d POSTs for a limit of %d, the poll says %+v", posts, limit, last)
	}
	totals.add(killsSubject, "changes of the charge limit", posts)
	return isSet
}

func meetingTitle(n int) string { return fmt.Sprintf("Review number %d of many", n) }

func guestOf(n int) string {
	if n%3 == 0 {
		return fmt.Sprintf("%s%d@example.org", unwanted, n)
	}
	return fmt.Sprintf("guest%d@example.org", n)
}

// runLate has the owner answer a proposal for a new meeting, and then be ever later for it.
// The other car drives there, since Red is charging.
func (l *load) runLate(folder string) {
	const km = 30
	l.meetings++
	meeting, block, guest := ipc.NewID(), ipc.NewID(), guestOf(l.meetings)
	start := time.Now().Add(20 * time.Minute).Truncate(time.Minute)
	l.google.AddPlace(simulator.MeetingVenue, km)
	l.google.Put(simulator.Event{
		ID: meeting, Title: meetingTitle(l.meetings), Location: simulator.MeetingVenue, Start: start, End: start.Add(time.Hour),
		Guests: []simulator.Guest{{Email: simulator.OwnerEmail, Response: "accepted"}, {Email: guest}},
	}, simulator.DriveBlock(block, "meeting_outbound", meeting, simulator.HomeAddress, simulator.MeetingVenue,
		start.Add(-km*time.Minute), start))
	defer l.google.Purge(meeting)
	defer l.google.Purge(block)

	prepare := ipc.Workflow{Type: ipc.TypeLate, Operation: "prepare", EventID: meeting, Recipient: guest}
	l.callWorkflow(folder, "proposals", prepare, new(ipc.LateProposal))
	for status := (ipc.LateStatus{Pending: 1}); status.Pending > 0 && !l.t.Failed(); {
		// A card that a kill left with no known message id is sent anew, and only that one works.
		for _, m := range slices.Backward(l.bot.Messages()) {
			if m.Buttons["Approve"] != "" && strings.Contains(m.Text, guest) {
				l.press(m, "Approve")
				break
			}
		}
		time.Sleep(10 * time.Millisecond)
		l.callWorkflow(folder, "reads", ipc.Workflow{Type: ipc.TypeLate, Operation: "status"}, &status)
	}
	for _, late := range []time.Duration{18 * time.Minute, 25 * time.Minute, 40 * time.Minute} {
		l.garage.Navigate(simulator.AsleepVIN, simulator.MeetingVenue, km, start.Add(late))
		l.callWorkflow(folder, "late polls", ipc.Workflow{Type: ipc.TypeLate, Operation: "poll"}, new(ipc.LateCounts))
	}
}

// settleMessages counts what reached the owner's phone and the guests.
func (l *load) settleMessages() {
	messages, emails := l.bot.Messages(), map[string]int{}
	count := func(prefix, part string) (n int) {
		for _, m := range messages {
			if strings.HasPrefix(m.Text, prefix) && strings.Contains(m.Text, part) {
				n++
			}
		}
		return n
	}
	for _, email := range l.gmail.Sent() {
		emails[email.To]++
	}
	for n := 1; n <= l.meetings; n++ {
		guest := guestOf(n)
		notices, sent := count("You are about", meetingTitle(n)), emails[guest]
		if notices+sent > 2 || sent > 1 || sent == 1 && (notices == 0 || strings.HasPrefix(guest, unwanted)) {
			l.t.Errorf("the meeting with %s had %d notices and %d emails", guest, notices, sent)
		}
		totals.add(killsSubject, "notices of lateness", notices)
		totals.add(killsSubject, "emails", sent)
		delete(emails, guest)
	}
	if evening := count("Charging for tomorrow", ""); evening > 1 || len(emails) > 0 {
		l.t.Errorf("the evening had %d notices of charging, and these strangers got emails: %v", evening, emails)
	}

	cards := map[string]int{}
	question := regexp.MustCompile(`\nRequest \w+, until`)
	for _, m := range messages {
		if id := question.FindString(m.Text); id != "" {
			if cards[id]++; cards[id] > 1 {
				l.t.Errorf("a question has a second card: %s", m.Text)
			}
		}
	}
	totals.add(killsSubject, "cards of controls", len(cards))
	// These notices have no id in their text, so only their number can be checked.
	handedOver := 0
	for _, n := range expect.Must(l.Admin.ListNotices(l.t.Context(), &pb.ListNoticesRequest{})).GetNotices() {
		if n.GetKind() == string(notice.UncertainControl) && n.GetState() != string(notice.Waiting) {
			handedOver++
		}
	}
	heard := count("", "Uncertain: ")
	if heard > handedOver {
		l.t.Errorf("the phone has %d notices of uncertain controls, and %d were handed over", heard, handedOver)
	}
	totals.add(killsSubject, "notices of uncertain controls", heard)
}
