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

func harnessesOn(h *host) {
	notes, err := sample.Install(filepath.Join(h.Root, "tools"))
	expect.OK(h.t, err)
	h.HarnessRegistry = notes.Registry
}

// Two of a group's runs go at a time, so the others start when they are over 45 s old.
func TestHarnessRunsThatWaitTheirTurnDoNotExpire(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, harnessesOn, "a")
	h.Bridge()
	first := h.Send("a", ipc.NewID(), ipc.RunHarness{Name: sample.Name, Subcommand: "wait", Args: []string{"."}})
	always := &pb.AnswerApprovalRequest{Id: h.awaitApprovals(1)[0].GetId(), Answer: pb.Answer_ANSWER_ALWAYS}
	_, err := h.Admin.AnswerApproval(t.Context(), always)
	expect.OK(t, err)
	h.wantOK(h.Reply("a", first))

	var ids []string
	blocked := ipc.RunHarness{Name: sample.Name, Subcommand: "wait", Args: []string{"go"}}
	for range 18 {
		ids = append(ids, h.sendAged(blocked, 41*time.Second))
	}
	time.Sleep(4500 * time.Millisecond)
	expect.OK(t, os.WriteFile(filepath.Join(h.DataDir, "workspaces", "a", "go"), nil, 0o600))
	for _, id := range ids {
		h.wantOK(h.Reply("a", id))
	}
	h.wantNeverBusy()
}

func TestHarnessRequestsWaitForTheOwnerAndHoldUpNothingElse(t *testing.T) {
	t.Parallel()
	h := newHostWith(t, harnessesOn, "a")
	h.bridgeHere()
	failing := h.Send("a", "failing", ipc.RunHarness{Name: sample.Name, Subcommand: "fail", Args: []string{"3", "a; b"}, GlobalFlags: []string{"--json"}})
	first := h.awaitApprovals(1)[0]
	var echoes []string
	for range 9 {
		echoes = append(echoes, h.Send("a", ipc.NewID(), ipc.RunHarness{Name: sample.Name, Subcommand: "echo", Args: []string{"x"}}))
	}
	asked := h.awaitApprovals(8)

	h.wantOK(h.Ask("a", share("meanwhile")))
	h.wantData(h.Ask("a", ipc.ListHarnesses{}), `{"harnesses":[{"name":"notes","package":"cli-anything-notes","version":"1.0.0",`+
		`"subcommands":["add","show","echo","wait","fail"],"global_flags":["--json","--book="],"network":false,"timeout_seconds":60}]}`)
	testbed.Eventually(t, "every run is handed on", func() bool { return len(h.names("a", "tasks")) == 0 })
	expect.Equal(t, first.GetGlobalFlags(), []string{"--json"})

	h.Run("approvals", "approve", first.GetId())
	h.wantData(h.Reply("a", failing), `{"harness":"notes","subcommand":"fail","rc":3,"stdout":"","stderr":"a; b\n","truncated":false,"timed_out":false}`)
	h.Run("approvals", "deny", asked[1].GetId())
	h.wantRefusal(h.Reply("a", asked[1].GetRequestId()), refusal.ApprovalDenied)
	for _, approval := range h.awaitApprovals(8) {
		_, err := h.Admin.AnswerApproval(t.Context(), &pb.AnswerApprovalRequest{Id: approval.GetId(), Answer: pb.Answer_ANSWER_ONCE})
		expect.OK(t, err)
	}
	for _, id := range echoes {
		if id != asked[1].GetRequestId() {
			h.wantData(h.Reply("a", id), `{"harness":"notes","subcommand":"echo","rc":0,"stdout":"[x]\n","stderr":"","truncated":false,"timed_out":false}`)
		}
	}
}

func (h *host) awaitApprovals(count int) (approvals []*pb.Approval) {
	h.t.Helper()
	testbed.Eventually(h.t, "the owner is asked", func() bool {
		response, err := h.Admin.ListApprovals(h.t.Context(), &pb.ListApprovalsRequest{})
		expect.OK(h.t, err)
		approvals = response.GetApprovals()
		return len(approvals) == count
	})
	return approvals
}

func (h *host) wantData(reply ipc.RawReply, want string) {
	h.t.Helper()
	h.wantOK(reply)
	if string(reply.Data) != want {
		h.t.Errorf("got %s, want %s", reply.Data, want)
	}
}
