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

// lateRig is a running host with a paired phone, whose owner is 18 minutes late.
type lateRig struct {
	*testbed.Host
	t       *testing.T
	google  *simulator.Google
	gmail   *simulator.Gmail
	bot     *simulator.Telegram
	service *testbed.Process
}

func newLateRig(t *testing.T, withTessie func(*testbed.Host) *simulator.Simulator) *lateRig {
	t.Parallel()
	r := &lateRig{Host: testbed.New(t), t: t}
	r.LogLevel = slog.LevelDebug
	withTessie(r.Host)
	r.google, r.gmail, _ = r.WithLateMeeting()
	r.service = r.Serve()
	r.bot = r.PairPhone()
	return r
}

func (r *lateRig) restart() {
	r.service.Kill()
	r.service = r.Serve()
	r.AwaitChannel()
}

func (r *lateRig) await(text string) simulator.Message {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), expect.Patience)
	defer cancel()
	m, err := r.bot.Await(ctx, func(m simulator.Message) bool { return strings.Contains(m.Text, text) })
	expect.OK(r.t, err)
	return m
}

// prepare returns the short id of the proposal, or nothing if the call failed.
func (r *lateRig) prepare() string {
	prepare := &pb.LatePrepare{EventId: simulator.MeetingID, Recipient: simulator.MeetingGuest}
	response, _ := r.Agent.RunWorkflow(r.t.Context(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare},
	})
	var proposal ipc.LateProposal
	if json.Unmarshal([]byte(response.GetDataJson()), &proposal) != nil {
		return ""
	}
	return proposal.ProposalID[:12]
}

func (r *lateRig) approve(id string) error {
	_, err := r.Admin.AnswerApproval(r.t.Context(), &pb.AnswerApprovalRequest{Id: id, Answer: pb.Answer_ANSWER_ONCE})
	return err
}

func (r *lateRig) poll() error {
	_, err := r.Agent.RunWorkflow(r.t.Context(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePoll{LatePoll: &pb.NoArguments{}},
	})
	return err
}

// sent counts the notices about lateness, and the emails.
func (r *lateRig) sent() (notices, emails int) {
	for _, m := range r.bot.Messages() {
		if strings.HasPrefix(m.Text, "You are about") {
			notices++
		}
	}
	return notices, len(r.gmail.Sent())
}

func TestAProposalsCardWorksAfterARestartOnTheDirectRoute(t *testing.T) {
	r := newLateRig(t, (*testbed.Host).WithDirectTessie)
	bridge := r.Bridge()
	agent := func(args ...string) string {
		return r.Run(slices.Concat([]string{"exec", workflowtest.Main, "--", "ipc-bridge", "agent", "late"}, args)...)
	}
	reply := r.Ask(workflowtest.Main, ipc.Workflow{
		Type: ipc.TypeLate, Operation: "prepare", EventID: simulator.MeetingID, Recipient: simulator.MeetingGuest,
	})
	expect.Says(t, string(reply.Data), `"buttons":[]`, `"state":"pending"`)
	card := r.await("if you run late")
	expect.Equal(t, card.Labels, []string{"Approve", "Deny"})
	expect.Eventually(t, "the card has its receipt", func() bool {
		return strings.Contains(r.Run("notices", "list"), "submitted")
	})
	expect.Says(t, agent("status"), "proposals pending: 1, approved: 0")

	r.restart()
	id := r.prepare()
	expect.Says(t, r.Run("approvals", "list"), id, "Budget review", "From        "+simulator.OwnerEmail, "two messages")
	expect.Says(t, r.Try("approvals", "approve", id, "--always").Stderr, "not for always")
	r.bot.Press(testbed.PhoneUser, card, "Approve")
	expect.Equal(t, r.await("approved. To take that back").ID, card.ID)
	expect.Equal(t, len(r.bot.Messages()), 1)

	r.restart()
	expect.Says(t, agent("poll"), "notices sent: 1, emails sent: 1")
	expect.Says(t, agent("poll", "--json"), `"attempts": 0`)
	expect.Says(t, agent("cancel", "--proposal-id", id), "is cancelled")
	expect.Says(t, r.Run("doctor"), "notices 1, emails 1", "emails go from "+simulator.OwnerEmail)
	shown := r.Run("log", "--json") + r.service.Output() + bridge.Output()
	for _, hidden := range append(r.google.Secrets(), "Budget", "Mill", "example.org", "Red") {
		if strings.Contains(shown, hidden) {
			t.Errorf("%q is in:\n%s", hidden, shown)
		}
	}
	r.service.Stop()
	expect.Says(t, r.Run("late", "status"), id, "cancelled", simulator.MeetingGuest+"  18 min  sent", "Holds: none")
}

func TestAYesIsTakenBackWhileStoppedAndTheAuthorityPollsItself(t *testing.T) {
	r := newLateRig(t, (*testbed.Host).WithTessie)
	id := r.prepare()
	expect.Says(t, r.Run("approvals", "approve", id), `late for "Budget review", and`, "authority late cancel "+id)
	r.service.Stop()
	expect.Says(t, r.Run("late", "cancel", id), "is cancelled")
	expect.Says(t, r.Try("late", "cancel", "nothing").Stderr, "no proposal has that id")

	// The first poll comes at the start, so it is held until the phone is connected.
	connected := make(chan struct{})
	r.google.Calendar.Intercept(func(simulator.Request) *simulator.Fault { <-connected; return nil })
	r.Poll = "late"
	r.restart()
	close(connected)
	expect.Says(t, r.await("You are about 18 minutes late").Text, "No email will be sent")
	r.service.Stop()
	expect.Equal(t, r.gmail.Posts(), 0)
}

func TestAYesIsTakenBackFromThePhone(t *testing.T) {
	r := newLateRig(t, (*testbed.Host).WithTessie)
	id := r.prepare()
	card := r.await("if you run late")
	expect.Says(t, card.Text, `I am running about [number] minutes late for "Budget review", and`)
	expect.OK(t, r.approve(id))
	r.bot.Say(testbed.PhoneUser+1, "/noemail")
	r.bot.Say(testbed.PhoneUser, "/noemail")
	r.await("Proposals cancelled: 1.")
	r.restart()
	expect.OK(t, r.poll())
	notices, emails := r.sent()
	expect.Equal(t, []int{notices, emails}, []int{1, 0})
}

func TestApprovingAProposalByItsIDShowsItFirst(t *testing.T) {
	r := newLateRig(t, (*testbed.Host).WithTessie)
	id := r.prepare()
	for _, c := range [][2]string{{"", "pending"}, {"y", "approved"}} {
		cmd := r.Command("authority", "approvals", "approve", id)
		keyboard, terminal, err := pty.Open()
		expect.OK(t, err)
		cmd.Stdin = terminal
		approve := r.Start(cmd)
		expect.Eventually(t, "it asks", func() bool { return strings.Contains(approve.Output(), "Approve? [y/N]") })
		expect.Says(t, approve.Output(), simulator.MeetingGuest, `late for "Budget review", and`)
		_, err = keyboard.WriteString(c[0] + "\n")
		approve.Exit()
		expect.OK(t, err, keyboard.Close(), terminal.Close())
		expect.Says(t, r.Run("late", "status"), c[1])
	}
}

// lateSteps is how many requests prepare, approve and poll make of the providers,
// with OneCLI's readback and the notice.
const lateSteps = 19

// killAt has the authority killed while the step'th of them is on its way. That request still arrives.
func (r *lateRig) killAt(step int32) (steps *atomic.Int32) {
	steps, victim := &atomic.Int32{}, r.service
	intercept := func(request simulator.Request) *simulator.Fault {
		counts := !strings.HasPrefix(request.Path, "/bot") || strings.Contains(request.Body, "are about")
		if counts && !strings.HasSuffix(request.Path, "container-config") && steps.Add(1) == step {
			victim.Kill()
		}
		return nil
	}
	r.Simulator().InterceptLookup(intercept)
	providers := []*simulator.Provider{r.Simulator().Provider, r.google.Calendar, r.gmail.Provider, r.bot.Provider}
	for _, provider := range providers {
		provider.Intercept(intercept)
	}
	return steps
}

func TestAKillAtEachStepSendsNoThirdMessageAndNoUnapprovedEmail(t *testing.T) {
	t.Parallel()
	for step := range int32(lateSteps + 1) {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			r := newLateRig(t, (*testbed.Host).WithTessie)
			steps := r.killAt(step)
			id := r.prepare()
			approved := id != "" && r.approve(id) == nil
			if finished := approved && r.poll() == nil; step == 0 {
				expect.Equal(t, []any{finished, steps.Load()}, []any{true, int32(lateSteps)})
			} else {
				expect.Equal(t, finished, false)
			}
			r.restart()
			expect.OK(t, r.poll(), r.poll())
			if _, emails := r.sent(); !approved && emails > 0 {
				t.Fatal("an email went without a yes")
			}

			// Neither a new yes nor more polls repeat what the kill left uncertain.
			_ = r.approve(r.prepare())
			expect.OK(t, r.poll(), r.poll())
			expect.Eventually(t, "the notice has arrived", func() bool { notices, _ := r.sent(); return notices > 0 })
			records, err := r.Admin.ListLateRecords(t.Context(), &pb.ListLateRecordsRequest{})
			expect.OK(t, err)
			wantEmails := 1
			if records.GetMessages()[0].GetState() == "uncertain" {
				wantEmails = 0
			}
			expect.Eventually(t, "the email has arrived", func() bool { return len(r.gmail.Sent()) >= wantEmails })
			notices, _ := r.sent()
			expect.Equal(t, []int{notices, r.gmail.Posts()}, []int{1, wantEmails})
			for _, email := range r.gmail.Sent() {
				expect.Equal(t, email.Account+" "+email.To, simulator.OwnerEmail+" "+simulator.MeetingGuest)
			}
			r.Run("log", "verify")
		})
	}
}
