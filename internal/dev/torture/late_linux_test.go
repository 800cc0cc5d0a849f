package torture_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/dev/torture/disk"
	"github.com/host-authority/host-authority/internal/dev/workflowtest"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

// takeNotices connects a channel that counts the notices about lateness, until the authority ends.
func (r *rig) takeNotices(count *atomic.Int32) {
	ctx := r.ctx()
	stream := must(r.Admin.FollowNotices(ctx, &pb.FollowNoticesRequest{}))(r.t)
	must(stream.Header())(r.t)
	go func() {
		for next, err := stream.Recv(); err == nil; next, err = stream.Recv() {
			if next.GetNotice().GetKind() == "running_late" {
				count.Add(1)
			}
			report := &pb.ReportNoticeRequest{Id: next.GetNotice().GetId(), Submitted: true, MessageId: "1"}
			_, _ = r.Admin.ReportNotice(ctx, report) // the disk may be failing
		}
	}()
}

// tryToTellOfLateness has the owner say yes to a proposal, and then polls. Any step may fail.
func (r *rig) tryToTellOfLateness() {
	ctx := r.ctx()
	prepare := &pb.LatePrepare{EventId: simulator.MeetingID, Recipient: simulator.MeetingGuest}
	_, _ = r.Agent.RunWorkflow(ctx, &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePrepare{LatePrepare: prepare},
	})
	pending, _ := r.Admin.ListApprovals(ctx, &pb.ListApprovalsRequest{})
	for _, question := range pending.GetApprovals() {
		yes := &pb.AnswerApprovalRequest{Id: question.GetId(), Answer: pb.Answer_ANSWER_ONCE}
		_, _ = r.Admin.AnswerApproval(ctx, yes)
	}
	_, _ = r.Agent.RunWorkflow(ctx, &pb.RunWorkflowRequest{
		Group: workflowtest.Main, Operation: &pb.RunWorkflowRequest_LatePoll{LatePoll: &pb.NoArguments{}},
	})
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
		var notices atomic.Int32
		start := func() {
			r.serve()
			r.takeNotices(&notices)
		}
		start()
		r.authority.Set(p.fault)
		r.tryToTellOfLateness()
		trace := r.authority.Trace()
		if p.ending == killThenCut {
			r.disk.Kill()
			start()
			r.tryToTellOfLateness()
		}
		r.check(r.disk.CutPower(p.ending.loss()))
		start()
		r.tryToTellOfLateness()

		emails := r.effects.take("email")
		if len(emails) > 1 || notices.Load() > 1 || p.fault.Step == 0 && len(emails) == 0 {
			r.t.Fatalf("there were %d notices and %d emails", notices.Load(), len(emails))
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

func TestTakingBackAYesToEmail(t *testing.T) {
	proposal := func(r *rig) *pb.LateProposal {
		return must(r.Admin.ListLateRecords(r.ctx(), &pb.ListLateRecordsRequest{}))(r.t).GetProposals()[0]
	}
	var id string
	enable := func(r *rig) {
		r.WithTessie()
		r.WithLateMeeting()
	}
	sweepChanges(t, enable, []change{{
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
