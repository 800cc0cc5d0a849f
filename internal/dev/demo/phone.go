package demo

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// The Telegram users.
const (
	ownerUser    = 1001
	strangerUser = 6666
)

// phone pairs a simulated phone, and has the owner decide from it.
func (s *session) phone() {
	s.say("\n13. The owner pairs a simulated phone, which is told of step 5")
	s.pair()
	s.onPhone("may or may not have reached Red")

	s.say("\n14. An unlock asks, the owner presses Once, and the car unlocks once")
	s.runQuietly(s.agent("family", "control", "lock")).expect(0, "lock confirmed")
	s.run(s.owner("rules", "add", "ask", "--control", "unlock")).expect(0)
	posts := s.sim.Posts()
	s.expectPosts(posts)
	card, unlocked := s.askToUnlock()
	s.say("  The owner presses Once, twice over. family's command ends:")
	s.bot.Press(ownerUser, card, "Once")
	s.bot.Press(ownerUser, card, "Once")
	unlocked().show().expect(0, "unlock confirmed")
	edited := s.awaitMessage(card.ID, "allowed unlock Red")
	s.say("  The card loses its buttons, and now ends: %s",
		strings.TrimSpace(strings.TrimPrefix(edited.Text, card.Text)))
	s.expectPosts(posts + 1)

	s.say("\n15. A stranger's press does nothing")
	card, denied := s.askToUnlock()
	s.say("  A stranger presses Once, and then the owner presses Deny. family's command ends:")
	s.bot.Press(strangerUser, card, "Once")
	s.bot.Press(ownerUser, card, "Deny")
	denied().show().expect(exitDenied, "did not allow")
	s.expectPosts(posts + 1)

	s.say("\n16. The owner pauses everything from the phone")
	s.write("/pause", "Paused.")
	s.run(s.control("family", "lock")).expect(0, `"paused"`)
	s.expectPosts(posts + 1)
	s.write("/resume", "Resumed.")
}

func (s *session) pair() {
	setSecret := s.owner("secret", "set", "telegram")
	setSecret.stdin = s.bot.Token
	s.run(setSecret).expect(0)
	pair := s.owner("telegram", "pair")
	s.say("  %s", pair.shown)
	s.serve("pair.log", pair.argv...)
	printed := step{shown: pair.shown, argv: []string{"cat", "pair.log"}}
	code := regexp.MustCompile(`start=(\w+)`).FindStringSubmatch(s.waitFor(printed, "start=").output)
	if code != nil {
		s.bot.Say(ownerUser, code[1])
		s.waitFor(printed, "Paired with user").show()
	}
}

// askToUnlock shows the card of an unlock. Calling ended waits for the agent's command.
func (s *session) askToUnlock() (card simulator.Message, ended func() result) {
	unlock := s.agent("family", "control", "unlock")
	s.say("  %s", unlock.shown)
	next := int64(len(s.bot.Messages()) + 1)
	ended = s.start(unlock)
	return s.showMessage(s.awaitMessage(next, "asks: unlock Red")), ended
}

// write has the owner send the bot a command, and shows the reply.
func (s *session) write(command, reply string) {
	s.say("  phone> %s", command)
	s.bot.Say(ownerUser, command)
	s.onPhone(reply)
}

func (s *session) onPhone(part string) { s.showMessage(s.awaitMessage(1, part)) }

// awaitMessage waits for a message that holds part, and is no earlier than the one numbered from.
func (s *session) awaitMessage(from int64, part string) simulator.Message {
	if s.err != nil {
		return simulator.Message{}
	}
	ctx, cancel := context.WithTimeout(s.ctx, stepTimeout)
	defer cancel()
	m, err := s.bot.Await(ctx, func(m simulator.Message) bool { return m.ID >= from && strings.Contains(m.Text, part) })
	if err != nil {
		s.check(fmt.Errorf("the phone never showed %q: %w", part, err))
	}
	return m
}

func (s *session) showMessage(m simulator.Message) simulator.Message {
	for line := range strings.Lines(m.Text) {
		s.say("    phone | %s", strings.TrimRight(line, "\n"))
	}
	if len(m.Buttons) > 0 {
		s.say("    phone | [%s]", strings.Join(m.Labels, "] ["))
	}
	return m
}
