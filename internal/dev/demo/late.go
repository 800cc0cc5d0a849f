package demo

import (
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// late needs the phone to be paired.
func (s *session) late() {
	gmail := s.sim.ServeGmail(s.google)
	s.garage.LateForMeeting(s.google, simulator.OwnedVIN, 18*time.Minute)
	posts, messages := s.sim.Posts(), len(s.bot.Messages())
	poll := s.agent("parents", "late", "poll")

	s.say("\n18. Before a meeting, the owner approves on the phone that one guest may be told of lateness")
	prepare := s.agent("parents", "late", "prepare",
		"--event-id", simulator.MeetingID, "--recipient", simulator.MeetingGuest)
	s.say("  %s", prepare.shown)
	s.runQuietly(prepare).expect(0, "waits for the owner")
	card := s.showMessage(s.awaitMessage(1, "if you run late"))
	s.say("  The owner presses Approve.")
	s.bot.Press(ownerUser, card, "Approve")
	s.awaitMessage(card.ID, "approved. To take that back")

	s.say("\n19. The car will be 18 minutes late: one notice, one email, and then nothing more")
	s.run(poll).expect(0, "notices sent: 1, emails sent: 1")
	s.onPhone("You are about 18 minutes late")
	for _, email := range gmail.Sent() {
		s.say("    email | To: %s\n    email | Subject: %s\n    email | %s", email.To, email.Subject, email.Body)
	}
	for range 2 {
		s.run(poll).expect(0, "notices sent: 0, emails sent: 0")
	}
	s.run(s.owner("late", "status")).expect(0, "approved", "18 min")
	if emails, onPhone := len(gmail.Sent()), len(s.bot.Messages())-messages; emails != 1 || onPhone != 2 {
		s.check(fmt.Errorf("want an email, a card and a notice; got %d emails and %d messages", emails, onPhone))
	}
	s.expectPosts(posts)
	s.garage.Edit(simulator.OwnedVIN, func(_ *simulator.Car, life *simulator.Life) {
		life.Gear, life.DriveState = "", nil
	})
}
