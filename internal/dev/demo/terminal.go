package demo

import (
	"bufio"
	"context"
	"io"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/host-authority/host-authority/internal/dev/simulator"
)

// actAsPhone shows what the bot writes after shown, and acts on each line of in, until the demo is stopped.
func (s *session) actAsPhone(in io.Reader, shown []simulator.Message) {
	signal.Ignore(syscall.SIGTTIN) // in a background job, the read then fails instead of stopping the simulator
	lines, changes := make(chan string), make(chan []simulator.Message)
	go readLines(s.ctx, in, lines)
	go watchMessages(s.ctx, s.bot, shown, changes)
	for s.err == nil {
		select {
		case <-s.ctx.Done():
			return
		case messages := <-changes:
			s.showChanges(shown, messages)
			shown = messages
		case line, ok := <-lines:
			if !ok {
				lines = nil
				s.say("Nothing can be typed here, so answer with authority approvals.")
			} else if line != "" {
				s.typeOnPhone(line, shown)
			}
		}
	}
}

func readLines(ctx context.Context, in io.Reader, lines chan<- string) {
	defer close(lines)
	for scanner := bufio.NewScanner(in); scanner.Scan(); {
		select {
		case lines <- strings.TrimSpace(scanner.Text()):
		case <-ctx.Done():
			return
		}
	}
}

// watchMessages sends all of the bot's messages whenever one is added or edited.
func watchMessages(
	ctx context.Context, bot *simulator.Telegram, known []simulator.Message, changes chan<- []simulator.Message,
) {
	isChanged := func(m simulator.Message) bool { return int(m.ID) > len(known) || known[m.ID-1].Text != m.Text }
	for {
		if _, err := bot.Await(ctx, isChanged); err != nil {
			return
		}
		known = bot.Messages()
		select {
		case changes <- known:
		case <-ctx.Done():
		}
	}
}

func (s *session) showChanges(shown, messages []simulator.Message) {
	for i, m := range messages {
		if i < len(shown) { // an edit adds how the question ended
			m.Text = strings.TrimSpace(strings.TrimPrefix(m.Text, shown[i].Text))
		}
		if m.Text == "" {
			continue
		}
		s.say("")
		s.showMessage(m)
		if len(m.Labels) > 0 {
			s.say("  To press a button, type its name and Enter.")
		}
	}
}

// typeOnPhone sends the bot a command, or presses the button whose name begins
// with line, on the newest card that still has buttons.
func (s *session) typeOnPhone(line string, shown []simulator.Message) {
	if strings.HasPrefix(line, "/") {
		s.bot.Say(ownerUser, strings.ToValidUTF8(line, "?"))
		return
	}
	isNamed := func(label string) bool { return strings.HasPrefix(strings.ToLower(label), strings.ToLower(line)) }
	for _, card := range slices.Backward(shown) {
		if i := slices.IndexFunc(card.Labels, isNamed); i >= 0 {
			s.bot.Press(ownerUser, card, card.Labels[i])
			return
		}
		if len(card.Labels) > 0 {
			s.say("  The card has no such button. Type one of: %s.", strings.Join(card.Labels, ", "))
			return
		}
	}
	s.say("  No question is open. You can send the bot /status, /pause or /resume.")
}
