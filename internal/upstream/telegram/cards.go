package telegram

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/host-authority/host-authority/internal/core/approval"
	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/notice"
	"github.com/host-authority/host-authority/internal/core/secret"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// channelName has the bot and the user, since a message id means nothing outside their chat.
func (s *session) channelName() string {
	return "telegram " + Pairing{Bot: s.api.bot.Id, User: s.owner}.String()
}

// via is how the event log names an answer's sender.
func via(user int64) string { return fmt.Sprint("telegram: user ", user) }

// deliver sends notices until polling ends. A message that is on its way then
// goes on until ctx ends, because to abandon it would leave it uncertain.
func (s *session) deliver(ctx, polling context.Context) {
	var retry backoff
	var channel *notice.Channel
	disconnect := func() {
		if channel != nil {
			channel.Close()
			channel = nil
		}
	}
	defer disconnect()
	for polling.Err() == nil {
		if channel == nil {
			channel = s.core.Notices.Connect(s.channelName(), true)
		}
		n, err := channel.Next(polling)
		if err != nil {
			return
		}
		failed := s.send(ctx, channel, n)
		if failed == nil || failed.uncertain || failed.permanent {
			retry = backoff{}
			s.setFault(&s.sendFault, nil)
			continue
		}
		if failed.fix == fixChat { // the poll finds any other fault, and finds when it is over
			s.setFault(&s.sendFault, failed)
		}
		if failed.code != http.StatusTooManyRequests || failed.retryAfter > maxDelay {
			disconnect() // so that another channel can take the notice
		}
		retry.wait(polling, failed.retryAfter)
	}
}

// send sends a notice once, and tells the outbox what became of it.
func (s *session) send(ctx context.Context, channel *notice.Channel, n notice.Notice) *failure {
	s.sending.Lock()
	defer s.sending.Unlock()
	text := n.Text
	if n.Kind != notice.Question && time.Since(n.CreatedAt) > time.Minute {
		text = n.CreatedAt.Format("From Mon 15:04 MST:\n") + text
	}
	id, failed := s.api.send(ctx, s.owner, text, buttons(n))
	var err error
	switch outbox := s.core.Notices; {
	case failed == nil:
		err = outbox.Report(n.ID, notice.Outcome{State: notice.Submitted, MessageID: strconv.FormatInt(id, 10)})
	case failed.uncertain: // check: uncertain-notice-not-repeated
		err = outbox.Report(n.ID, notice.Outcome{State: notice.Uncertain, Detail: failed.problem})
	case failed.permanent:
		err = outbox.Report(n.ID, notice.Outcome{State: notice.NotSent, Detail: failed.problem})
	default:
		err = channel.GiveBack()
	}
	if err != nil {
		s.core.Logger.Error("what became of a notice was not stored", "notice", n.ID, "error", err)
	}
	return failed
}

// buttons carry an answer and the question's id.
func buttons(n notice.Notice) []button {
	newButton := func(label string, answer approval.State) button {
		return button{Text: label, CallbackData: string(answer) + ":" + n.Ref}
	}
	deny := newButton("Deny", approval.Denied)
	switch {
	case n.Kind != notice.Question:
		return nil
	case !n.Approvable:
		return []button{deny}
	case n.Lasting:
		return []button{newButton("Approve", approval.Once), deny}
	}
	return []button{newButton("Once", approval.Once), newButton("Always", approval.Always), deny}
}

// editCards makes each card show how its question ended, until ctx ends. An edit is safe to repeat.
func (s *session) editCards(ctx context.Context) {
	var retry backoff
	for ctx.Err() == nil {
		changed := s.core.Notices.Changed()
		if retryAfter, done := s.editEnded(ctx); !done {
			retry.wait(ctx, retryAfter)
			continue
		}
		retry = backoff{}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (s *session) editEnded(ctx context.Context) (retryAfter time.Duration, done bool) {
	ended, err := s.core.Notices.ToEdit(s.channelName())
	for _, n := range ended {
		id, _ := strconv.ParseInt(n.MessageID, 10, 64)
		// Telegram refuses for good if the owner deleted the message, or it already has this text.
		if failed := s.api.edit(ctx, s.owner, id, n.Text+"\n\n"+n.Ending); failed != nil && !failed.permanent {
			return failed.retryAfter, false
		}
		if err = s.core.Notices.Edited(n.ID); err != nil {
			break
		}
	}
	return 0, err == nil
}

var acknowledgements = map[approval.State]string{
	approval.Once: "Allowed once.", approval.Always: "Always allowed.", approval.Denied: "Denied.",
}

// handlePress returns once the answer is durable. A stranger is told nothing.
func (s *session) handlePress(ctx context.Context, p *press) {
	event := audit.Event{Kind: audit.KindService, Action: "press", Via: via(p.From.ID)}
	if p.From.ID != s.owner || !p.Message.isInChatOf(s.owner) { // check: only-paired-user-presses
		_ = s.core.Log.Refuse(event, refusal.Denied.Errorf("only the paired user can answer, in their private chat"))
		return
	}
	status, err := s.answer(ctx, p)
	text := acknowledgements[status.State]
	if err != nil {
		_ = s.core.Log.Refuse(event, err)
		text = "That did not count. The request has ended, or cannot be answered here now. Run authority approvals."
	}
	s.inBackground(func(ctx context.Context) *failure { return s.api.acknowledge(ctx, p.ID, text) })
}

// answer trusts nothing in the press's data, which need not match any button.
func (s *session) answer(ctx context.Context, p *press) (approval.Status, error) {
	answer, question, _ := strings.Cut(p.Data, ":")
	lookUp := func() (notice.Notice, bool, error) {
		return s.core.Notices.Asked(question, s.channelName(), strconv.FormatInt(p.Message.ID, 10))
	}
	n, found, err := lookUp()
	if err == nil && !found {
		// The press may have overtaken Telegram's answer to the sending of its card.
		s.sending.Lock()
		n, found, err = lookUp()
		s.sending.Unlock()
	}
	switch {
	case err != nil:
		return approval.Status{}, err
	case !found:
		return approval.Status{}, refusal.Denied.Errorf("that message is not known to have asked the question")
	case !n.Approvable && approval.State(answer) != approval.Denied: // check: unseen-question-not-approved
		return approval.Status{}, refusal.Denied.Errorf("the question was too long to be shown")
	}
	stillPaired := func() error {
		// A change of the pairing ends ctx. A new secret does so only once it is noticed.
		// check: press-ends-with-pairing, press-ends-with-token
		if ctx.Err() != nil || !s.core.Secrets.SetAt(secret.Telegram).Equal(s.apiSetAt) {
			return refusal.Denied.Errorf("the pairing or the bot's token changed while the press waited")
		}
		return nil
	}
	return s.core.Desk.AnswerIf(stillPaired, question, approval.State(answer), via(s.owner))
}
