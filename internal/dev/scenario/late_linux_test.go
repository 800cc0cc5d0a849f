package scenario_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/creack/pty"
	"github.com/go-json-experiment/json"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// lateHost is a running host with a paired phone, whose owner is 18 minutes late.
type lateHost struct {
	*testbed.Host
	t       *testing.T
	google  *simulator.Google
	gmail   *simulator.Gmail
	bot     *simulator.Telegram
	service *testbed.Process
}

func newLateHost(t *testing.T, withTessie func(*testbed.Host) *simulator.Simulator) *lateHost {
	t.Parallel()
	h := &lateHost{Host: testbed.New(t), t: t}
	h.LogLevel = slog.LevelDebug
	withTessie(h.Host)
	h.google, h.gmail, _ = h.WithLateMeeting()
	h.service = h.Serve()
	h.bot = h.PairPhone()
	return h
}

func (h *lateHost) restart() {
	h.service.Kill()
	h.service = h.Serve()
	h.AwaitChannel()
}

func (h *lateHost) await(text string) simulator.Message {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), testbed.Patience)
	defer cancel()
	m, err := h.bot.Await(ctx, func(m simulator.Message) bool { return strings.Contains(m.Text, text) })
	expect.OK(h.t, err)
	return m
}

// prepare returns the short id of the proposal, or nothing if the call failed.
func (h *lateHost) prepare() string {
	prepare := &pb.LatePrepare{EventId: simulator.MeetingID, Recipient: simulator.MeetingGuest}
	response, _ := h.Agent.RunWorkflow(h.t.Context(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare},
	})
	var proposal ipc.LateProposal
	if json.Unmarshal([]byte(response.GetDataJson()), &proposal) != nil {
		return ""
	}
	return proposal.ProposalID[:12]
}

func (h *lateHost) approve(id string) error {
	_, err := h.Admin.AnswerApproval(h.t.Context(), &pb.AnswerApprovalRequest{Id: id, Answer: pb.Answer_ANSWER_ONCE})
	return err
}

func (h *lateHost) poll() error {
	_, err := h.Agent.RunWorkflow(h.t.Context(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePoll{LatePoll: &pb.NoArguments{}},
	})
	return err
}

// sent counts the notices about lateness, and the emails.
func (h *lateHost) sent() (notices, emails int) {
	for _, m := range h.bot.Messages() {
		if strings.HasPrefix(m.Text, "You are about") {
			notices++
		}
	}
	return notices, len(h.gmail.Sent())
}

func TestAProposalsCardWorksAfterARestartOnTheDirectRoute(t *testing.T) {
	h := newLateHost(t, (*testbed.Host).WithDirectTessie)
	bridge := h.Bridge()
	agent := func(args ...string) string {
		return h.Run(slices.Concat([]string{"exec", workflowtest.Main, "--", "ipc-bridge", "agent", "late"}, args)...)
	}
	reply := h.Ask(workflowtest.Main, ipc.Workflow{
		Type: ipc.TypeLate, Operation: "prepare", EventID: simulator.MeetingID, Recipient: simulator.MeetingGuest,
	})
	expect.Says(t, string(reply.Data), `"buttons":[]`, `"state":"pending"`)
	card := h.await("if you run late")
	expect.Equal(t, card.Labels, []string{"Approve", "Deny"})
	testbed.Eventually(t, "the card has its receipt", func() bool {
		return strings.Contains(h.Run("notices", "list"), "submitted")
	})
	expect.Says(t, agent("status"), "proposals pending: 1, approved: 0")

	h.restart()
	id := h.prepare()
	expect.Says(t, h.Run("approvals", "list"), id, "Budget review", "From        "+simulator.OwnerEmail, "two messages")
	expect.Says(t, h.Try("approvals", "approve", id, "--always").Stderr, "not for always")
	h.bot.Press(testbed.PhoneUser, card, "Approve")
	expect.Equal(t, h.await("approved. To take that back").ID, card.ID)
	expect.Equal(t, len(h.bot.Messages()), 1)

	h.restart()
	expect.Says(t, agent("poll"), "notices sent: 1, emails sent: 1")
	expect.Says(t, agent("poll", "--json"), `"attempts": 0`)
	expect.Says(t, agent("cancel", "--proposal-id", id), "is cancelled")
	expect.Says(t, h.Run("doctor"), "notices 1, emails 1", "emails go from "+simulator.OwnerEmail)
	shown := h.Run("log", "--json") + h.service.Output() + bridge.Output()
	for _, hidden := range append(h.google.Secrets(), "Budget", "Mill", "example.org", "Red") {
		if strings.Contains(shown, hidden) {
			t.Errorf("%q is in:\n%s", hidden, shown)
		}
	}
	h.service.Stop()
	expect.Says(t, h.Run("late", "status"), id, "cancelled", simulator.MeetingGuest+"  18 min  sent", "Holds: none")
}

func TestAYesIsTakenBackWhileStoppedAndTheAuthorityPollsItself(t *testing.T) {
	h := newLateHost(t, (*testbed.Host).WithTessie)
	id := h.prepare()
	expect.Says(t, h.Run("approvals", "approve", id), `late for "Budget review", and`, "authority late cancel "+id)
	h.service.Stop()
	expect.Says(t, h.Run("late", "cancel", id), "is cancelled")
	expect.Says(t, h.Try("late", "cancel", "nothing").Stderr, "no proposal has that id")

	// The first poll comes at the start, so it is held until the phone is connected.
	connected := make(chan struct{})
	h.google.Calendar.Intercept(func(simulator.Request) *simulator.Fault { <-connected; return nil })
	h.Poll = "late"
	h.restart()
	close(connected)
	expect.Says(t, h.await("You are about 18 minutes late").Text, "No email will be sent")
	h.service.Stop()
	expect.Equal(t, h.gmail.Posts(), 0)
}

func TestAYesIsTakenBackFromThePhone(t *testing.T) {
	h := newLateHost(t, (*testbed.Host).WithTessie)
	id := h.prepare()
	card := h.await("if you run late")
	expect.Says(t, card.Text, `I am running about [number] minutes late for "Budget review", and`)
	expect.OK(t, h.approve(id))
	h.bot.Say(testbed.PhoneUser+1, "/noemail")
	h.bot.Say(testbed.PhoneUser, "/noemail")
	h.await("Proposals cancelled: 1.")
	h.restart()
	expect.OK(t, h.poll())
	notices, emails := h.sent()
	expect.Equal(t, []int{notices, emails}, []int{1, 0})
}

func TestApprovingAProposalByItsIDShowsItFirst(t *testing.T) {
	h := newLateHost(t, (*testbed.Host).WithTessie)
	id := h.prepare()
	for _, c := range [][2]string{{"", "pending"}, {"y", "approved"}} {
		cmd := h.Command("authority", "approvals", "approve", id)
		keyboard, terminal, err := pty.Open()
		expect.OK(t, err)
		cmd.Stdin = terminal
		approve := h.Start(cmd)
		testbed.Eventually(t, "it asks", func() bool { return strings.Contains(approve.Output(), "Approve? [y/N]") })
		expect.Says(t, approve.Output(), simulator.MeetingGuest, `late for "Budget review", and`)
		_, err = keyboard.WriteString(c[0] + "\n")
		approve.Exit()
		expect.OK(t, err, keyboard.Close(), terminal.Close())
		expect.Says(t, h.Run("late", "status"), c[1])
	}
}

// lateSteps is how many requests prepare, approve and poll make of the providers,
// with OneCLI's readback and the notice.
const lateSteps = 19

// killAt has the authority killed while the step'th of them is on its way. That request still arrives.
func (h *lateHost) killAt(step int32) (steps *atomic.Int32) {
	steps, victim := &atomic.Int32{}, h.service
	intercept := func(request simulator.Request) *simulator.Fault {
		counts := !strings.HasPrefix(request.Path, "/bot") || strings.Contains(request.Body, "are about")
		if counts && !strings.HasSuffix(request.Path, "container-config") && steps.Add(1) == step {
			victim.Kill()
		}
		return nil
	}
	h.Simulator().InterceptLookup(intercept)
	providers := []*simulator.Provider{h.Simulator().Provider, h.google.Calendar, h.gmail.Provider, h.bot.Provider}
	for _, provider := range providers {
		provider.Intercept(intercept)
	}
	return steps
}

func TestAKillAtEachStepSendsNoThirdMessageAndNoUnapprovedEmail(t *testing.T) {
	t.Parallel()
	for step := range int32(lateSteps + 1) {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			h := newLateHost(t, (*testbed.Host).WithTessie)
			steps := h.killAt(step)
			id := h.prepare()
			approved := id != "" && h.approve(id) == nil
			if finished := approved && h.poll() == nil; step == 0 {
				expect.Equal(t, []any{finished, steps.Load()}, []any{true, int32(lateSteps)})
			} else {
				expect.Equal(t, finished, false)
			}
			h.restart()
			expect.OK(t, h.poll(), h.poll())
			if _, emails := h.sent(); !approved && emails > 0 {
				t.Fatal("an email went without a yes")
			}

			// Neither a new yes nor more polls repeat what the kill left uncertain.
			_ = h.approve(h.prepare())
			expect.OK(t, h.poll(), h.poll())
			testbed.Eventually(t, "the notice has arrived", func() bool { notices, _ := h.sent(); return notices > 0 })
			records, err := h.Admin.ListLateRecords(t.Context(), &pb.ListLateRecordsRequest{})
			expect.OK(t, err)
			wantEmails := 1
			if records.GetMessages()[0].GetState() == "uncertain" {
				wantEmails = 0
			}
			testbed.Eventually(t, "the email has arrived", func() bool { return len(h.gmail.Sent()) >= wantEmails })
			notices, _ := h.sent()
			expect.Equal(t, []int{notices, h.gmail.Posts()}, []int{1, wantEmails})
			for _, email := range h.gmail.Sent() {
				expect.Equal(t, email.Account+" "+email.To, simulator.OwnerEmail+" "+simulator.MeetingGuest)
			}
			h.Run("log", "verify")
		})
	}
}
