package torture_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func (r *rig) proposeEmail() error {
	prepare := &pb.LatePrepare{EventId: simulator.MeetingID, Recipient: simulator.MeetingGuest}
	_, err := r.Agent.RunWorkflow(r.ctx(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare},
	})
	return err
}

func (r *rig) pollLateness() error {
	_, err := r.Agent.RunWorkflow(r.ctx(), &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePoll{LatePoll: &pb.NoArguments{}},
	})
	return err
}

func (r *rig) answer(question string, answer pb.Answer) error {
	_, err := r.Admin.AnswerApproval(r.ctx(), &pb.AnswerApprovalRequest{Id: question, Answer: answer})
	return err
}

// tryToTellOfLateness has the owner say yes to a proposal, and then polls. Any step may fail.
func (r *rig) tryToTellOfLateness() {
	_ = r.proposeEmail()
	pending, _ := r.Admin.ListApprovals(r.ctx(), &pb.ListApprovalsRequest{})
	for _, question := range pending.GetApprovals() {
		_ = r.answer(question.GetId(), pb.Answer_ANSWER_ONCE)
	}
	_ = r.pollLateness()
}

func TestRunningLate(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.WithTessie()
	google, gmail, garage := r.WithLateMeeting()
	gmail.Intercept(func(request simulator.Request) *simulator.Fault {
		if request.Method == http.MethodPost {
			r.witness("email")
		}
		return nil
	})
	r.sweep("running late", func(p plan) disk.Trace {
		garage.LateForMeeting(google, simulator.OwnedVIN, 18*time.Minute)
		r.serve()
		owner := r.newInbox("running_late")
		r.authority.Set(p.fault)
		r.tryToTellOfLateness()
		trace := r.authority.Trace()
		r.restartAfter(p, func() {
			owner.connect()
			r.tryToTellOfLateness()
		})
		// A worse delay earns a second notice, unless the email has taken its place.
		garage.Navigate(simulator.OwnedVIN, simulator.MeetingVenue, 30, time.Now().Add(time.Hour))
		expect.OK(r.t, r.pollLateness())

		emails, notices := r.effects.take("email"), owner.close()
		if len(emails) > 1 || notices+len(emails) > 2 || p.fault.Step == 0 && (len(emails) != 1 || notices != 1) {
			r.t.Fatalf("there were %d notices and %d emails", notices, len(emails))
		}
		const reservedUnderAYes = `SELECT 1 FROM late_messages JOIN late_proposals USING (event_id, recipient, sender)
			WHERE slot = 2 AND late_proposals.state = 'approved'`
		intent := audit.Event{Kind: audit.KindTessie, Action: "email"}
		for _, image := range emails {
			if !r.stored(image, reservedUnderAYes) || !logged(image, intent) {
				r.t.Fatal("the email came before its yes, its slot and its log record were durable")
			}
		}
		return trace
	})
}

func TestAnswersToAProposal(t *testing.T) {
	proposal := func(r *rig) *pb.LateProposal {
		return expect.Must(r.Admin.ListLateRecords(r.ctx(), &pb.ListLateRecordsRequest{})).GetProposals()[0]
	}
	var id string
	enable := func(r *rig) {
		r.WithTessie()
		r.WithLateMeeting()
	}
	answering := func(answer pb.Answer, state string) change {
		var question string
		return change{
			name: "proposal " + state,
			setUp: func(r *rig) {
				expect.OK(r.t, r.proposeEmail())
				question = expect.Must(r.Admin.ListApprovals(r.ctx(), &pb.ListApprovalsRequest{})).GetApprovals()[0].GetId()
			},
			request:  func(r *rig) error { return r.answer(question, answer) },
			inForce:  func(r *rig) bool { return proposal(r).GetState() == state },
			record:   audit.Event{Kind: audit.KindTessie, Action: "answer", Verdict: audit.Done},
			repeated: refusal.InvalidRequest,
		}
	}
	yes, no := answering(pb.Answer_ANSWER_ONCE, "approved"), answering(pb.Answer_ANSWER_DENY, "denied")
	sweepChanges(t, enable, []change{yes, no, {
		name: "late cancel",
		setUp: func(r *rig) {
			r.tryToTellOfLateness() // with no channel, this ends at the yes
			id = proposal(r).GetId()
			expect.Equal(r.t, proposal(r).GetState(), "approved")
		},
		request: func(r *rig) error {
			_, err := r.Admin.CancelLateProposal(r.ctx(), &pb.CancelLateProposalRequest{Id: id})
			return err
		},
		inForce:  func(r *rig) bool { return proposal(r).GetState() == "cancelled" },
		record:   audit.Event{Kind: audit.KindTessie, Action: "cancel"},
		delicate: []string{"write state/data/authority/reserve"},
	}})
}
