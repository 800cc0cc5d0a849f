package bridge_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/dev/sample"
	"github.com/host-authority/host-authority/internal/dev/testbed"
	"github.com/host-authority/host-authority/internal/wire/ipc"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	pb "github.com/host-authority/host-authority/proto/authority/v1"
)

func harnessesOn(r *rig) { r.WithHarness() }

// Two of a group's runs go at a time, so the others start when they are over 45 s old.
func TestHarnessRunsThatWaitTheirTurnDoNotExpire(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, harnessesOn, "a")
	r.Bridge()
	first := r.Send("a", ipc.NewID(), ipc.RunHarness{Name: sample.Name, Subcommand: "wait", Args: []string{"."}})
	always := &pb.AnswerApprovalRequest{Id: r.awaitApprovals(1)[0].GetId(), Answer: pb.Answer_ANSWER_ALWAYS}
	_, err := r.Admin.AnswerApproval(t.Context(), always)
	expect.OK(t, err)
	r.wantOK(r.Reply("a", first))

	var ids []string
	blocked := ipc.RunHarness{Name: sample.Name, Subcommand: "wait", Args: []string{"go"}}
	for range 18 {
		ids = append(ids, r.sendAged(blocked, 41*time.Second))
	}
	time.Sleep(4500 * time.Millisecond)
	expect.OK(t, os.WriteFile(filepath.Join(r.DataDir, "workspaces", "a", "go"), nil, 0o600))
	for _, id := range ids {
		r.wantOK(r.Reply("a", id))
	}
	r.wantNeverBusy()
}

func TestHarnessRequestsWaitForTheOwnerAndHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	r := newRigWith(t, harnessesOn, "a")
	r.bridgeHere()
	failing := r.Send("a", "failing", ipc.RunHarness{Name: sample.Name, Subcommand: "fail", Args: []string{"3", "a; b"}, GlobalFlags: []string{"--json"}})
	first := r.awaitApprovals(1)[0]
	var echoes []string
	for range 9 {
		echoes = append(echoes, r.Send("a", ipc.NewID(), ipc.RunHarness{Name: sample.Name, Subcommand: "echo", Args: []string{"x"}}))
	}
	asked := r.awaitApprovals(8)

	r.wantOK(r.Ask("a", testbed.Share("meanwhile")))
	r.wantData(r.Ask("a", ipc.ListHarnesses{}), `{"harnesses":[{"name":"notes","package":"cli-anything-notes","version":"1.0.0",`+
		`"subcommands":["add","show","echo","wait","fail"],"global_flags":["--json","--book="],"network":false,"timeout_seconds":60}]}`)
	expect.Eventually(t, "every run is handed on", func() bool { return len(r.names("a", "tasks")) == 0 })
	expect.Equal(t, first.GetGlobalFlags(), []string{"--json"})

	r.Run("approvals", "approve", first.GetId())
	r.wantData(r.Reply("a", failing), `{"harness":"notes","subcommand":"fail","rc":3,"stdout":"","stderr":"a; b\n","truncated":false,"timed_out":false}`)
	r.Run("approvals", "deny", asked[1].GetId())
	r.wantRefusal(r.Reply("a", asked[1].GetRequestId()), refusal.ApprovalDenied)
	for _, approval := range r.awaitApprovals(8) {
		_, err := r.Admin.AnswerApproval(t.Context(), &pb.AnswerApprovalRequest{Id: approval.GetId(), Answer: pb.Answer_ANSWER_ONCE})
		expect.OK(t, err)
	}
	for _, id := range echoes {
		if id != asked[1].GetRequestId() {
			r.wantData(r.Reply("a", id), `{"harness":"notes","subcommand":"echo","rc":0,"stdout":"[x]\n","stderr":"","truncated":false,"timed_out":false}`)
		}
	}
}

func (r *rig) awaitApprovals(count int) (approvals []*pb.Approval) {
	r.t.Helper()
	expect.Eventually(r.t, "the owner is asked", func() bool {
		response, err := r.Admin.ListApprovals(r.t.Context(), &pb.ListApprovalsRequest{})
		expect.OK(r.t, err)
		approvals = response.GetApprovals()
		return len(approvals) == count
	})
	return approvals
}

func (r *rig) wantData(reply ipc.RawReply, want string) {
	r.t.Helper()
	r.wantOK(reply)
	if string(reply.Data) != want {
		r.t.Errorf("got %s, want %s", reply.Data, want)
	}
}
